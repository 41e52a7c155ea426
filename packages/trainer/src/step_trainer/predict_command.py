"""`step-train predict`."""

import argparse
import logging
import sys

import step_trainer
from step_datagen import PairFormat
from step_datagen.console import (
    CommandParser,
    Interval,
    add_flags,
    add_rule_flag,
    from_flags,
    starting_up,
)
from step_trainer.decoding.answers import warn_of_losses
from step_trainer.decoding.input_files import add_input_flags, read_inputs, takes_prose
from step_trainer.decoding.instructions import parse_rules
from step_trainer.decoding.output_lines import json_line, text_lines
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.hub.names import MODEL_HELP, read_card
from step_trainer.settings import RunSettings

_SPLIT_BY_GUESS = (
    "answering sentence by sentence. This model has no record of its sources: if they had several "
    "sentences, pass --no-by-sentence."
)

log = logging.getLogger(__name__)


def add_predict_flags(command: CommandParser) -> None:
    command.require("--model", "NAME|PATH", MODEL_HELP)
    command.add_argument("file", nargs="?", default="-", metavar="FILE|-", help="the inputs")
    add_rule_flag(command, "a rule for a pre-trained model")
    command.add_argument(
        "--json",
        action="store_true",
        help="print each input's record with its output, probability and sentences",
    )
    add_input_flags(command.add_argument_group("reading the inputs"))
    only_for_training = set(RunSettings.__struct_fields__) - {"device", "preset"}
    add_flags(command, RunSettings, without=only_for_training)
    command.show_first("--rule", "--split-words", "--json", "--n-best", "--beams")


def run_predict(flags: argparse.Namespace) -> None:
    """Print the model's output for each line, record or CoNLL-U sentence."""
    settings = from_flags(DecodeSettings, flags)
    run = from_flags(RunSettings, flags)
    pair_format = from_flags(PairFormat, flags)
    # Checked before torch and the weights are loaded, so that a typo is reported at once.
    rules = parse_rules(read_card(flags.model), flags.rule)
    with starting_up():
        from step_trainer.decoding.answering import answer_inputs  # It imports torch.

        model = step_trainer.load(flags.model, run.device, bare=True)
    model.preset = run.preset

    progress = Interval()
    done = 0
    guesses_kind = model.card.finetuned and not model.card.sources and settings.by_sentence is None
    may_be_wrapped = takes_prose(model.card, settings.by_sentence)
    for batch in read_inputs(flags.file, flags.input_format, pair_format, may_be_wrapped):
        answers = answer_inputs(model, batch, rules, settings)
        warn_of_losses(answers)
        if guesses_kind and any(len(answer.sentences) > 1 for answer in answers):
            log.info(_SPLIT_BY_GUESS)
            guesses_kind = False
        for item, answer in zip(batch, answers, strict=True):
            if flags.json or settings.n_best:
                line = json_line(answer, item.other_keys, with_n_best=bool(settings.n_best))
            else:
                line = text_lines(answer, item.is_wrapped)
            sys.stdout.buffer.write(line)
        sys.stdout.flush()
        done += len(batch)
        if progress.due():
            log.info("%d outputs so far", done)
