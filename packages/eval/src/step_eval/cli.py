"""The `step-eval` command. Each subcommand imports what it needs, so that `--help` is instant."""

import argparse
import json
from collections.abc import Sequence
from typing import get_args

from step_datagen.command_line import run_command
from step_eval.protocol import MetricName


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="step-eval", description="Evaluate sequence-to-sequence models on STEP's benchmarks."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_score(commands.add_parser("score", help="score any system's output"))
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
