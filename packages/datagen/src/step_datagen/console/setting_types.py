"""The types of settings that several commands have, with their bounds and their help."""

from typing import Annotated, Any, Literal

from msgspec import Meta


def flag(description: str, metavar: str | None = None, **bounds: Any) -> Meta:
    """The annotation that gives a setting's flag its help, and the setting its bounds."""
    return Meta(description=description, extra={"metavar": metavar} if metavar else {}, **bounds)


Count = Annotated[int, Meta(ge=1)]
NonNegative = Annotated[float, Meta(ge=0, le=1e6)]
Device = Annotated[str, flag("cpu, cuda or cuda:N; auto takes a GPU if any", "NAME")]
Precision = Literal["auto", "fp32", "bf16"]
Preset = Literal["auto", "cpu", "11gb", "16gb", "24gb", "40gb", "80gb"]
