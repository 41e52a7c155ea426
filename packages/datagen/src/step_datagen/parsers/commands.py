"""The subcommands about parsers."""

from __future__ import annotations

import argparse
import json

from step_datagen.console.command import CommandParser
from step_datagen.parsers import PARSERS, load_parser, prepare_parser

_LABELS = {
    "las": "LAS",
    "las_with_subtypes": "LAS with subtypes",
    "uas": "UAS",
    "lemmas": "lemmas",
    "sentences": "sentences",
    "words": "words",
}


def add_commands(subparsers: argparse._SubParsersAction[CommandParser]) -> None:
    score = subparsers.add_parser(
        "score-parser",
        help="score a parser on the raw text of a CoNLL-U file",
        description="Score a parser on the raw text of a CoNLL-U file. The scores are F1 in "
        "percent, as in CoNLL 2018. The speed is that of one thread, without loading.",
    )
    score.add_argument("file", metavar="FILE", help="gold trees in CoNLL-U")
    score.add_argument("--parser", choices=PARSERS, default="spacy", help="(default: spacy)")
    score.add_argument(
        "--model", metavar="NAME|PATH", help="the parser's model (default: the embedded one)"
    )
    score.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="(default: cpu)")
    score.add_argument("--json", action="store_true", help="print one JSON object")
    score.set_defaults(run=_score_parser)

    install = subparsers.add_parser(
        "install-trankit",
        help="build the environment that --parser trankit runs in",
        description="Build the Python environment that --parser trankit runs in, with pip. It "
        "goes under $STEP_CACHE, or else under ~/.cache/step.",
    )
    install.add_argument(
        "--python", metavar="PATH", help="Python 3.11 or 3.12 to build it from (default: this one)"
    )
    install.set_defaults(run=_install_trankit)


def _score_parser(flags: argparse.Namespace) -> None:
    from step_datagen.parsers.scoring import score_parser
    from step_datagen.parsers.treebank import read_treebank

    gold = read_treebank(flags.file)
    prepare_parser(flags.parser, flags.model)
    parser = load_parser(flags.parser, flags.model, gpu=flags.device == "cuda")
    report = score_parser(parser, gold)
    scores = {name: round(value, 2) for name, value in report.scores._asdict().items()}
    speed = round(report.words_per_second)
    if flags.json:
        print(json.dumps(scores | {"words_per_second": speed, "dropped": report.dropped}))
        return
    for name, value in scores.items():
        print(f"{_LABELS[name]:<18}{value:>8.2f}")
    print(f"{'words a second':<18}{speed:>8,}")
    for reason, count in report.dropped.items():
        print(f"dropped sentences {count:>8,}  {reason}")


def _install_trankit(flags: argparse.Namespace) -> None:
    from step_datagen.parsers.trankit_environment import install

    print(install(flags.python))
