"""`--config FILE.toml`: a command's flags, read from a file."""

import argparse
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from step_datagen.console.flags import flag_of, suggest
from step_datagen.errors import StepError
from step_datagen.storage.text_files import read_text


def with_config(parser: argparse.ArgumentParser, arguments: Sequence[str]) -> list[str]:
    """`arguments`, and the flags of the file that `--config` names. A given flag wins."""
    finder = argparse.ArgumentParser(parser.prog, add_help=False, allow_abbrev=False)
    finder.add_argument("--config", action="append", default=[])
    files = finder.parse_known_args(arguments)[0].config
    if len(files) > 1:
        raise StepError("--config is given twice. Put all the settings into one file.")
    if not files:
        return list(arguments)
    end = arguments.index("--") if "--" in arguments else len(arguments)
    text = read_text(files[0])
    try:
        added = list(_flags_of(parser, tomllib.loads(text), arguments[:end]))
    except (tomllib.TOMLDecodeError, argparse.ArgumentError, StepError) as error:
        raise StepError(f"{files[0]}: {error}") from None
    return [*arguments[:end], *added, *arguments[end:]]


def _flags_of(
    parser: argparse.ArgumentParser, table: Mapping[str, Any], arguments: Sequence[str]
) -> Iterator[str]:
    actions = {
        action.option_strings[0]: action
        for action in parser._actions
        if action.option_strings and action.dest not in ("help", "config")
    }
    named = {argument.partition("=")[0] for argument in arguments}
    given = {action for action in actions.values() if named & {*action.option_strings}}
    for group in parser._mutually_exclusive_groups:
        if given & {*group._group_actions}:
            given |= {*group._group_actions}
    if len(set(map(flag_of, table))) < len(table):
        raise StepError("a key stands twice, once with - and once with _. Remove one.")
    for key, value in table.items():
        if isinstance(value, dict):
            raise StepError(f"[{key}] is a table. Write the flags as keys at the top level.")
        if (flag := flag_of(key)) not in actions:
            hint = suggest(key, [name.removeprefix("--") for name in actions])
            raise StepError(f"{parser.prog} has no flag {flag}. {hint}")
        if actions[flag] not in given:
            yield from _arguments_of(parser, actions[flag], value)


def _arguments_of(
    parser: argparse.ArgumentParser, action: argparse.Action, value: Any
) -> list[str]:
    flag, *negative = action.option_strings
    if (action.nargs == 0) != isinstance(value, bool):
        raise StepError(f"{flag} takes {'true or false' if action.nargs == 0 else 'a value'}")
    if action.nargs == 0:
        return [flag] if value else negative
    texts = list(map(str, value if isinstance(value, list) else [value]))
    if len(texts) != 1 and action.nargs != "+" and not isinstance(action, argparse._AppendAction):
        raise StepError(f"{flag} takes one value, not a list")
    for text in texts:
        parser._get_values(action, [text])  # Checks the type and the choices.
    return [flag, *texts] if action.nargs == "+" else [f"{flag}={text}" for text in texts]
