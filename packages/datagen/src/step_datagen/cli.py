"""The `step-datagen` command. Each subcommand imports only what it needs."""

import argparse
import json
import logging
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial

from msgspec.structs import asdict

import step_datagen
from step_datagen.console.command import CommandParser, run_command
from step_datagen.console.flags import from_flags
from step_datagen.errors import StepError
from step_datagen.formats.manifest import SPLITS, read_manifest
from step_datagen.inspection.summary import figures, summary
from step_datagen.parsers.commands import add_parser_commands
from step_datagen.settings import GenerateSettings, ParseSettings, WorkerSettings
from step_datagen.storage.folder import Folder

_DEFAULT_LIMIT = 10

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(
        prog="step-datagen", description="Make and inspect STEP's pre-training data."
    )
    _add_job_commands(parser)
    _add_inspection_commands(parser)
    add_parser_commands(parser)
    return run_command(parser, argv)


def _add_job_commands(parser: CommandParser) -> None:
    parse = parser.add_command("parse", _parse, ParseSettings, WorkerSettings)
    _add_job_flags(parse, "JSON lines, Parquet, text or CoNLL-U")
    parse.show_first("--max-sentences", "--text-field", "--parser", "--model", "--workers")
    generate = parser.add_command("generate", _generate, GenerateSettings, WorkerSettings)
    _add_job_flags(generate, "parsed folders, CoNLL-U or text")
    generate.show_first("--objective", "--tokenizer", "--max-sentences", "--seed", "--workers")


def _add_job_flags(command: CommandParser, inputs: str) -> None:
    command.add_argument(
        "inputs", nargs="+", metavar="INPUT", help=f"{inputs}: paths, globs, folders, URLs or -"
    )
    command.require("--out", "DIR", "the folder to write; the same command again resumes it")


def _add_inspection_commands(parser: CommandParser) -> None:
    add = parser.add_command
    show, export, stats = add("show", _show), add("export", _export), add("stats", _stats)
    for command in show, export, stats, add("verify", _verify):
        command.add_argument("folder", metavar="DIR", help="a folder that parse or generate wrote")
    which = export.add_mutually_exclusive_group()
    for group in show, which:
        group.add_argument("--split", choices=SPLITS, help="only this split (default: all)")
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
    export.show_first("--out", "--split")
    stats.add_json_flag()
    stats.add_argument("--html", metavar="FILE", help="also write a self-contained page")
    for command in export, stats:
        command.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def _parse(flags: argparse.Namespace) -> None:
    """Parse text into a folder of trees or, with `--out -`, into CoNLL-U on standard output."""
    settings = from_flags(ParseSettings, flags)
    if flags.out != "-":
        _run_job(partial(step_datagen.parse, settings=settings), flags)
        return
    where = from_flags(WorkerSettings, flags)
    if where.ray_address or where.workers not in (None, 1):
        raise StepError(
            "--out - parses in one process. For workers, parse into a folder and then run "
            "step-datagen export DIR --format conllu."
        )
    from step_datagen.parsing import parse_lazily
    from treeops import format_conllu

    with closing(parse_lazily(flags.inputs, settings, where.gpus_per_worker > 0)) as trees:
        sys.stdout.buffer.writelines(sentence.encode() for sentence in format_conllu(trees))


def _generate(flags: argparse.Namespace) -> None:
    """Make a folder of pre-training instances."""
    if flags.out == "-":
        raise StepError("generate writes a folder. Name one as --out, and print it with export.")
    _run_job(partial(step_datagen.generate, settings=from_flags(GenerateSettings, flags)), flags)


def _run_job(job: Callable[..., object], flags: argparse.Namespace) -> None:
    start = time.monotonic()
    job(flags.inputs, flags.out, **asdict(from_flags(WorkerSettings, flags)))
    logger.info("%s is complete, after %.1f seconds.", flags.out, time.monotonic() - start)
    print(summary(read_manifest(Folder(flags.out))))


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

    out = None if flags.out == "-" else flags.out
    if flags.by_split:
        export_by_split(flags.folder, flags.format, out, flags.overwrite)
    else:
        export(flags.folder, flags.format, out, flags.split, flags.overwrite)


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
