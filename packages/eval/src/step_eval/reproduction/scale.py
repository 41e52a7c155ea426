"""A scale: a TOML file whose tables are commands, and whose keys are their flags."""

import os
import re
import tomllib
from collections.abc import Mapping, Sequence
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
from step_eval.reproduction.planned_models import PlannedModel, Pretraining
from step_eval.reproduction.planned_runs import PlannedRuns, require_agreement
from step_eval.tasks.protocol import GridOptions, ProtocolChanges
from step_trainer import PairFormat, PretrainSettings, RunSettings

VERSION = 1
SCALES = Path(__file__).with_name("scales")
SAMPLE_TEXT = SCALES / "smoke.txt"

Objective = Literal["step", "simple-step", "dep-parse"]
Recipe = Literal["paper", "fast"]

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
    """Without any, all of the scale's."""


class _Model(Struct, frozen=True):
    start: str = "plain"
    objective: Objective | None = None
    denoise: bool | None = None
    max_mb: Annotated[float, Meta(gt=0)] | None = None
    generate: _Table = {}
    pretrain: _Table = {}


class _File(Struct, frozen=True):
    model: str
    objectives: Annotated[tuple[Objective, ...], Meta(min_length=1)] | None = None
    models: dict[str, _Table] = {}
    analysed: str = "step"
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
    models: Mapping[str, PlannedModel]
    analysed: str
    corpus: Corpus
    parse: tuple[ParseSettings, Workers]
    generate: tuple[GenerateSettings, Workers]
    held_out: HeldOutSettings
    runs: Sequence[PlannedRuns]
    find: FindSettings | None
    mask: MaskSettings | None
    synthetic: SyntheticSettings | None
    tasks: RealTaskSettings | None

    @property
    def pretrainings(self) -> list[Pretraining]:
        return [model.pretraining for model in self.models.values() if model.pretraining]

    @property
    def denoise(self) -> bool:
        return any(pretraining.denoise for pretraining in self.pretrainings)


def scale_text(scale: str | os.PathLike[str]) -> str:
    if scale in _NAMES:
        return read_text(SCALES / f"{scale}.toml")
    if not os.path.isfile(scale):
        raise StepError(f"--scale {scale} is neither a file nor one of {', '.join(_NAMES)}.")
    return read_text(scale)


def read_scale(
    scale: str | os.PathLike[str],
    corpus: Paths = (),
    data: str | os.PathLike[str] | None = None,
    recipe: Recipe | None = None,
) -> Scale:
    """Read and check a scale. `corpus` replaces that whole table, its filters included."""
    text, inputs = scale_text(scale), [os.fspath(name) for name in one_or_many(corpus)]
    folder = None if data is None else os.fspath(data)
    try:
        return _scale_of(tomllib.loads(text), inputs, folder, recipe)
    except (tomllib.TOMLDecodeError, StepError) as error:
        raise StepError(f"scale {scale}: {error}") from None


def _scale_of(
    tables: _Table, corpus: Sequence[str], data: str | None, recipe: Recipe | None
) -> Scale:
    if isinstance(version := tables.get("version"), int) and version > VERSION:
        raise StepError(f"it has version {version}, and this release reads up to {VERSION}.")
    (file,) = _divide(tables, "the top level", _File)
    (named_corpus,) = _divide(file.corpus, "[corpus]", Corpus)
    chosen = Corpus(tuple(corpus)) if corpus else _located(named_corpus, data)
    parse, parse_workers = _divide(file.parse, "[parse]", ParseSettings, Workers)
    parse = replace(parse, contains=chosen.contains, max_documents=chosen.max_documents)
    generate, workers = _divide(file.generate, "[generate]", GenerateSettings, Workers)
    _divide(file.pretrain, "[pretrain]", PretrainSettings, RunSettings)
    models = _plan_models(file, recipe)
    runs = []
    for table in file.run:
        if isinstance(table.get("device"), str):
            table["device"] = [table["device"]]
        grid, changes, options, pair_format = _divide(
            table, "[[run]]", _Choice, ProtocolChanges, GridOptions, PairFormat
        )
        if unknown := set(grid.models) - set(models):
            raise StepError(
                f"[[run]] has the model {min(unknown)!r}. It takes plain, and those of "
                f"`objectives` and [models]: {', '.join(list(models)[1:])}."
            )
        names, options = grid.models or tuple(models), replace(options, data=data)
        runs.append(PlannedRuns(grid.tasks, names, changes, options, pair_format))
    require_agreement(runs)
    _require_order(file, models, runs)

    def analysis(name: str, settings: type[Struct]) -> Any:
        if name not in file.heads:
            return None
        (asked,) = _divide(file.heads[name], f"[heads.{name}]", settings)
        if name == "tasks" or asked.min_words or asked.max_words:
            return asked
        lengths = models[file.analysed].data or generate
        return replace(asked, min_words=lengths.min_words, max_words=lengths.max_words)

    return Scale(
        model=file.model,
        models=models,
        analysed=file.analysed,
        corpus=chosen,
        parse=(parse, parse_workers),
        generate=(generate, workers),
        held_out=_divide(file.held_out, "[held-out]", HeldOutSettings)[0],
        runs=runs,
        find=analysis("find", FindSettings),
        mask=analysis("mask", MaskSettings),
        synthetic=analysis("synthetic", SyntheticSettings),
        tasks=analysis("tasks", RealTaskSettings),
    )


