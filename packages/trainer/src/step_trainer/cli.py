"""The `step-train` command. Each subcommand reads its flags and calls one function."""

import argparse
from collections.abc import Sequence

import step_trainer
from step_datagen import (
    GenerateSettings,
    PairFormat,
    StepError,
    merge_references,
    read_pair_records,
)
from step_datagen.console import CommandParser, add_flags, convert, flag_of, from_flags, run_command
from step_trainer.data.corrections import with_corrections
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.exports.command import add_export_flags, run_export
from step_trainer.finetuning_folder import require_resumable
from step_trainer.finetuning_recipe import plan_finetuning
from step_trainer.hub.names import DEFAULT_MODEL, MODEL_HELP
from step_trainer.labelling.command import add_suggest_flags, run_suggest
from step_trainer.predict_command import add_predict_flags, run_predict
from step_trainer.pretraining_folder import require_startable
from step_trainer.settings import (
    FinetunePlan,
    FinetuneSettings,
    PretrainSettings,
    RunSettings,
    by_recipe,
)

# The model that is trained decides these.
_NOT_OF_TREES = ("model", "tokenizer", "seed")
_OUT_HELP = "the training folder; the same command again resumes it"


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(prog="step-train", description="Train and run STEP models.")
    _add_pretrain_flags(parser.add_command("pretrain", _pretrain))
    _add_finetune_flags(parser.add_command("finetune", _finetune))
    add_predict_flags(parser.add_command("predict", run_predict, DecodeSettings))
    add_suggest_flags(parser.add_command("suggest", run_suggest))
    add_export_flags(parser.add_command("export", run_export))
    return run_command(parser, argv)


def _add_pretrain_flags(command: CommandParser) -> None:
    data = command.add_mutually_exclusive_group(required=True)
    data.add_argument("--data", metavar="DIR", help="generated instances")
    data.add_argument("--trees", nargs="+", metavar="INPUT", help="parsed folders, CoNLL-U or text")
    command.require("--model", "NAME|PATH", MODEL_HELP)
    command.require("--out", "DIR", _OUT_HELP)
    command.add_argument("--denoise", metavar="DIR", help="instances of the denoise objective")
    shown = by_recipe(
        PretrainSettings(),
        PretrainSettings(recipe="fast"),
        recipe="paper",
        learning_rate="3e-4; for scaled-adam 8e-3, less in long runs",
    )
    add_flags(command, PretrainSettings, shown_defaults=shown)
    add_flags(command.add_argument_group("how it runs"), RunSettings)
    with_trees = command.add_argument_group("with --trees, as for step-datagen generate")
    add_flags(with_trees, GenerateSettings, without=_NOT_OF_TREES)
    with_trees.add_argument("--parser-model", metavar="NAME|PATH", help="generate's --model")
    command.show_first("--recipe", "--denoise", "--max-steps", "--preset")


def _add_finetune_flags(command: CommandParser) -> None:
    files = "TSV, CSV, JSON, JSON lines or Parquet; of several, a later one corrects the earlier"
    command.require("--train", "FILE", files, nargs="+")
    command.require("--out", "DIR", _OUT_HELP)
    command.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME|PATH", help=MODEL_HELP)
    command.add_argument("--dev", metavar="FILE", help="keep the epoch that does best on these")
    paper = FinetunePlan()
    fast = plan_finetuning(FinetuneSettings(), 100)
    epochs = f"paper {paper.epochs}, fast {fast.epochs} for 100 pairs, or as the pairs need"
    shown = by_recipe(paper, fast, epochs=epochs, recipe="fast, or paper with LoRA")
    add_flags(command, FinetuneSettings, shown_defaults=shown)
    add_flags(command.add_argument_group("reading the pairs"), PairFormat)
    add_flags(command.add_argument_group("how it runs"), RunSettings)
    command.show_first("--model", "--dev", "--epochs", "--recipe", "--lora-rank")


def _pretrain(flags: argparse.Namespace) -> None:
    """Train on generated instances or on trees, and on denoising if it is given."""
    settings = from_flags(PretrainSettings, flags)
    run = from_flags(RunSettings, flags)
    names = set(GenerateSettings.__struct_fields__) - {*_NOT_OF_TREES}
    given = {name: value for name, value in vars(flags).items() if name in names}
    from_trees = None
    if flags.trees:
        from_trees = convert(given | {"model": flags.parser_model}, GenerateSettings)
    elif given or flags.parser_model:
        unused = flag_of(next(iter(given), "parser_model"))
        raise StepError(f"{unused} is for --trees. With --data, give it to generate.")
    data = flags.trees or flags.data
    # Before the wait for torch.
    require_startable(flags.out, data, flags.denoise, settings, from_trees is not None)
    step_trainer.pretrain(
        flags.model,
        data,
        flags.out,
        settings,
        denoise=flags.denoise,
        run=run,
        from_trees=from_trees,
    )


def _finetune(flags: argparse.Namespace) -> None:
    """Train on your own pairs of source and target."""
    settings = from_flags(FinetuneSettings, flags)
    run = from_flags(RunSettings, flags)
    pair_format = from_flags(PairFormat, flags)
    pairs = with_corrections(read_pair_records(file, pair_format) for file in flags.train)
    dev = merge_references(read_pair_records(flags.dev, pair_format)) if flags.dev else None
    require_resumable(flags.out, pairs, dev, settings)  # Before the wait for torch.
    step_trainer.finetune(flags.model, pairs, settings, dev=dev, out=flags.out, run=run)
