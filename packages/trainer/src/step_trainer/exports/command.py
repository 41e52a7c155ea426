"""`step-train export`."""

import argparse

import step_trainer
from step_datagen import (
    PairFormat,
)
from step_datagen.console import (
    CommandParser,
    add_rule_flag,
    from_flags,
)
from step_trainer.decoding.input_files import add_input_flags
from step_trainer.decoding.instructions import parse_rules
from step_trainer.exports.checking import read_check_file
from step_trainer.hub.names import MODEL_HELP, read_card


def add_export_flags(command: CommandParser) -> None:
    command.require("--model", "NAME|PATH", MODEL_HELP)
    command.require("--out", "DIR", "a new or empty folder")
    formats, runs = ("transformers", "ctranslate2"), "what runs it; ctranslate2 is in int8"
    command.add_argument("--format", choices=formats, default=formats[0], help=runs)
    compare = "count the outputs that equal predict's on these inputs (default: the dev set)"
    command.add_argument("--check", metavar="FILE", help=compare)
    add_rule_flag(command, "a rule that a pre-trained model is to apply")
    command.add_argument("--push", metavar="REPO", help="upload it to the Hub, as USER/NAME")
    command.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    add_input_flags(command.add_argument_group("reading --check"))


def run_export(flags: argparse.Namespace) -> None:
    """Write a folder that stock transformers or CTranslate2 runs, with a model card."""
    rules = parse_rules(read_card(flags.model), flags.rule)
    check = read_check_file(flags.check, flags.input_format, from_flags(PairFormat, flags))
    options = {name: getattr(flags, name) for name in ("format", "push", "overwrite")}
    step_trainer.export(flags.model, flags.out, rules, check=check, **options)
    print(flags.out)
