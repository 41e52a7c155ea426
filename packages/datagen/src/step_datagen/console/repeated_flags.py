"""A flag that is given twice loses no value: lists add up, and anything else must agree."""

import argparse
from typing import Any

from step_datagen.errors import StepError


class OnceParser(argparse.ArgumentParser):
    """argparse itself lets the last value of a flag win."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.register("action", None, _Store)
        self.register("action", argparse.BooleanOptionalAction, _Switch)
        self._given: dict[argparse.Action, Any] = {}

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        self._given.clear()
        return super().parse_known_args(args, namespace)

    def combined(self, action: argparse.Action, value: Any) -> Any:
        """The flag's value, now that it is given once more."""
        if action.nargs in ("+", "*"):
            value = [*self._given.get(action, []), *value]
        elif (earlier := self._given.get(action, value)) is not value and earlier != value:
            raise StepError(
                f"{action.option_strings[0]} takes one value, and is given as {earlier} and as "
                f"{value}. Remove one."
            )
        self._given[action] = value
        return value


class _Store(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, parser.combined(self, values))


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        setattr(namespace, self.dest, parser.combined(self, flag == self.option_strings[0]))
