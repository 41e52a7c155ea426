"""A command's `--help`: what is required, what most users set, then the rest, with each default."""

import argparse
import re
from collections.abc import Sequence
from copy import copy

from step_datagen.console.parser_parts import (
    Section,
    actions_of,
    alternatives_of,
    sections_of,
    usage_formatter,
)


def with_default(description: str, default: object) -> str:
    """A flag's help. A description that speaks of the default itself stays as it is."""
    if re.search(r"\bdefault\b", description):
        return description
    if default in (None, ()):
        default = "none"
    elif default is True:
        default = "on"
    return f"{description} (default: {default})"


def usage_line(command: argparse.ArgumentParser) -> str:
    return _page_with_usage(command).format_help()


def help_page(command: argparse.ArgumentParser, common_flags: Sequence[str]) -> str:
    """`common_flags` are those that most users set, in the order in which to show them."""
    by_flag = {flag: action for action in actions_of(command) for flag in action.option_strings}
    required = _required(command)
    common = [*_optional_inputs(command), *(by_flag[flag] for flag in common_flags)]
    sections = [Section("required", required), Section("common options", common)]
    for title, actions in sections_of(command):
        rest = [action for action in actions if action not in required and action not in common]
        rest.sort(key=lambda action: action.dest in ("help", "config"))  # These come last.
        sections.append(Section(title, rest))

    page = _page_with_usage(command)
    page.add_text(command.description)
    for title, actions in sections:
        page.start_section(title)
        page.add_arguments([_showing_default(action) for action in actions])
        page.end_section()
    return page.format_help()


def _showing_default(action: argparse.Action) -> argparse.Action:
    if not action.help or action.help == argparse.SUPPRESS:
        return action
    if action.default in (None, argparse.SUPPRESS, []) or action.nargs == 0:
        return action
    shown = copy(action)
    shown.help = with_default(action.help, action.default)
    return shown


def _page_with_usage(command: argparse.ArgumentParser) -> argparse.HelpFormatter:
    all_others = argparse.Action([], "[options]")
    return usage_formatter(command, [*_required(command), *_optional_inputs(command), all_others])


def _required(command: argparse.ArgumentParser) -> list[argparse.Action]:
    """Inputs first, and then flags."""
    groups = [group for group in alternatives_of(command) if group.required]
    one_of = [action for group in groups for action in group.actions]
    required = [action for action in actions_of(command) if action.required or action in one_of]
    return sorted(required, key=lambda action: bool(action.option_strings))


def _optional_inputs(command: argparse.ArgumentParser) -> list[argparse.Action]:
    inputs = [action for action in actions_of(command) if not action.option_strings]
    return [action for action in inputs if action not in _required(command)]
