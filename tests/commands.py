"""The four commands: their `main` functions, and their argument parsers."""

import argparse
from contextlib import suppress
from functools import cache
from unittest import mock

from step_datagen.cli import main as datagen
from step_eval.cli import main as evaluation
from step_trainer.cli import main as trainer
from treeops.cli import main as treeops

MAINS = {
    "treeops": treeops,
    "step-datagen": datagen,
    "step-train": trainer,
    "step-eval": evaluation,
}


@cache
def parser_of(program):
    with (
        mock.patch.object(
            argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
        ) as parse,
        suppress(SystemExit),
    ):
        MAINS[program]([])
    return parse.call_args.args[0]


def arguments_of(parser):
    """Each (command, action) of a parser and of its subcommands."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subcommand in action.choices.values():
                yield from arguments_of(subcommand)
        elif action.dest != "help":
            yield parser.prog, action
