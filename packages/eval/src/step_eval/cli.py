"""The `step-eval` command. Each subcommand imports what it needs, so that `--help` is instant."""

import json
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

import msgspec

import step_eval
from step_datagen import PairFormat, StepError
from step_datagen.console import CommandParser, add_flags, from_flags, run_command
from step_eval.heads.cli import add_heads
from step_eval.held_out.result import HeldOutSettings
from step_eval.metrics import LENIENT, METRIC_CHOICES
from step_eval.tasks.catalog import DEFAULT_NAME
from step_eval.tasks.protocol import GridOptions, ProtocolChanges

_TASKS = (
    "passivization, adjective-emphasis, verb-emphasis, chunking, slog, atis-iid, atis-length, all, "
    "or your own file of pairs"
)
_BASELINE = "the model that the others are tested against (default: a plain one, or the first)"
_TRAIN = "a task of your own: its training pairs; repeat it, and a later file's correction wins"
_GOLD = "the right answers, one a line, or a file of pairs; repeat it for more references"
_SHOTS = "training examples of a draw; several give a learning curve (default: the task's)"
_OUR_MODEL_AND_PLAIN = "step-small-2", "google-t5/t5-small"
_MODELS = f"a model; repeat it to compare (default: {' and '.join(_OUR_MODEL_AND_PLAIN)})"
_BY_TASK = dict.fromkeys({*ProtocolChanges.__struct_fields__} - {"seed", "folds"}, "the task's")
_SCALES = "minutes, hours on a CPU with t5-small or t5-base, days on a GPU, or your own file"


def main(argv: Sequence[str] | None = None) -> int:
    parser = CommandParser(
        prog="step-eval", description="Evaluate sequence-to-sequence models on STEP's benchmarks."
    )
    _add_score(parser)
    _add_run(parser)
    _add_held_out(parser)
    add_heads(parser)
    _add_report_and_export(parser)
    _add_reproduce(parser)
    return run_command(parser, argv)


def _add_score(parser: CommandParser) -> None:
    score = parser.add_command("score", _score, PairFormat)
    score.add_argument("metric", metavar="METRIC", help=METRIC_CHOICES)
    score.require("--gold", "FILE", _GOLD, action="append")
    score.require(
        "--pred", "FILE", "the answers, one a line or as `predict --json` gives them, or -"
    )
    score.add_json_flag()

    score.show_first("--json")


def _add_run(parser: CommandParser) -> None:
    run = parser.add_command("run", _run, GridOptions)
    add_flags(run.add_argument_group("how files of pairs are read"), PairFormat)
    protocol = run.add_argument_group("departures from each task's protocol")
    add_flags(protocol, ProtocolChanges, without=["shots"], shown_defaults=_BY_TASK)
    run.add_argument("tasks", nargs="*", default=[], metavar="TASK", help=_TASKS)
    run.add_argument(
        "--shots", dest="sizes", nargs="+", action="extend", default=[], metavar="N", help=_SHOTS
    )
    run.add_argument("--train", metavar="FILE", action="append", help=_TRAIN)
    run.add_argument(
        "--test",
        metavar="FILE",
        help="its test pairs; without --train, models are tested as they are",
    )
    run.add_argument("--dev", metavar="FILE", help="its pairs that choose the epoch")
    run.add_argument("--name", help=f"its title and its folder (default: {DEFAULT_NAME})")
    run.add_argument("--model", metavar="[LABEL=]NAME|PATH", action="append", help=_MODELS)
    run.require("--out", "DIR", "the folder for the records")

    run.show_first("--train", "--test", "--folds", "--model", "--metric", "--shots", "--draws")


def _add_held_out(parser: CommandParser) -> None:
    held_out = parser.add_command("held-out", _held_out, HeldOutSettings)
    held_out.require("--data", "DIR", "generated instances, whose test split is scored")
    held_out.require(
        "--model", "[LABEL=]DIR", "a pre-trained model; repeat it to compare", action="append"
    )
    held_out.add_argument(
        "--checkpoints",
        action="store_true",
        help="draw the curve from the kept checkpoints' test scores",
    )
    held_out.add_argument("--out", metavar="DIR", help="the folder for the numbers and the figure")
    held_out.add_json_flag()

    held_out.show_first("--out", "--limit")


def _add_report_and_export(parser: CommandParser) -> None:
    report = parser.add_command("report", _report)
    report.add_argument("folders", nargs="+", metavar="DIR", help="results, at any depth")
    report.require("--out", "FILE", "the page: report.html")
    report.add_argument("--baseline", metavar="LABEL", help=_BASELINE)
    report.add_argument("--overwrite", action="store_true", help="replace --out if it is no report")

    export = parser.add_command("export", _export)
    export.add_argument("folders", nargs="+", metavar="DIR", help="results, at any depth")
    export.require("--out", "DIR", "a new or empty folder")


