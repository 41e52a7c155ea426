"""The `step-train` command. Each subcommand reads its flags and calls one function."""

import argparse
import re
import sys
from collections.abc import Sequence

import msgspec

import step_trainer
import treeops
from step_datagen.console.command import CommandParser, run_command
from step_datagen.console.flags import add_flags, add_rule_flag, from_flags
from step_datagen.storage.text_files import read_text
from step_trainer.rule_flag import rules_from
from step_trainer.settings import (
    DecodeSettings,
    FinetuneSettings,
    PairFormat,
    PretrainSettings,
    RunSettings,
)

_MODEL_HELP = "a T5's name, a checkpoint or a training folder"
_OUT_HELP = "the training folder; the same command again resumes it"
_CONLLU_WORD = re.compile(r"^\d+\t(?:[^\t\n]*\t){5}", re.MULTILINE)


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(prog="step-train", description="Train and run STEP models.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=f"{name}: {summary}.")
        added.add_argument("--model", required=True, metavar="NAME|PATH", help=_MODEL_HELP)
        return added

    pretrain = command("pretrain", "train on generated instances, alternating with denoising")
    pretrain.add_argument("--data", required=True, metavar="DIR", help="generated instances")
    pretrain.add_argument("--denoise", metavar="DIR", help="instances of the denoise objective")
    pretrain.add_argument("--out", required=True, metavar="DIR", help=_OUT_HELP)
    add_flags(pretrain, PretrainSettings)
    add_flags(pretrain, RunSettings)
    pretrain.set_defaults(run=_pretrain)

    finetune = command("finetune", "train on your own pairs of source and target")
    finetune.add_argument("--train", required=True, metavar="FILE", help="TSV, CSV or JSON lines")
    finetune.add_argument("--dev", metavar="FILE", help="keep the epoch that does best on these")
    finetune.add_argument("--out", required=True, metavar="DIR", help=_OUT_HELP)
    for settings in FinetuneSettings, PairFormat, RunSettings:
        add_flags(finetune, settings)
    finetune.set_defaults(run=_finetune)

    predict = command("predict", "print the model's output for each line or CoNLL-U sentence")
    predict.add_argument("file", nargs="?", default="-", metavar="FILE|-", help="the inputs")
    add_rule_flag(predict, "a rule for a pre-trained model")
    predict.add_argument(
        "--split-words",
        action="store_true",
        help='split raw text as pre-training saw it: "didn\'t." becomes "did n\'t ."',
    )
    predict.add_argument("--device", default="auto", metavar="NAME", help="cpu, cuda or cuda:N")
    add_flags(predict, DecodeSettings)
    predict.set_defaults(run=_predict)
    return run_command(parser, argv)


def _pretrain(flags: argparse.Namespace) -> None:
    settings, run = from_flags(PretrainSettings, flags), from_flags(RunSettings, flags)
    step_trainer.pretrain(
        flags.model, flags.data, flags.out, settings, denoise=flags.denoise, run=run
    )


def _finetune(flags: argparse.Namespace) -> None:
    settings, run = from_flags(FinetuneSettings, flags), from_flags(RunSettings, flags)
    pair_format = from_flags(PairFormat, flags)
    pairs = step_trainer.read_pairs(flags.train, pair_format)
    dev = step_trainer.read_pairs(flags.dev, pair_format) if flags.dev else None
    step_trainer.finetune(flags.model, pairs, settings, dev=dev, out=flags.out, run=run)


def _predict(flags: argparse.Namespace) -> None:
    settings = msgspec.structs.asdict(from_flags(DecodeSettings, flags))
    rules = rules_from(flags)
    lines = _input_lines(flags.file, flags.split_words)
    model = step_trainer.load(flags.model, flags.device)
    outputs = iter(model.predict([line for line in lines if line.strip()], rules, **settings))
    for line in lines:
        output = next(outputs) if line.strip() else ""
        # One line for each input, so a line break in an output stays escaped.
        output = output.replace("\n", "&#10;").replace("\r", "&#13;")
        sys.stdout.buffer.write(f"{output}\n".encode())


def _input_lines(file: str, split_words: bool) -> list[str]:
    text = read_text(file)
    if _CONLLU_WORD.search(text):
        name = "standard input" if file == "-" else file
        return [" ".join(tree.forms) for tree in treeops.parse_conllu(text, name)]
    lines = [line.strip() for line in text.removesuffix("\n").split("\n")] if text else []
    if split_words:
        from step_datagen.parsers.embedded.tokenizer import split_words as words_of

        return [" ".join(words_of(line)) for line in lines]
    return lines