def _plan_models(file: _File, recipe: Recipe | None) -> dict[str, PlannedModel]:
    objectives = file.objectives or (() if file.models else ("step",))
    tables = {objective: {"objective": objective} for objective in objectives} | file.models
    models = {"plain": PlannedModel("plain", file.model)}
    for name, table in tables.items():
        place = f"[models.{name}]"
        if name in ("plain", "denoise") or not re.fullmatch(r"\w[\w.-]*", name):
            raise StepError(
                f"{place}: a name has letters, digits, - and ., and is not plain or denoise."
            )
        (asked,) = _divide(table, place, _Model)
        if asked.start in tables and asked.start not in (*models, name):
            raise StepError(f"{place} starts from {asked.start}, which must stand before it.")
        model = PlannedModel(name, models.get(asked.start, asked.start), max_mb=asked.max_mb)
        if asked.max_mb and (asked.objective or not model.data or model.data.objective != "step"):
            raise StepError(
                f"{place}: max-mb takes no objective, and a STEP model of this scale as `start`."
            )
        if asked.objective:
            model = model._replace(pretraining=_plan_pretraining(file, asked, name, recipe))
        elif asked.generate or asked.pretrain or asked.denoise:
            raise StepError(f"{place} has settings of pre-training, but no objective.")
        models[name] = model
    return models


def _plan_pretraining(file: _File, asked: _Model, name: str, recipe: Recipe | None) -> Pretraining:
    """The model's own keys win over those of the scale's [generate] and [pretrain]."""

    def settings(command: str, *structs: type[Struct]) -> tuple[Any, ...]:
        table = _with_dashes(getattr(file, command)) | _with_dashes(getattr(asked, command))
        if recipe and command == "pretrain":
            table["recipe"] = recipe
        try:
            return _divide(table, f"[{command}]", *structs)
        except StepError as error:
            raise StepError(f"[models.{name}], {error}") from None

    data = replace(settings("generate", GenerateSettings, Workers)[0], objective=asked.objective)
    if asked.objective == "dep-parse":  # It has one target for a sentence, and no operations.
        data = replace(data, per_sentence=None, operation=(), operations_file=None)
    training, run = settings("pretrain", PretrainSettings, RunSettings)
    return Pretraining(
        data, training, run, file.denoise if asked.denoise is None else asked.denoise
    )


def _with_dashes(table: _Table) -> _Table:
    return {key.replace("_", "-"): value for key, value in table.items()}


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


def _require_order(
    file: _File, models: Mapping[str, PlannedModel], runs: Sequence[PlannedRuns]
) -> None:
    """Refuse now what would otherwise fail only after all the training."""
    analysed = models.get(file.analysed)
    may_be_step = analysed and (not analysed.data or analysed.data.objective == "step")
    if file.heads and not ("find" in file.heads and may_be_step):
        raise StepError(
            "the head analyses need [heads.find], and a STEP model: step among `objectives`, or "
            "another named by `analysed`."
        )
    if "tasks" in file.heads and not any(run.keeps(file.analysed) for run in runs):
        raise StepError(
            f"[heads.tasks] needs a [[run]] of the {file.analysed} model with keep-models = true."
        )
