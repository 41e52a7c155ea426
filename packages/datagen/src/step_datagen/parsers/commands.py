"""The subcommands about parsers."""

import argparse
import json
from collections.abc import Mapping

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


def add_commands(parser: CommandParser) -> None:
    score = parser.add_command("score-parser", _score_parser)
    score.add_argument("file", metavar="FILE", help="gold trees in CoNLL-U")
    score.add_argument("--parser", choices=PARSERS, default="spacy", help="(default: spacy)")
    score.add_argument(
        "--model", metavar="NAME|PATH", help="the parser's model (default: the embedded one)"
    )
    score.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="(default: cpu)")
    score.add_json_flag()
    install = parser.add_command("install-trankit", _install_trankit)
    install.add_argument(
        "--python", metavar="PATH", help="Python 3.11 or 3.12 to build it from (default: this one)"
    )


def _score_parser(flags: argparse.Namespace) -> None:
    """Score a parser on the raw text of a CoNLL-U file, by CoNLL 2018's F1 in percent."""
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
    print_scores(scores)
    print(f"{'words a second':<18}{speed:>8,}")
    for reason, count in report.dropped.items():
        print(f"dropped sentences {count:>8,}  {reason}")


def print_scores(scores: Mapping[str, float]) -> None:
    for name, value in scores.items():
        print(f"{_LABELS[name]:<18}{value:>8.2f}")


def _install_trankit(flags: argparse.Namespace) -> None:
    """Build the Python environment of --parser trankit, under $STEP_CACHE or ~/.cache/step."""
    from step_datagen.parsers.trankit_environment import install

    print(install(flags.python))
