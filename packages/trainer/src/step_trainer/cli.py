"""The `step-train` command. Each subcommand reads its flags and calls one function."""

import argparse
import sys
from collections.abc import Sequence
from typing import get_args

import step_trainer
import treeops
from step_datagen import GenerateSettings, StepError
from step_datagen.console.command import CommandParser, run_command
from step_datagen.console.flags import add_flags, add_rule_flag, convert, flag_of, from_flags
from step_datagen.console.setting_types import Preset
from step_trainer.model.card import read_card
from step_trainer.settings import (
    DecodeSettings,
    FinetuneSettings,
    PairFormat,
    PretrainSettings,
    RunSettings,
)

# The model that is trained decides these.
_NOT_OF_TREES = ("model", "tokenizer", "seed")


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(prog="step-train", description="Train and run STEP models.")
    pretrain = parser.add_command("pretrain", _pretrain, PretrainSettings, RunSettings)
    finetune = parser.add_command("finetune", _finetune, FinetuneSettings, PairFormat, RunSettings)
    predict = parser.add_command("predict", _predict, DecodeSettings)
    export = parser.add_command("export", _export)
    for command in pretrain, finetune, predict, export:
        command.require("--model", "NAME|PATH", "step-small, a name on the Hub, or a folder")
    for command in pretrain, finetune:
        command.require("--out", "DIR", "the training folder; the same command again resumes it")
    data = pretrain.add_mutually_exclusive_group(required=True)
    data.add_argument("--data", metavar="DIR", help="generated instances")
    data.add_argument(
        "--trees", nargs="+", metavar="INPUT", help="parsed folders, CoNLL-U or text, to transform"
    )
    with_trees = pretrain.add_argument_group("with --trees, as for step-datagen generate")
    add_flags(with_trees, GenerateSettings, without=_NOT_OF_TREES)
    with_trees.add_argument("--parser-model", metavar="NAME|PATH", help="generate's --model")
    pretrain.add_argument("--denoise", metavar="DIR", help="instances of the denoise objective")
    finetune.require("--train", "FILE", "TSV, CSV, JSON or JSON lines")
    finetune.add_argument("--dev", metavar="FILE", help="keep the epoch that does best on these")
    predict.add_argument("file", nargs="?", default="-", metavar="FILE|-", help="the inputs")
    add_rule_flag(predict, "a rule for a pre-trained model")
    predict.add_argument(
        "--split-words",
        action="store_true",
        help='split raw text as pre-training saw it: "didn\'t." becomes "did n\'t ."',
    )
    add_flags(predict, PairFormat, without=["target_column"])
    predict.add_argument(
        "--input-format",
        choices=("text", "conllu", "tsv", "csv", "json"),
        help="default: by the extension, or else CoNLL-U or one input a line",
    )
    predict.add_argument(
        "--preset", choices=get_args(Preset), default="auto", help="the memory to plan for"
    )
    predict.add_argument("--device", default="auto", metavar="NAME", help="cpu, cuda or cuda:N")
    export.require("--out", "DIR", "a new or empty folder")
    add_rule_flag(export, "a rule that a pre-trained model is to apply")
    export.add_argument("--push", metavar="REPO", help="upload it to the Hub, as USER/NAME")
    export.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    return run_command(parser, argv)


def _pretrain(flags: argparse.Namespace) -> None:
    """Train on generated instances or on trees, and on denoising if it is given."""
    settings, run = from_flags(PretrainSettings, flags), from_flags(RunSettings, flags)
    names = set(GenerateSettings.__struct_fields__) - {*_NOT_OF_TREES}
    given = {name: value for name, value in vars(flags).items() if name in names}
    if flags.data and (unused := [*given, *["parser_model"] * bool(flags.parser_model)]):
        raise StepError(f"{flag_of(unused[0])} is for --trees. With --data, give it to generate.")
    from_trees = flags.trees and convert(given | {"model": flags.parser_model}, GenerateSettings)
    options = {"denoise": flags.denoise, "run": run, "from_trees": from_trees}
    step_trainer.pretrain(flags.model, flags.trees or flags.data, flags.out, settings, **options)


def _finetune(flags: argparse.Namespace) -> None:
    """Train on your own pairs of source and target."""
    settings, run = from_flags(FinetuneSettings, flags), from_flags(RunSettings, flags)
    pair_format = from_flags(PairFormat, flags)
    pairs = step_trainer.read_pairs(flags.train, pair_format)
    dev = step_trainer.read_pairs(flags.dev, pair_format) if flags.dev else None
    step_trainer.finetune(flags.model, pairs, settings, dev=dev, out=flags.out, run=run)


def _export(flags: argparse.Namespace) -> None:
    """Write a folder that stock transformers runs, with a model card."""
    rules = treeops.parse_rules(flags.rule, read_card(flags.model).operations or None)
    step_trainer.export(flags.model, flags.out, rules, push=flags.push, overwrite=flags.overwrite)
    print(flags.out)


def _predict(flags: argparse.Namespace) -> None:
    """Print the model's output for each line, pair or CoNLL-U sentence."""
    settings = from_flags(DecodeSettings, flags)
    # Checked before torch and the weights are loaded, so that a typo is reported at once.
    rules = treeops.parse_rules(flags.rule, read_card(flags.model).operations or None)
    from step_trainer.predicting import predict_file

    model = step_trainer.load(flags.model, flags.device)
    model.preset = flags.preset
    reading = flags.split_words, flags.input_format, from_flags(PairFormat, flags)
    for outputs in predict_file(model, flags.file, rules, settings, *reading):
        sys.stdout.buffer.write("".join(f"{output}\n" for output in outputs).encode())
        sys.stdout.flush()
