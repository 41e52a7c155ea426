"""The `step-eval` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import json
from collections.abc import Sequence
from typing import get_args

from step_datagen.command_line import add_flags, from_flags, run_command
from step_eval.heads.cli import add_heads
from step_eval.protocol import Changes, GridOptions, MetricName
from step_trainer.settings import PairFormat


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="step-eval", description="Evaluate sequence-to-sequence models on STEP's benchmarks."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_score(commands.add_parser("score", help="score any system's output"))
    _add_run(commands.add_parser("run", help="fine-tune and test models on the paper's tasks"))
    add_heads(commands.add_parser("heads", help="find and mask the heads that read the prefix"))
    _add_report(commands.add_parser("report", help="make a page and tables from results"))
    return run_command(parser, argv)


def _add_score(parser: argparse.ArgumentParser) -> None:
    parser.description = "Score predictions against gold answers. Both files have one a line."
    parser.add_argument("metric", choices=get_args(MetricName))
    parser.add_argument("--gold", required=True, metavar="FILE", help="the right answers")
    parser.add_argument("--pred", required=True, metavar="FILE", help="the system's answers, or -")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_score)


def _score(flags: argparse.Namespace) -> None:
    from step_eval.answer_files import read_answers
    from step_eval.metrics import LENIENT, score

    scores = score(flags.metric, *read_answers(flags.metric, flags.gold, flags.pred))
    values, examples = scores.values, len(scores.correct)
    if flags.json:
        print(json.dumps({**values, "examples": examples, "signatures": scores.signatures}))
        return
    print(f"{f'{examples} examples':<16}{'strict':>8}{'lenient':>9}")
    for name in (name for name in values if not name.startswith(LENIENT)):
        line = f"{name:<16}{values[name]:8.2f}{values[LENIENT + name]:9.2f}"
        print(f"{line}  {scores.signatures.get(name, '')}".rstrip())


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Fine-tune and test each model on each task under the paper's protocol, and print the "
        "tables. The same command resumes where it stopped."
    )
    parser.add_argument(
        "tasks",
        nargs="+",
        metavar="TASK",
        help="passivization, adjective-emphasis, verb-emphasis, chunking, slog, atis-iid, "
        "atis-length, all, or your own file of pairs",
    )
    parser.add_argument(
        "--model",
        action="append",
        required=True,
        metavar="[LABEL=]NAME|PATH",
        help="a T5 or a checkpoint; repeat it to compare several",
    )
    parser.add_argument("--out", required=True, metavar="DIR", help="the folder for the records")
    for settings in (GridOptions, Changes, PairFormat):
        add_flags(parser, settings)
    parser.set_defaults(run=_run)


def _run(flags: argparse.Namespace) -> None:
    from step_eval.grid import run_grid
    from step_eval.report.benchmarks import benchmark_sections
    from step_eval.report.section import tables_in
    from step_eval.report.table_formats import to_markdown

    runs = run_grid(
        flags.tasks,
        flags.model,
        flags.out,
        from_flags(Changes, flags),
        from_flags(GridOptions, flags),
        from_flags(PairFormat, flags),
    )
    print(to_markdown(tables_in(benchmark_sections(runs, tables_only=True))), end="")


def _add_report(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Write one self-contained page, and beside it the tables as .md, .tex and .json."
    )
    parser.add_argument("folders", nargs="+", metavar="DIR", help="results, at any depth")
    parser.add_argument("--out", required=True, metavar="FILE", help="the page: report.html")
    parser.add_argument(
        "--baseline",
        metavar="LABEL",
        help="the model that the others are tested against (default: a plain T5, or the first)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="replace files that are not an earlier report"
    )
    parser.set_defaults(run=_report)


def _report(flags: argparse.Namespace) -> None:
    from step_eval.report import write_report

    paths = write_report(flags.folders, flags.out, flags.baseline, overwrite=flags.overwrite)
    print(*paths, sep="\n")