def _add_reproduce(parser: CommandParser) -> None:
    reproduce = parser.add_command("reproduce", _reproduce)
    reproduce.require("--scale", "smoke|laptop|base|paper|FILE", _SCALES)
    reproduce.add_argument("--out", metavar="DIR", help="the folder for all stages")
    reproduce.add_argument(
        "--corpus",
        action="extend",
        nargs="+",
        default=[],
        metavar="INPUT",
        help="text or CoNLL-U (default: the scale's corpus)",
    )
    reproduce.add_argument(
        "--data", metavar="DIR", help="a local copy of the data sets (default: download)"
    )
    reproduce.add_argument(
        "--recipe", choices=("paper", "fast"), help="of pre-training (default: the scale's)"
    )
    only = reproduce.add_mutually_exclusive_group()
    only.add_argument("--dry-run", action="store_true", help="list the stages, check their needs")
    only.add_argument("--print-scale", action="store_true", help="print the settings file, to copy")
    reproduce.show_first("--out", "--corpus", "--data", "--dry-run")


def _score(flags: Namespace) -> None:
    """Score any system's predictions, one a line, against gold answers."""
    from step_eval.metrics.answer_files import read_answers

    answers = read_answers(flags.metric, flags.gold, flags.pred, from_flags(PairFormat, flags))
    scores = step_eval.score(flags.metric, *answers)
    values = scores.values
    examples = len(scores.correct)
    if flags.json:
        print(json.dumps({**values, "examples": examples, "signatures": scores.signatures}))
        return
    print(f"{f'{examples} examples':<16}{'strict':>8}{'lenient':>9}")
    for name in values:
        if name.startswith(LENIENT):
            continue
        line = f"{name:<16}{values[name]:8.2f}"
        if LENIENT + name in values:
            line += f"{values[LENIENT + name]:9.2f}"
        print(f"{line}  {scores.signatures.get(name, '')}".rstrip())


def _run(flags: Namespace) -> None:
    """Fine-tune and test models, or test saved ones as they are. The same command resumes."""
    options = from_flags(GridOptions, flags)
    pair_format = from_flags(PairFormat, flags)
    changes = from_flags(ProtocolChanges, flags)
    # In `--shots 16 chunking`, the last word is a task.
    shots = [int(size) for size in flags.sizes if size.isdecimal()]
    tasks = [*flags.tasks, *(word for word in flags.sizes if not word.isdecimal())]
    if flags.sizes and not shots:
        raise StepError(f"--shots {flags.sizes[0]}: give numbers, as in --shots 10 30 100")
    _require_task(flags, changes.folds, named=bool(tasks))
    if flags.train or flags.test:
        own_task = step_eval.own_task(
            flags.train,
            flags.test,
            flags.dev,
            name=flags.name or DEFAULT_NAME,
            metric=options.metric,
            pair_format=pair_format,
        )
        tasks.append(own_task)
    models = flags.model or _OUR_MODEL_AND_PLAIN
    runs = step_eval.run_grid(tasks, models, flags.out, changes, options, pair_format, shots=shots)
    from step_eval.report.terminal import closing_paragraphs

    print("\n\n".join(closing_paragraphs(runs)))


def _require_task(flags: Namespace, folds: int | None, named: bool) -> None:
    """A benchmark or a file is `named`, or the flags give all that a user's task needs."""
    if flags.train:
        is_whole = flags.test or folds
    elif flags.test:
        is_whole = flags.model and not named
    else:
        is_whole = named and not (flags.dev or flags.name)
    if not is_whole:
        raise StepError(
            "Name a task, or give your own as --train FILE with --test FILE or --folds 5. "
            "To test a saved model as it is, give only --test FILE and --model DIR."
        )


def _held_out(flags: Namespace) -> None:
    """Score pre-trained models on a test split, beside copying and beside wrong rules."""
    from step_eval.runs.labels import has_label, label_models

    settings = from_flags(HeldOutSettings, flags)
    sources = label_models(flags.model)
    shows_labels = len(sources) > 1 or has_label(flags.model[0])
    results = []
    for label, source in sources.items():
        out = flags.out
        if out and shows_labels:
            out = Path(out, quote(label, safe=" +"))
        result = step_eval.measure_held_out(
            source,
            flags.data,
            out,
            settings,
            label=label if shows_labels else None,
            checkpoints=flags.checkpoints,
        )
        results.append(result)
    if flags.json:
        print("\n".join(msgspec.json.encode(result).decode() for result in results))
        return
    from step_eval.held_out.section import tables_of
    from step_eval.report.table_formats import to_markdown

    print(to_markdown(tables_of(*results)).rstrip())


def _report(flags: Namespace) -> None:
    """Write one self-contained page, and beside it the tables as .md, .tex and .json."""
    paths = step_eval.write_report(
        flags.folders, flags.out, flags.baseline, overwrite=flags.overwrite
    )
    print(*paths, sep="\n")


def _export(flags: Namespace) -> None:
    """Copy records, analyses and figures, without weights, test examples or predictions."""
    step_eval.export_results(flags.folders, flags.out)
    print(flags.out)


def _reproduce(flags: Namespace) -> None:
    """Run every stage, from text to OUT/report.html. The same command resumes."""
    from step_eval.reproduction.scale import read_scale, scale_text
    from step_eval.reproduction.stages import dry_run

    if flags.print_scale:
        print(scale_text(flags.scale), end="")
    elif flags.dry_run:
        dry_run(read_scale(flags.scale, flags.corpus, flags.data, flags.recipe))
    elif flags.out:
        given = {"corpus": flags.corpus, "data": flags.data, "recipe": flags.recipe}
        print(step_eval.reproduce(flags.scale, flags.out, **given))
    else:
        raise StepError("--out is missing. Name the folder for the results.")
