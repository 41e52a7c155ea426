"""The `step-train` command. Each subcommand reads its flags and calls one function."""

import argparse
import sys
from collections.abc import Sequence
from functools import partial

import step_trainer
from step_datagen import (
    GenerateSettings,
    PairFormat,
    StepError,
    answer_batches,
    merge_references,
    read_input_batches,
    read_pair_records,
)
from step_datagen.batches.instructions import parse_rules
from step_datagen.console.command import CommandParser, run_command, starting_up
from step_datagen.console.flags import add_flags, add_rule_flag, convert, flag_of, from_flags
from step_datagen.console.help_page import by_recipe
from step_datagen.exports.checking import read_check_file
from step_datagen.pairs.input_files import add_input_flags
from step_trainer.finetuning_recipe import plan_finetuning
from step_trainer.hub.names import DEFAULT_MODEL, read_card
from step_trainer.settings import (
    DecodeSettings,
    FinetunePlan,
    FinetuneSettings,
    PretrainSettings,
    RunSettings,
)

# The model that is trained decides these.
_NOT_OF_TREES = ("model", "tokenizer", "seed")
_MODEL = "step-small-2, step-small, a name on the Hub, or a folder"
_OUT = "the training folder; the same command again resumes it"
_PRETRAINING = {"recipe": "paper", "learning_rate": "3e-4; for scaled-adam 8e-3, less in long runs"}


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(prog="step-train", description="Train and run STEP models.")
    _add_pretrain_flags(parser.add_command("pretrain", _pretrain))
    _add_finetune_flags(parser.add_command("finetune", _finetune))
    _add_predict_flags(parser.add_command("predict", _predict, DecodeSettings))
    _add_export_flags(parser.add_command("export", _export))
    return run_command(parser, argv)


def _add_pretrain_flags(command: CommandParser) -> None:
    data = command.add_mutually_exclusive_group(required=True)
    data.add_argument("--data", metavar="DIR", help="generated instances")
    data.add_argument("--trees", nargs="+", metavar="INPUT", help="parsed folders, CoNLL-U or text")
    command.require("--model", "NAME|PATH", _MODEL)
    command.require("--out", "DIR", _OUT)
    command.add_argument("--denoise", metavar="DIR", help="instances of the denoise objective")
    shown = by_recipe(PretrainSettings(), PretrainSettings(recipe="fast"), **_PRETRAINING)
    add_flags(command, PretrainSettings, shown_defaults=shown)
    add_flags(command.add_argument_group("how it runs"), RunSettings)
    with_trees = command.add_argument_group("with --trees, as for step-datagen generate")
    add_flags(with_trees, GenerateSettings, without=_NOT_OF_TREES)
    with_trees.add_argument("--parser-model", metavar="NAME|PATH", help="generate's --model")
    command.show_first("--recipe", "--denoise", "--max-steps", "--preset")


def _add_finetune_flags(command: CommandParser) -> None:
    command.require("--train", "FILE", "TSV, CSV, JSON, JSON lines or Parquet")
    command.require("--out", "DIR", _OUT)
    command.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME|PATH", help=_MODEL)
    command.add_argument("--dev", metavar="FILE", help="keep the epoch that does best on these")
    paper, fast = FinetunePlan(), plan_finetuning(FinetuneSettings(), 100)
    epochs = f"paper {paper.epochs}, fast {fast.epochs} for 100 pairs, or as the pairs need"
    shown = by_recipe(
        paper, fast, epochs=epochs, recipe="fast, or paper for STEP on under 50 pairs"
    )
    add_flags(command, FinetuneSettings, shown_defaults=shown)
    add_flags(command.add_argument_group("reading the pairs"), PairFormat)
    add_flags(command.add_argument_group("how it runs"), RunSettings)
    command.show_first("--model", "--dev", "--epochs", "--recipe", "--lora-rank")


def _add_predict_flags(command: CommandParser) -> None:
    command.require("--model", "NAME|PATH", _MODEL)
    command.add_argument("file", nargs="?", default="-", metavar="FILE|-", help="the inputs")
    add_rule_flag(command, "a rule for a pre-trained model")
    split = 'split raw text as pre-training saw it: "didn\'t." becomes "did n\'t ."'
    command.add_argument("--split-words", action="store_true", help=split)
    command.add_argument("--json", action="store_true", help="print source, output and probability")
    add_input_flags(command.add_argument_group("reading the inputs"))
    add_flags(command, RunSettings, without={*RunSettings.__struct_fields__} - {"device", "preset"})
    command.show_first("--rule", "--split-words", "--json", "--n-best", "--beams")


def _add_export_flags(command: CommandParser) -> None:
    command.require("--model", "NAME|PATH", _MODEL)
    command.require("--out", "DIR", "a new or empty folder")
    formats, runs = ("transformers", "ctranslate2"), "what runs it; ctranslate2 is in int8"
    command.add_argument("--format", choices=formats, default=formats[0], help=runs)
    compare = "count the outputs that equal predict's on these inputs (default: the dev set)"
    command.add_argument("--check", metavar="FILE", help=compare)
    add_rule_flag(command, "a rule that a pre-trained model is to apply")
    command.add_argument("--push", metavar="REPO", help="upload it to the Hub, as USER/NAME")
    command.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    add_input_flags(command.add_argument_group("reading --check"))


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
    pairs = read_pair_records(flags.train, pair_format)
    dev = merge_references(read_pair_records(flags.dev, pair_format)) if flags.dev else None
    step_trainer.finetune(flags.model, pairs, settings, dev=dev, out=flags.out, run=run)


def _export(flags: argparse.Namespace) -> None:
    """Write a folder that stock transformers or CTranslate2 runs, with a model card."""
    rules = parse_rules(read_card(flags.model), flags.rule)
    check = read_check_file(flags.check, flags.input_format, from_flags(PairFormat, flags))
    options = {name: getattr(flags, name) for name in ("format", "push", "overwrite")}
    step_trainer.export(flags.model, flags.out, rules, check=check, **options)
    print(flags.out)


def _predict(flags: argparse.Namespace) -> None:
    """Print the model's output for each line, pair or CoNLL-U sentence."""
    settings = from_flags(DecodeSettings, flags)
    # Checked before torch and the weights are loaded, so that a typo is reported at once.
    rules = parse_rules(read_card(flags.model), flags.rule)
    run = from_flags(RunSettings, flags)
    with starting_up():
        model = step_trainer.load(flags.model, run.device, bare=True)
    model.preset, pair_format = run.preset, from_flags(PairFormat, flags)
    batches = read_input_batches(flags.file, flags.input_format, pair_format, flags.split_words)
    predict = partial(model.predict_placed, rules=rules, settings=settings)
    for lines in answer_batches(batches, predict, flags.json, bool(settings.n_best)):
        sys.stdout.buffer.write(lines.encode())
        sys.stdout.flush()
