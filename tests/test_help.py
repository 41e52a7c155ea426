"""What `--help` shows, and that a flag is only ever known by its whole name."""

import re

import pytest

from tests.commands import MAINS, arguments_of, parser_of

ABBREVIATED = {
    "treeops apply a --dialect paper": "--dial",
    "step-datagen show a --json": "--js",
    "step-train predict --model a --beams 2": "--beam",
    "step-eval heads prefix --model a --json": "--js",
}


def help_of(command, capsys):
    program, *words = command.split()
    with pytest.raises(SystemExit):
        parser_of(program).parse_args([*words, "--help"])
    return capsys.readouterr().out


def test_no_flag_can_be_abbreviated():
    for line, short in ABBREVIATED.items():
        program, *arguments = line.split()
        parser_of(program).parse_args(arguments)
        with pytest.raises(SystemExit):
            parser_of(program).parse_args([short if a.startswith(short) else a for a in arguments])


def test_help_starts_with_what_is_required_and_what_most_users_set(capsys):
    usage, _, required, common, other = help_of("step-datagen generate", capsys).split("\n\n")
    assert usage == "usage: step-datagen generate --out DIR INPUT [INPUT ...] [options]"
    assert re.findall(r"^  (\S+)", required, re.MULTILINE) == ["INPUT", "--out"]
    assert common.startswith("common options:\n  --objective") and "--objective" not in other


@pytest.mark.parametrize("program", MAINS)
def test_help_shows_each_flag_once_and_each_default(program, capsys):
    for command, action in arguments_of(parser_of(program)):
        if action.option_strings:
            entries = re.split(r"\n  (?=-)", help_of(command, capsys))
            (entry,) = (e for e in entries if re.match(rf"{action.option_strings[0]}[\s,]", e))
            if action.default not in (None, []) and action.nargs != 0:
                assert "default" in entry, f"{command} {entry}"
