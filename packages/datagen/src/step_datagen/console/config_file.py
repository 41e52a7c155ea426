"""`--config FILE.toml`: a command's flags, read from a file."""

import argparse
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from step_datagen.console.flags import flag_of, suggest
from step_datagen.console.parser_parts import actions_of, alternatives_of
from step_datagen.console.repeated_flags import Append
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
        for action in actions_of(parser)
        if action.option_strings and action.dest not in ("help", "config")
    }
    overridden = _overridden_by(arguments, parser)
    if len({flag_of(key) for key in table}) < len(table):
        raise StepError("a key stands twice, once with - and once with _. Remove one.")
    for key, value in table.items():
        if isinstance(value, dict):
            raise StepError(f"[{key}] is a table. Write the flags as keys at the top level.")
        flag = flag_of(key)
        if flag not in actions:
            hint = suggest(key, [name.removeprefix("--") for name in actions])
            raise StepError(f"{parser.prog} has no flag {flag}. {hint}")
        if actions[flag] not in overridden:
            yield from _arguments_of(actions[flag], value)


def _overridden_by(
    arguments: Sequence[str], parser: argparse.ArgumentParser
) -> set[argparse.Action]:
    """The flags on the command line, and their alternatives."""
    named = {argument.partition("=")[0] for argument in arguments}
    given = {action for action in actions_of(parser) if named.intersection(action.option_strings)}
    for alternatives in alternatives_of(parser):
        if given.intersection(alternatives.actions):
            given.update(alternatives.actions)
    return given


def _arguments_of(action: argparse.Action, value: Any) -> list[str]:
    flag, *negative = action.option_strings
    if action.nargs == 0:
        if not isinstance(value, bool):
            raise StepError(f"{flag} takes true or false")
        return [flag] if value else negative
    if isinstance(value, bool):
        raise StepError(f"{flag} takes a value")
    texts = [str(item) for item in value] if isinstance(value, list) else [str(value)]
    takes_several = action.nargs == "+" or isinstance(action, Append)
    if len(texts) != 1 and not takes_several:
        raise StepError(f"{flag} takes one value, not a list")
    _check_values(action, texts)
    return [flag, *texts] if action.nargs == "+" else [f"{flag}={text}" for text in texts]


def _check_values(action: argparse.Action, texts: Sequence[str]) -> None:
    """Check their type and their choices now, while an error can still name the file."""
    flag = action.option_strings[0]
    checker = argparse.ArgumentParser(add_help=False, exit_on_error=False)
    checker.add_argument(flag, type=action.type or str, choices=action.choices)
    checker.parse_args([f"{flag}={text}" for text in texts])
