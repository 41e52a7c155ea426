"""A scale: a TOML file whose tables are commands, and whose keys are their flags."""

import os
import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import replace

from step_datagen import GenerateSettings, ParseSettings, StepError
from step_datagen.console.flags import convert, suggest
from step_datagen.storage.paths import Paths, one_or_many
from step_datagen.storage.text_files import read_text
from step_eval.heads.settings import FindSettings, MaskSettings, RealTaskSettings, SyntheticSettings
from step_eval.held_out.result import HeldOutSettings
from step_eval.reproduction.planned_runs import PlannedRuns, require_agreement
from step_eval.tasks.protocol import GridOptions, ProtocolChanges
from step_trainer import PairFormat, PretrainSettings, RunSettings

VERSION = 1
SCALES = Path(__file__).with_name("scales")
SAMPLE_TEXT = SCALES / "smoke.txt"

Objective = Literal["step", "simple-step", "dep-parse"]

_NAMES = ("smoke", "laptop", "paper")
_Table = dict[str, Any]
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


class Workers(Struct, frozen=True):
    workers: Annotated[int, Meta(ge=1)] | None = None
    ray_address: str | None = None
    gpus_per_worker: Annotated[float, Meta(ge=0, le=1)] = 0.0


class _Choice(Struct, frozen=True):
    tasks: Annotated[tuple[str, ...], Meta(min_length=1)]
    models: tuple[str, ...] = ()
    """Without any, the plain model and all that are pre-trained."""


class _File(Struct, frozen=True):
    model: str
    objectives: Annotated[tuple[Objective, ...], Meta(min_length=1)] = ("step",)
    denoise: bool = True
    version: int = VERSION
    corpus: _Table = {}
    parse: _Table = {}
    generate: _Table = {}
    pretrain: _Table = {}
    held_out: _Table = {}
    run: list[_Table] = []
    heads: dict[Literal["find", "mask", "synthetic", "tasks"], _Table] = {}
    cost: _Table = {}
    """Ignored. Scales of version 1 may have it."""


@dataclass(frozen=True)
class Scale:
    model: str
    objectives: tuple[Objective, ...]
    denoise: bool
    corpus: Corpus
    parse: tuple[ParseSettings, Workers]
    generate: tuple[GenerateSettings, Workers]
    pretrain: tuple[PretrainSettings, RunSettings]
    held_out: HeldOutSettings
    runs: Sequence[PlannedRuns]
    find: FindSettings | None
    mask: MaskSettings | None
    synthetic: SyntheticSettings | None
    tasks: RealTaskSettings | None


def scale_text(scale: str | os.PathLike[str]) -> str:
    if scale in _NAMES:
        return read_text(SCALES / f"{scale}.toml")
    if not os.path.isfile(scale):
        raise StepError(f"--scale {scale} is neither a file nor one of {', '.join(_NAMES)}.")
    return read_text(scale)


def read_scale(
    scale: str | os.PathLike[str], corpus: Paths = (), data: str | os.PathLike[str] | None = None
) -> Scale:
    """Read and check a scale. `corpus` replaces that whole table, its filters included."""
    text, inputs = scale_text(scale), [os.fspath(name) for name in one_or_many(corpus)]
    try:
        return _scale_of(tomllib.loads(text), inputs, None if data is None else os.fspath(data))
    except (tomllib.TOMLDecodeError, StepError) as error:
        raise StepError(f"scale {scale}: {error}") from None


def _scale_of(tables: _Table, corpus: Sequence[str], data: str | None) -> Scale:
    if isinstance(version := tables.get("version"), int) and version > VERSION:
        raise StepError(f"it has version {version}, and this release reads up to {VERSION}.")
    (file,) = _divide(tables, "the top level", _File)
    (named_corpus,) = _divide(file.corpus, "[corpus]", Corpus)
    chosen = Corpus(tuple(corpus)) if corpus else _located(named_corpus, data)
    parse, parse_workers = _divide(file.parse, "[parse]", ParseSettings, Workers)
    parse = replace(parse, contains=chosen.contains, max_documents=chosen.max_documents)
    generate, workers = _divide(file.generate, "[generate]", GenerateSettings, Workers)
    objectives = tuple(dict.fromkeys(file.objectives))
    runs = []
    for table in file.run:
        if isinstance(table.get("device"), str):
            table["device"] = [table["device"]]
        grid, changes, options, pair_format = _divide(
            table, "[[run]]", _Choice, ProtocolChanges, GridOptions, PairFormat
        )
        if unknown := set(grid.models) - {"plain", *objectives}:
            raise StepError(
                f"[[run]] has the model {min(unknown)!r}. It takes plain, and those of "
                f"`objectives`: {', '.join(objectives)}."
            )
        models = grid.models or ("plain", *objectives)
        runs.append(
            PlannedRuns(grid.tasks, models, changes, replace(options, data=data), pair_format)
        )
    require_agreement(runs)
    _require_order(file, runs)

    def analysis(name: str, settings: type[Struct]) -> Any:
        if name not in file.heads:
            return None
        (asked,) = _divide(file.heads[name], f"[heads.{name}]", settings)
        if name == "tasks" or asked.min_words or asked.max_words:
            return asked
        return replace(asked, min_words=generate.min_words, max_words=generate.max_words)

    return Scale(
        model=file.model,
        objectives=objectives,
        denoise=file.denoise,
        corpus=chosen,
        parse=(parse, parse_workers),
        generate=(replace(generate, tokenizer=file.model), workers),
        pretrain=_divide(file.pretrain, "[pretrain]", PretrainSettings, RunSettings),
        held_out=_divide(file.held_out, "[held-out]", HeldOutSettings)[0],
        runs=runs,
        find=analysis("find", FindSettings),
        mask=analysis("mask", MaskSettings),
        synthetic=analysis("synthetic", SyntheticSettings),
        tasks=analysis("tasks", RealTaskSettings),
    )


def _divide(table: _Table, place: str, *structs: type[Struct]) -> tuple[Any, ...]:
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


def _located(corpus: Corpus, data: str | None) -> Corpus:
    def locate(inputs: Sequence[str]) -> tuple[str, ...]:
        if data is None and (local := [name for name in inputs if "{data}" in name]):
            raise StepError(
                f"its corpus is {' and '.join(local)}. Name that folder with --data, or other "
                "text with --corpus."
            )
        return tuple(name.replace("{data}", data or "") for name in inputs)

    return replace(
        corpus, inputs=locate(corpus.inputs), denoise_inputs=locate(corpus.denoise_inputs)
    )


def _require_order(file: _File, runs: Sequence[PlannedRuns]) -> None:
    """Refuse now what would otherwise fail only after all the training."""
    if file.heads and not ("find" in file.heads and "step" in file.objectives):
        raise StepError("the head analyses need [heads.find], and step among `objectives`.")
    if "tasks" in file.heads and not any(run.keeps_step_models for run in runs):
        raise StepError("[heads.tasks] needs a [[run]] of the step model with keep-models = true.")
