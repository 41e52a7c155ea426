"""The subcommands about parsers."""

import argparse
import json
from collections.abc import Mapping

import step_datagen
from step_datagen.console.command import CommandParser
from step_datagen.console.flags import add_flags, from_flags
from step_datagen.parsers import load_parser, prepare_parser
from step_datagen.parsers.training.settings import TrainParserSettings
from step_datagen.settings import ParseSettings

_LABELS = {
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


def add_parser_commands(parser: CommandParser) -> None:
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
        print(f"{_LABELS[name]:<18}{shown}")


def _install_trankit(flags: argparse.Namespace) -> None:
    """Build the Python environment of --parser trankit, under $STEP_CACHE or ~/.cache/step."""
    from step_datagen.parsers.trankit_environment import install

    print(install(flags.python))
