"""What the commands share: flags that follow from a settings struct, and one way to fail."""

import argparse
import logging
import os
import sys
from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from step_datagen.errors import StepError
from treeops import TreeopsError

Settings = TypeVar("Settings", bound=msgspec.Struct)

_METAVARS = {inspect.IntType: (int, "N"), inspect.FloatType: (float, "X")}


class CommandParser(argparse.ArgumentParser):
    """Takes no abbreviated flag, which a later flag could make ambiguous. Subcommands inherit."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)


def add_flags(parser: argparse.ArgumentParser, settings: type[msgspec.Struct]) -> None:
    """Give `parser` one flag for each field.

    The help is the field's `Meta(description=...)`. `Meta(extra={...})` goes to `add_argument`.
    A tuple or list is a flag that can be repeated.
    """
    struct = inspect.type_info(settings)
    assert isinstance(struct, inspect.StructType)
    for field in struct.fields:
        kind, description, extra = _unwrap(field.type)
        options: dict[str, Any] = {"default": argparse.SUPPRESS, "required": field.required}
        if isinstance(kind, inspect.VarTupleType | inspect.ListType):
            options["action"] = "append"
            kind = _unwrap(kind.item_type)[0]
        if isinstance(kind, inspect.BoolType):
            negatable = field.default is not False
            options["action"] = argparse.BooleanOptionalAction if negatable else "store_true"
        elif isinstance(kind, inspect.LiteralType):
            options["choices"] = kind.values
        elif type(kind) in _METAVARS:
            options["type"], options["metavar"] = _METAVARS[type(kind)]
        if type(field.default) in (int, float, str) or field.default is True:
            description += f" (default: {field.default})"
        parser.add_argument(
            flag_of(field.name), help=description.replace("%", "%%"), **(options | extra)
        )


def from_flags(settings: type[Settings], flags: argparse.Namespace) -> Settings:
    """The settings that the flags of `add_flags` give, checked against their bounds."""
    given = {name: getattr(flags, name) for name in settings.__struct_fields__ if name in flags}
    return convert(given, settings)


def checked(settings: Settings) -> Settings:
    """`settings`, held to its bounds. A struct's constructor does not check them."""
    values = msgspec.structs.asdict(settings)
    paths = {name: os.fspath(v) for name, v in values.items() if isinstance(v, os.PathLike)}
    return convert(values | paths, type(settings))


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def show_logs() -> None:
    logging.basicConfig(format="%(message)s")
    for package in ("step_datagen", "step_trainer", "step_eval"):
        logging.getLogger(package).setLevel(logging.INFO)


def run_command(parser: argparse.ArgumentParser, argv: Sequence[str] | None = None) -> int:
    """Call the chosen subcommand's `run` with the flags, and return the exit status."""
    flags = parser.parse_args(argv)
    show_logs()
    try:
        status = flags.run(flags)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has enough. Python would flush again at exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except (StepError, TreeopsError, OSError) as error:
        print(f"{parser.prog}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"{parser.prog}: interrupted", file=sys.stderr)
        return 130
    return status if isinstance(status, int) else 0


def convert(values: dict[str, Any], settings: type[Settings]) -> Settings:
    try:
        return msgspec.convert(values, settings)
    except msgspec.ValidationError as error:
        problem, found, field = str(error).partition(" - at `$.")
        place = f"{flag_of(field.rstrip('`'))}: " if found else ""
        raise StepError(place + problem) from None


def _unwrap(kind: inspect.Type) -> tuple[inspect.Type, str, dict[str, Any]]:
    """A field's type without `Annotated` and `| None`, its description and its extras."""
    if isinstance(kind, inspect.Metadata):
        inner, description, extra = _unwrap(kind.type)
        description = (kind.extra_json_schema or {}).get("description", description)
        return inner, description, extra | (kind.extra or {})
    if isinstance(kind, inspect.UnionType):
        return _unwrap(next(t for t in kind.types if not isinstance(t, inspect.NoneType)))
    return kind, "", {}
