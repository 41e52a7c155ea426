import argparse

import pytest

from step_datagen import StepError
from step_datagen.console.command import CommandParser
from tests.commands import MAINS, parser_of


def commands_of(parser):
    subcommands = [a for a in parser._actions if isinstance(a, argparse._SubParsersAction)]
    yield parser
    for action in subcommands:
        for command in action.choices.values():
            yield from commands_of(command)


@pytest.mark.parametrize("program", sorted(MAINS.keys() - {"treeops"}))
def test_no_flag_of_any_command_loses_its_first_value(program, monkeypatch):
    kept = refused = 0
    for command in commands_of(parser_of(program)):
        # Required flags are missing, which argparse finds after it has read the given ones.
        monkeypatch.setattr(command, "error", lambda message: None)
        for action in command._actions:
            if not action.option_strings or action.nargs == 0:
                continue
            flag, flags = action.option_strings[0], argparse.Namespace()
            first, second, *_ = map(str, action.choices or (3, 4))
            try:
                command.parse_known_args([flag, first, flag, second], flags)
            except StepError as error:
                assert flag in str(error)
                refused += 1
            else:
                assert list(map(str, getattr(flags, action.dest)))[-2:] == [first, second]
                kept += 1
    assert kept and refused


def test_a_value_may_be_repeated_but_not_contradicted():
    parser = CommandParser()
    parser.add_argument("--count", type=int, default=1)
    parser.add_argument("--fast", action=argparse.BooleanOptionalAction)
    flags = parser.parse_args(["--count", "2", "--no-fast", "--count=2", "--no-fast"])
    assert (flags.count, flags.fast) == (2, False)
    assert parser.parse_args(["--count", "3", "--fast"]).fast
    with pytest.raises(StepError, match="--count takes one value, and is given as 1 and as 2"):
        parser.parse_args(["--count", "1", "--count", "2"])
    with pytest.raises(StepError, match="--fast"):
        parser.parse_args(["--fast", "--no-fast"])
