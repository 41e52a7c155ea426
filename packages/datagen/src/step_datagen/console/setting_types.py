"""The types of settings that several commands have, with their bounds and their help."""

from typing import Annotated, Any, Literal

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
NonNegative = Annotated[float, Meta(ge=0, le=1e6)]
Epochs = Annotated[Count, flag("passes over the training pairs")]
LearningRate = Annotated[NonNegative, flag("the model's learning rate")]
PrefixLearningRate = Annotated[NonNegative, flag("the learning rate of the tuned prefix")]
Device = Annotated[str, flag("cpu, cuda or cuda:N; auto takes a GPU if any", "NAME")]
Precision = Literal["auto", "fp32", "bf16"]
TrainingPrecision = Literal["auto", "fp32", "bf16", "fp16"]
Preset = Literal["auto", "cpu", "11gb", "16gb", "24gb", "40gb", "80gb"]
