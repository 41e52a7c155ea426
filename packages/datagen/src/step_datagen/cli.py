"""The `step-datagen` command. Each subcommand imports only what it needs."""

import argparse
import json
import logging
import time
from collections.abc import Callable, Sequence
from functools import partial

import step_datagen
from step_datagen.console.command import CommandParser, run_command
from step_datagen.console.flags import from_flags
from step_datagen.errors import StepError
from step_datagen.formats.manifest import SPLITS, read_manifest
from step_datagen.inspection.summary import figures, summary
from step_datagen.parsers.commands import add_commands, print_scores
from step_datagen.parsers.training.settings import TrainParserSettings
from step_datagen.settings import GenerateSettings, ParseSettings
from step_datagen.storage.folder import Folder

_DEFAULT_LIMIT = 10

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(
        prog="step-datagen", description="Make and inspect STEP's pre-training data."
    )
    add = parser.add_command
    _add_job_flags(add("parse", _parse, ParseSettings), "JSON lines, Parquet, text or CoNLL-U")
    _add_job_flags(add("generate", _generate, GenerateSettings), "parsed folders, CoNLL-U or text")
    show, export, stats = add("show", _show), add("export", _export), add("stats", _stats)
    for command in show, export, stats, add("verify", _verify):
        command.add_argument("folder", metavar="DIR", help="a folder that parse or generate wrote")
    which = export.add_mutually_exclusive_group()
    for group in show, which:
        group.add_argument("--split", choices=SPLITS, help="only this split")
    which.add_argument(
        "--by-split", action="store_true", help="--out is a folder, with a file for each"
    )
    show.add_argument("--json", action="store_true", help="one object a line")
    show.add_argument(
        "--limit", type=int, metavar="N", help=f"default: {_DEFAULT_LIMIT}, or all with --json"
    )
    export.add_argument(
        "--format", required=True, choices=("conllu", "jsonl", "parquet", "prompts")
    )
    export.add_argument("--out", metavar="FILE", help="default: standard output")
    stats.add_json_flag()
    stats.add_argument("--html", metavar="FILE", help="also write a self-contained page")
    for command in export, stats:
        command.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")
    train = add("train-parser", _train_parser, TrainParserSettings)
    train.require("--train", "FILE", "a treebank in CoNLL-U", nargs="+")
    train.add_argument("--dev", metavar="FILE", help="default: a twentieth of the treebank")
    train.require("--out", "DIR", "the parser, for --model; the same folder resumes")
    add_commands(parser)
    return run_command(parser, argv)


def _add_job_flags(command: CommandParser, inputs: str) -> None:
    command.add_argument(
        "inputs", nargs="+", metavar="INPUT", help=f"{inputs}: paths, globs, folders, URLs or -"
    )
    command.add_argument("--out", required=True, metavar="DIR", help="the same folder resumes")
    command.add_argument(
        "--workers", type=int, metavar="N", help="default: every core, unless the input is small"
    )
    command.add_argument("--ray-address", metavar="ADDRESS", help="work on this Ray cluster")
    command.add_argument(
        "--gpus-per-worker", type=float, default=0, metavar="X", help="a parser's share of a GPU"
    )


def _parse(flags: argparse.Namespace) -> None:
    """Parse text into a folder of trees."""
    _run_job(partial(step_datagen.parse, settings=from_flags(ParseSettings, flags)), flags)


def _generate(flags: argparse.Namespace) -> None:
    """Make a folder of pre-training instances."""
    _run_job(partial(step_datagen.generate, settings=from_flags(GenerateSettings, flags)), flags)


def _run_job(job: Callable[..., object], flags: argparse.Namespace) -> None:
    start = time.monotonic()
    job(
        flags.inputs,
        flags.out,
        workers=flags.workers,
        ray_address=flags.ray_address,
        gpus_per_worker=flags.gpus_per_worker,
    )
    logger.info("%s is complete, after %.1f seconds.", flags.out, time.monotonic() - start)
    print(summary(read_manifest(Folder(flags.out))))


def _train_parser(flags: argparse.Namespace) -> None:
    """Train a parser for any language on a UD treebank, and score it from raw text."""
    settings = from_flags(TrainParserSettings, flags)
    print_scores(step_datagen.train_parser(flags.train, flags.out, settings, dev=flags.dev))


def _show(flags: argparse.Namespace) -> None:
    """Print instances or trees."""
    from step_datagen.inspection.export import show

    if flags.limit is not None and flags.limit < 0:
        raise StepError("--limit must not be negative")
    limit = _DEFAULT_LIMIT if flags.limit is None and not flags.json else flags.limit
    show(flags.folder, flags.json, limit, flags.split)


def _export(flags: argparse.Namespace) -> None:
    """Write a folder's contents as CoNLL-U, JSON lines, Parquet, or prompts for other trainers."""
    from step_datagen.inspection.export import export, export_by_split

    if flags.by_split:
        export_by_split(flags.folder, flags.format, flags.out, flags.overwrite)
    else:
        export(flags.folder, flags.format, flags.out, flags.split, flags.overwrite)


def _stats(flags: argparse.Namespace) -> None:
    """Say what a folder holds, and what was skipped."""
    folder = Folder(flags.folder)
    manifest = read_manifest(folder)
    if flags.html:
        from step_datagen.inspection.export import new_file
        from step_datagen.inspection.stats_page import stats_page

        with new_file(flags.html, flags.overwrite) as file:
            file.write(stats_page(folder, manifest).encode())
    print(json.dumps(figures(manifest)) if flags.json else summary(manifest))


def _verify(flags: argparse.Namespace) -> None:
    """Check every shard against the manifest."""
    step_datagen.verify(flags.folder)
    print(f"{flags.folder} is whole.")
