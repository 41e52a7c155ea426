"""What has been added to a parser. argparse has no public way to list that, so only this module
reads its attributes. It calls none of its private methods."""

import argparse
from collections.abc import Callable
from typing import NamedTuple, Protocol


class FlagGroup(Protocol):
    """A parser, or a group of its flags."""

    @property
    def add_argument(self) -> Callable[..., argparse.Action]: ...


class Section(NamedTuple):
    title: str
    actions: list[argparse.Action]


class Alternatives(NamedTuple):
    """Flags of which at most one may be given."""

    actions: list[argparse.Action]
    required: bool


def actions_of(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return list(parser._actions)


def sections_of(parser: argparse.ArgumentParser) -> list[Section]:
    """The flags that are in no group, and then each group."""
    _positionals, ungrouped, *groups = parser._action_groups
    sections = [Section("other options", list(ungrouped._group_actions))]
    return sections + [Section(group.title or "", list(group._group_actions)) for group in groups]


def alternatives_of(parser: argparse.ArgumentParser) -> list[Alternatives]:
    groups = parser._mutually_exclusive_groups
    return [Alternatives(list(group._group_actions), group.required) for group in groups]


def usage_formatter(
    parser: argparse.ArgumentParser, shown: list[argparse.Action]
) -> argparse.HelpFormatter:
    """A help page that starts with a line of usage, which has only the `shown` arguments."""
    formatter = argparse.HelpFormatter(parser.prog)
    required = [group for group in parser._mutually_exclusive_groups if group.required]
    formatter.add_usage(None, shown, required)
    return formatter
