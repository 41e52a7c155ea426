"""A flag that is given twice loses no value: lists add up, and anything else must agree."""

import argparse
from typing import Any

from step_datagen.errors import StepError


class Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        if self.nargs in ("+", "*"):
            values = [*parser.given.get(self, []), *values]
        else:
            _require_agreement(self, parser.given, values)
        parser.given[self] = values
        setattr(namespace, self.dest, values)


class Append(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        earlier = getattr(namespace, self.dest, None) or []
        setattr(namespace, self.dest, [*earlier, values])


class Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        is_on = flag == self.option_strings[0]
        _require_agreement(self, parser.given, is_on)
        parser.given[self] = is_on
        setattr(namespace, self.dest, is_on)


def _require_agreement(
    action: argparse.Action, given: dict[argparse.Action, Any], value: Any
) -> None:
    if action in given and given[action] != value:
        raise StepError(
            f"{action.option_strings[0]} takes one value, and is given as {given[action]} and as "
            f"{value}. Remove one."
        )
