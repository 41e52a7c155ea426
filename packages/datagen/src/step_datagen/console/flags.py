"""Command-line flags made from a settings struct, and the check of their bounds."""

import argparse
import logging
import os
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from typing import Any, TypeVar

import msgspec
from msgspec import inspect

from step_datagen.console.help_page import with_default
from step_datagen.console.parser_parts import FlagGroup
from step_datagen.errors import StepError

Settings = TypeVar("Settings", bound=msgspec.Struct)

logger = logging.getLogger(__name__)


def add_flags(
    parser: FlagGroup,
    settings: type[msgspec.Struct],
    without: Collection[str] = (),
    shown_defaults: Mapping[str, object] | None = None,
) -> None:
    """Give `parser` one flag for each field but those named in `without`.

    The help is the field's `Meta(description=...)`. `Meta(extra={...})` goes to `add_argument`.
    A tuple or list is a flag that can be repeated. `shown_defaults` says, by field, what holds
    for a flag that is not given, where the struct leaves that to a recipe or a task.
    """
    struct = inspect.type_info(settings)
    assert isinstance(struct, inspect.StructType)
    defaults = msgspec.structs.asdict(settings()) | dict(shown_defaults or {})
    for field in struct.fields:
        if field.name not in without:
            parser.add_argument(flag_of(field.name), **_options_of(field, defaults[field.name]))


def _options_of(field: inspect.Field, default: object) -> dict[str, Any]:
    """The arguments of `add_argument`. A flag that is not given stays out of the namespace."""
    kind, description, extra = _unwrap(field.type)
    if default is not False:
        description = with_default(description, default)
    options: dict[str, Any] = {"default": argparse.SUPPRESS, "help": description.replace("%", "%%")}
    if isinstance(kind, inspect.VarTupleType | inspect.ListType):
        options["action"] = "append"
        kind, _, _ = _unwrap(kind.item_type)
    if isinstance(kind, inspect.BoolType):
        options["action"] = "store_true" if default is False else argparse.BooleanOptionalAction
    elif isinstance(kind, inspect.LiteralType):
        options["choices"] = kind.values
    elif isinstance(kind, inspect.IntType):
        options.update(type=int, metavar="N")
    elif isinstance(kind, inspect.FloatType):
        options.update(type=float, metavar="X")
    return options | extra


def from_flags(settings: type[Settings], flags: argparse.Namespace) -> Settings:
    """The settings that the flags of `add_flags` give, checked against their bounds."""
    given = {name: getattr(flags, name) for name in settings.__struct_fields__ if name in flags}
    return convert(given, settings)


def validate(settings: Settings) -> Settings:
    """Check the bounds of `settings`, which a struct's constructor does not, and return them."""
    values = msgspec.structs.asdict(settings)
    paths = {name: os.fspath(v) for name, v in values.items() if isinstance(v, os.PathLike)}
    return convert(values | paths, type(settings))


def flag_of(field: str) -> str:
    return "--" + field.replace("_", "-")


def warn_of_no_effect(
    settings: Settings, usual: Settings, names: Iterable[str], where: str
) -> None:
    """Warn of each of these settings that differs from the usual one."""
    for name in names:
        if getattr(settings, name) != getattr(usual, name):
            logger.warning("Warning: %s has no effect %s.", flag_of(name), where)


def add_rule_flag(parser: argparse.ArgumentParser, meaning: str) -> None:
    """Give `parser` the flag `--rule`, which can be repeated."""
    parser.add_argument(
        "--rule",
        action="append",
        default=[],
        metavar="REL=OP",
        help=f"{meaning}, such as obj=rev; repeat it for more",
    )


def suggest(name: str, known: Collection[str]) -> str:
    """A sentence that offers the nearest of the `known` names, or else lists them all."""
    nearest = get_close_matches(name.lower(), known, n=1)
    return f"Did you mean {nearest[0]!r}?" if nearest else f"Choose from {', '.join(known)}."


def convert(values: dict[str, Any], settings: type[Settings]) -> Settings:
    """The struct with these values. An error names the flag whose value is wrong."""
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
