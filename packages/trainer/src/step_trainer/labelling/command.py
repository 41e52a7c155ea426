"""`step-train suggest`."""

import argparse

import step_trainer
from step_datagen import PairFormat, read_pair_records
from step_datagen.console import CommandParser, add_flags, add_rule_flag, from_flags, starting_up
from step_trainer.decoding.input_files import add_input_flags
from step_trainer.decoding.instructions import parse_rules
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.hub.names import MODEL_HELP, read_card
from step_trainer.labelling.pool import TextFiles
from step_trainer.labelling.settings import SuggestSettings
from step_trainer.labelling.sheet import require_new_sheet
from step_trainer.settings import RunSettings

_DECODING = ("by_sentence", "max_tokens", "precision")


def add_suggest_flags(command: CommandParser) -> None:
    command.require("--model", "NAME|PATH", MODEL_HELP)
    command.add_argument(
        "inputs", nargs="+", metavar="INPUT", help="unlabelled text: files, folders of notes, or -"
    )
    command.require("--out", "FILE.tsv", "a new file of pairs, for you to correct")
    add_flags(command, SuggestSettings)
    command.add_argument(
        "--labelled",
        nargs="+",
        default=[],
        metavar="FILE",
        help="pairs to leave out beside the model's training pairs, such as your test pairs",
    )
    add_rule_flag(command, "a rule for a pre-trained model")
    add_flags(command, DecodeSettings, without=set(DecodeSettings.__struct_fields__) - {*_DECODING})
    add_input_flags(command.add_argument_group("reading the inputs"))
    only_for_training = set(RunSettings.__struct_fields__) - {"device", "preset"}
    add_flags(command, RunSettings, without=only_for_training)
    command.show_first("--count", "--labelled", "--seed")


def run_suggest(flags: argparse.Namespace) -> None:
    """Choose the sentences to label next, and fill in the model's answers."""
    settings = from_flags(SuggestSettings, flags)
    decoding = from_flags(DecodeSettings, flags)
    run = from_flags(RunSettings, flags)
    # Checked before torch and the weights are loaded, so that a typo is reported at once.
    require_new_sheet(flags.out)
    texts = TextFiles(flags.inputs, flags.input_format, from_flags(PairFormat, flags))
    labelled = [pair for file in flags.labelled for pair in read_pair_records(file)]
    rules = parse_rules(read_card(flags.model), flags.rule)
    with starting_up():
        model = step_trainer.load(flags.model, run.device, bare=True)
    model.preset = run.preset
    step_trainer.suggest(
        model,
        texts,
        settings.count,
        labelled=labelled,
        out=flags.out,
        seed=settings.seed,
        rules=rules,
        **{name: getattr(decoding, name) for name in _DECODING},
    )
