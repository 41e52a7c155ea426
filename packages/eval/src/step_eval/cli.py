"""The `step-eval` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import json
from collections.abc import Sequence
from typing import get_args

import msgspec

import step_eval
from step_datagen import StepError
from step_datagen.console.command import CommandParser, run_command
from step_datagen.console.flags import add_flags, from_flags
from step_eval.heads.cli import add_heads
from step_eval.held_out.result import HeldOutSettings
from step_eval.metrics import MetricName
from step_eval.tasks.protocol import GridOptions, ProtocolChanges
from step_trainer import PairFormat


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(
        prog="step-eval", description="Evaluate sequence-to-sequence models on STEP's benchmarks."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_score(commands.add_parser("score", help="score any system's output"))
    _add_run(commands.add_parser("run", help="fine-tune and test models on the paper's tasks"))
    _add_held_out(commands.add_parser("held-out", help="score a model on its pre-training task"))
    add_heads(commands.add_parser("heads", help="find and mask the heads that read the prefix"))
    _add_report(commands.add_parser("report", help="make a page and tables from results"))
    _add_export(commands.add_parser("export", help="copy results without weights or test text"))
    _add_reproduce(commands.add_parser("reproduce", help="run every stage, from text to a report"))
    return run_command(parser, argv)


def _add_score(parser: argparse.ArgumentParser) -> None:
    parser.description = "Score predictions against gold answers. Both files have one a line."
    parser.add_argument("metric", choices=get_args(MetricName))
    parser.add_argument("--gold", required=True, metavar="FILE", help="the right answers")
    parser.add_argument("--pred", required=True, metavar="FILE", help="the system's answers, or -")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=_score)


def _score(flags: argparse.Namespace) -> None:
    from step_eval.metrics import LENIENT, score
    from step_eval.metrics.answer_files import read_answers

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
    for settings in (GridOptions, ProtocolChanges, PairFormat):
        add_flags(parser, settings)
    parser.set_defaults(run=_run)


def _run(flags: argparse.Namespace) -> None:
    from step_eval.report.benchmarks import benchmark_sections
    from step_eval.report.section import tables_in
    from step_eval.report.table_formats import to_markdown
    from step_eval.runs.grid import run_grid

    runs = run_grid(
        flags.tasks,
        flags.model,
        flags.out,
        from_flags(ProtocolChanges, flags),
        from_flags(GridOptions, flags),
        from_flags(PairFormat, flags),
    )
    print(to_markdown(tables_in(benchmark_sections(runs, tables_only=True))), end="")


def _add_held_out(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Score a pre-trained model on the test split of its data, beside copying the source and "
        "beside the same model given another instance's rules."
    )
    parser.add_argument("--data", required=True, metavar="DIR", help="its generated instances")
    parser.add_argument("--model", required=True, metavar="DIR", help="a pre-trained model")
    parser.add_argument("--out", metavar="DIR", help="the folder for the numbers and the figure")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    add_flags(parser, HeldOutSettings)
    parser.set_defaults(run=_held_out)


def _held_out(flags: argparse.Namespace) -> None:
    settings = from_flags(HeldOutSettings, flags)
    from step_eval.held_out.section import table_of
    from step_eval.report.table_formats import to_markdown

    result = step_eval.measure_held_out(flags.model, flags.data, flags.out, settings)
    text = msgspec.json.encode(result).decode() if flags.json else to_markdown([table_of(result)])
    print(text.rstrip())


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
    from step_eval.reporting import write_report

    paths = write_report(flags.folders, flags.out, flags.baseline, overwrite=flags.overwrite)
    print(*paths, sep="\n")


def _add_export(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Copy records, analyses and figures, without weights, test examples or predictions. "
        "step-eval report reads the copy."
    )
    parser.add_argument("folder", metavar="DIR", help="results, at any depth")
    parser.add_argument("--out", required=True, metavar="DIR", help="a new or empty folder")
    parser.set_defaults(run=_export)


def _export(flags: argparse.Namespace) -> None:
    step_eval.export_results(flags.folder, flags.out)
    print(flags.out)


def _add_reproduce(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Parse, generate, pre-train, run the benchmarks, analyse the heads, and write "
        "OUT/report.html. The same command resumes where it stopped."
    )
    parser.add_argument(
        "--scale",
        required=True,
        metavar="smoke|laptop|paper|FILE",
        help="minutes, hours on a CPU, days on a GPU, or your own settings file",
    )
    parser.add_argument("--out", metavar="DIR", help="the folder for all stages")
    parser.add_argument(
        "--corpus",
        action="extend",
        nargs="+",
        default=[],
        metavar="INPUT",
        help="text or CoNLL-U, in the place of the scale's corpus",
    )
    parser.add_argument(
        "--data", metavar="DIR", help="a local copy of the data sets (default: download)"
    )
    only = parser.add_mutually_exclusive_group()
    only.add_argument(
        "--dry-run",
        action="store_true",
        help="print the stages, and check what they need",
    )
    only.add_argument("--print-scale", action="store_true", help="print the settings file, to copy")
    parser.set_defaults(run=_reproduce)


def _reproduce(flags: argparse.Namespace) -> None:
    from step_eval.reproduction.scale import read_scale, scale_text
    from step_eval.reproduction.stages import dry_run

    if flags.print_scale:
        print(scale_text(flags.scale), end="")
    elif flags.dry_run:
        dry_run(read_scale(flags.scale, flags.corpus, flags.data))
    elif flags.out:
        print(step_eval.reproduce(flags.scale, flags.out, corpus=flags.corpus, data=flags.data))
    else:
        raise StepError("--out is missing. Name the folder for the results.")
