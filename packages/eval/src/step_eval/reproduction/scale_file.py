"""The tables and keys that a scale's file may have."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from step_datagen import ParseSettings, StepError
from step_datagen.console import convert, suggest

VERSION = 1
SCALES = Path(__file__).with_name("scales")
SAMPLE_TEXT = SCALES / "smoke.txt"

Objective = Literal["step", "simple-step", "dep-parse"]
Recipe = Literal["paper", "fast"]

Table = dict[str, Any]
# `reproduce` sets these itself, or they stand in another table.
_ELSEWHERE = {
    "[parse]": {"contains", "max_documents"},
    "[generate]": {"objective", "tokenizer", *ParseSettings.__struct_fields__} - {"max_sentences"},
    "[[run]]": {"data"},
}


class Corpus(Struct, frozen=True):
    inputs: tuple[str, ...] = (str(SAMPLE_TEXT),)
    denoise_inputs: tuple[str, ...] = ()
    """Without any, denoising takes the parsed sentences."""
    contains: str | None = None
    max_documents: Annotated[int, Meta(ge=1)] | None = None


class RunChoice(Struct, frozen=True):
    tasks: Annotated[tuple[str, ...], Meta(min_length=1)]
    models: tuple[str, ...] = ()
    """Without any, all of the scale's."""


class Curve(Struct, frozen=True):
    shots: Annotated[tuple[Annotated[int, Meta(ge=1)], ...], Meta(min_length=2)]


class ModelTable(Struct, frozen=True):
    start: str = "plain"
    objective: Objective | None = None
    denoise: bool | None = None
    max_mb: Annotated[float, Meta(gt=0)] | None = None
    generate: Table = {}
    pretrain: Table = {}


class ScaleFile(Struct, frozen=True):
    model: str
    objectives: Annotated[tuple[Objective, ...], Meta(min_length=1)] | None = None
    models: dict[str, Table] = {}
    analysed: str = "step"
    denoise: bool = True
    version: int = VERSION
    corpus: Table = {}
    parse: Table = {}
    generate: Table = {}
    pretrain: Table = {}
    held_out: Table = {}
    run: list[Table] = []
    heads: dict[Literal["find", "mask", "synthetic", "tasks"], Table] = {}


def read_table(table: Table, place: str, *structs: type[Struct]) -> tuple[Any, ...]:
    """One struct for each of `structs`, of the keys that are its fields."""
    values = {key.replace("-", "_"): value for key, value in table.items()}
    if len(values) < len(table):
        raise StepError(f"{place} has a key twice, once with - and once with _. Remove one.")
    fields = {name for struct in structs for name in struct.__struct_fields__}
    fields -= _ELSEWHERE.get(place, set())
    if unknown := [key for key in table if key.replace("-", "_") not in fields]:
        known = sorted(name.replace("_", "-") for name in fields)
        raise StepError(f"{place} has no key {unknown[0]!r}. {suggest(unknown[0], known)}")
    try:
        return tuple(convert(values, struct) for struct in structs)
    except StepError as error:
        raise StepError(f"{place}, {str(error).removeprefix('--')}") from None
