"""The `step-datagen` command. Each subcommand imports only what it needs."""

import argparse
import json
import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import partial

from msgspec.structs import asdict

import step_datagen
from step_datagen.console.command import CommandParser, run_command
from step_datagen.console.flags import add_flags, from_flags
from step_datagen.errors import StepError
from step_datagen.formats.manifest import SPLITS, read_manifest
from step_datagen.inspection.summary import figures, summary
from step_datagen.parsers import load_parser, prepare_parser
from step_datagen.settings import (
    GenerateSettings,
    ParseSettings,
    TrainParserSettings,
    WorkerSettings,
)
from step_datagen.storage.folder import Folder

_DEFAULT_LIMIT = 10
_SCORE_LABELS = {
    "las": "LAS",
    "las_with_subtypes": "LAS with subtypes",
    "uas": "UAS",
    "lemmas": "lemmas",
    "upos": "UPOS",
    "xpos": "XPOS",
    "features": "features",
    "sentences": "sentences",
    "words": "words",
}

logger = logging.getLogger(__name__)


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(
        prog="step-datagen", description="Make and inspect STEP's pre-training data."
    )
    _add_job_commands(parser)
    _add_inspection_commands(parser)
    _add_parser_commands(parser)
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


def _add_parser_commands(parser: CommandParser) -> None:
    train = parser.add_command("train-parser", _train_parser, TrainParserSettings)
    train.require("--train", "FILE", "a treebank in CoNLL-U", nargs="+")
    train.require("--out", "DIR", "the parser, for --model; the same folder resumes")
    train.add_argument("--dev", metavar="FILE", help="default: a twentieth of the treebank")
    train.show_first("--dev", "--epochs")
    score = parser.add_command("score-parser", _score_parser)
    score.add_argument("file", metavar="FILE", help="gold trees in CoNLL-U")
    add_flags(
        score, ParseSettings, without={*ParseSettings.__struct_fields__} - {"parser", "model"}
    )
    score.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where it runs")
    score.add_json_flag()
    score.show_first("--parser", "--model")
    install = parser.add_command("install-trankit", _install_trankit)
    install.add_argument(
        "--python", metavar="PATH", help="Python 3.11 or 3.12 to build it from (default: this one)"
    )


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


def _train_parser(flags: argparse.Namespace) -> None:
    """Train a parser for any language on a UD treebank, and score it from raw text."""
    settings = from_flags(TrainParserSettings, flags)
    _print_scores(step_datagen.train_parser(flags.train, flags.out, settings, dev=flags.dev))


def _score_parser(flags: argparse.Namespace) -> None:
    """Score a parser on the raw text of a CoNLL-U file, by CoNLL 2018's F1 in percent."""
    from step_datagen.parsers.scoring import score_parser
    from step_datagen.parsers.treebank import read_treebank

    gold, settings = read_treebank(flags.file), from_flags(ParseSettings, flags)
    prepare_parser(settings.parser, settings.model)
    parser = load_parser(settings.parser, settings.model, gpu=flags.device == "cuda")
    report = score_parser(parser, gold)
    scores = {name: value and round(value, 2) for name, value in report.scores._asdict().items()}
    speed = round(report.words_per_second)
    if flags.json:
        print(json.dumps(scores | {"words_per_second": speed, "dropped": report.dropped}))
        return
    _print_scores(scores)
    print(f"{'words a second':<18}{speed:>8,}")
    for reason, count in report.dropped.items():
        print(f"dropped sentences {count:>8,}  {reason}")


def _print_scores(scores: Mapping[str, float | None]) -> None:
    for name, value in scores.items():
        shown = "not in the treebank" if value is None else f"{value:>8.2f}"
        print(f"{_SCORE_LABELS[name]:<18}{shown}")


def _install_trankit(flags: argparse.Namespace) -> None:
    """Build the Python environment of --parser trankit, under $STEP_CACHE or ~/.cache/step."""
    from step_datagen.parsers.trankit_environment import install

    print(install(flags.python))
