"""A command's `--help`: what is required, what most users set, then the rest, with each default."""

import argparse
import re
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict


class _WithDefaults(argparse.HelpFormatter):
    def _get_help_string(self, action: argparse.Action) -> str | None:
        if action.default in (None, argparse.SUPPRESS, []) or action.nargs == 0:
            return action.help
        return with_default(action.help or "", action.default)


def with_default(description: str, default: object) -> str:
    """A flag's help. A description that speaks of the default itself stays as it is."""
    if re.search(r"\bdefault\b", description):
        return description
    shown = "none" if default in (None, ()) else "on" if default is True else default
    return f"{description} (default: {shown})"


def usage_line(command: argparse.ArgumentParser) -> str:
    return _formatter_with_usage(command).format_help()


def help_page(command: argparse.ArgumentParser, common: Sequence[str]) -> str:
    """`common` are the flags that most users set, in the order in which to show them."""
    required = _required(command)
    inputs = [action for action in command._get_positional_actions() if action not in required]
    first = [*inputs, *(command._option_string_actions[flag] for flag in common)]
    page = _formatter_with_usage(command)
    page.add_text(command.description)
    _, ungrouped, *groups = command._action_groups
    sections = [("required", required), ("common options", first)]
    for group in ungrouped, *groups:
        rest = [action for action in group._group_actions if action not in (*required, *first)]
        rest.sort(key=lambda action: action.dest in ("help", "config"))
        sections.append(("other options" if group is ungrouped else group.title or "", rest))
    for title, actions in sections:
        page.start_section(title)
        page.add_arguments(actions)
        page.end_section()
    return page.format_help()


def _formatter_with_usage(command: argparse.ArgumentParser) -> argparse.HelpFormatter:
    formatter = _WithDefaults(command.prog)
    inputs = [action for action in command._get_positional_actions() if not action.required]
    shown = [*_required(command), *inputs, argparse.Action([], "[options]")]
    formatter.add_usage(None, shown, [g for g in command._mutually_exclusive_groups if g.required])
    return formatter


def _required(command: argparse.ArgumentParser) -> list[argparse.Action]:
    one_of = [a for g in command._mutually_exclusive_groups if g.required for a in g._group_actions]
    required = [action for action in command._actions if action.required or action in one_of]
    return sorted(required, key=lambda action: bool(action.option_strings))


def by_recipe(paper: Struct, fast: Struct, **described: str) -> dict[str, object]:
    """Each setting's default, as the help shows it."""
    both = {name: (getattr(paper, name), value) for name, value in asdict(fast).items()}
    differing = {n: f"paper {p}, fast {f}" for n, (p, f) in both.items() if p != f}
    return asdict(paper) | differing | described
