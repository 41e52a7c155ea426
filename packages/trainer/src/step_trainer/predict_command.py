"""`step-train predict`."""

import argparse
import sys
from functools import partial

import step_trainer
from step_datagen import (
    PairFormat,
)
from step_datagen.console import (
    CommandParser,
    add_flags,
    add_rule_flag,
    from_flags,
    starting_up,
)
from step_trainer.decoding.answers import answer_batches
from step_trainer.decoding.input_files import add_input_flags, read_input_batches
from step_trainer.decoding.instructions import parse_rules
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.hub.names import MODEL_HELP, read_card
from step_trainer.settings import (
    RunSettings,
)


def add_predict_flags(command: CommandParser) -> None:
    command.require("--model", "NAME|PATH", MODEL_HELP)
    command.add_argument("file", nargs="?", default="-", metavar="FILE|-", help="the inputs")
    add_rule_flag(command, "a rule for a pre-trained model")
    split = 'split raw text as pre-training saw it: "didn\'t." becomes "did n\'t ."'
    command.add_argument("--split-words", action="store_true", help=split)
    command.add_argument("--json", action="store_true", help="print source, output and probability")
    add_input_flags(command.add_argument_group("reading the inputs"))
    add_flags(command, RunSettings, without={*RunSettings.__struct_fields__} - {"device", "preset"})
    command.show_first("--rule", "--split-words", "--json", "--n-best", "--beams")


def run_predict(flags: argparse.Namespace) -> None:
    """Print the model's output for each line, pair or CoNLL-U sentence."""
    settings = from_flags(DecodeSettings, flags)
    # Checked before torch and the weights are loaded, so that a typo is reported at once.
    rules = parse_rules(read_card(flags.model), flags.rule)
    run = from_flags(RunSettings, flags)
    with starting_up():
        model = step_trainer.load(flags.model, run.device, bare=True)
    model.preset, pair_format = run.preset, from_flags(PairFormat, flags)
    batches = read_input_batches(flags.file, flags.input_format, pair_format, flags.split_words)
    predict = partial(model.predict_placed, rules=rules, settings=settings)
    for lines in answer_batches(batches, predict, flags.json, bool(settings.n_best)):
        sys.stdout.buffer.write(lines.encode())
        sys.stdout.flush()
