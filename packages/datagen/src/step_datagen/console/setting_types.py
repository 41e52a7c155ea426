"""The types of settings that several commands have, with their bounds and their help."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta


def flag(description: str, metavar: str | None = None, **bounds: Any) -> Meta:
    """The annotation that gives a setting's flag its help, and the setting its bounds."""
    return Meta(description=description, extra={"metavar": metavar} if metavar else {}, **bounds)


def all_optional(settings: type[msgspec.Struct]) -> Any:
    """A struct with the same fields and flags, in which None stands for "not given"."""
    fields = [(field.name, field.type | None, None) for field in msgspec.structs.fields(settings)]
    return msgspec.defstruct(f"Optional{settings.__name__}", fields, frozen=True, kw_only=True)


Count = Annotated[int, Meta(ge=1)]
