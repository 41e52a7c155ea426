"""`step-train export`."""

import argparse
import logging

import step_trainer
from step_datagen import PairFormat, StepError
from step_datagen.console import CommandParser, add_rule_flag, from_flags
from step_trainer.decoding.input_files import add_input_flags, read_inputs, takes_prose
from step_trainer.decoding.instructions import parse_rules
from step_trainer.exports.folder import FORMATS
from step_trainer.hub.names import MODEL_HELP, read_card

log = logging.getLogger(__name__)


def add_export_flags(command: CommandParser) -> None:
    command.require("--model", "NAME|PATH", MODEL_HELP)
    command.require("--out", "DIR", "a new or empty folder")
    command.add_argument(
        "--format",
        choices=FORMATS,
        default="transformers",
        help="what runs it; ctranslate2 is in int8",
    )
    command.add_argument(
        "--check",
        metavar="FILE",
        help="inputs on which the export must agree with predict (default: sentences of our own)",
    )
    add_rule_flag(command, "a rule that a pre-trained model is to apply")
    command.add_argument("--overwrite", action="store_true", help="replace an earlier export")
    add_input_flags(command.add_argument_group("reading --check"))


def run_export(flags: argparse.Namespace) -> None:
    """Write a folder that stock transformers or CTranslate2 runs, with a model card."""
    card = read_card(flags.model)
    rules = parse_rules(card, flags.rule)
    pair_format = from_flags(PairFormat, flags)
    check = _read_check_file(flags.check, flags.input_format, pair_format, takes_prose(card))
    step_trainer.export(
        flags.model, flags.out, rules, format=flags.format, check=check, overwrite=flags.overwrite
    )
    print(flags.out)


def _read_check_file(
    file: str | None, file_format: str | None, pair_format: PairFormat, may_be_wrapped: bool
) -> list[str] | None:
    """The inputs of `--check`, read as `predict` reads them."""
    if file is None:
        if file_format or pair_format != PairFormat():
            log.warning("Warning: the flags for reading --check have no effect without it.")
        return None
    batches = read_inputs(file, file_format, pair_format, may_be_wrapped)
    sources = [item.source for batch in batches for item in batch if item.source.strip()]
    if not sources:
        raise StepError(f"--check {file} has no inputs")
    return sources
