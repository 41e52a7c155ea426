"""A scale: a TOML file whose tables are commands, and whose keys are their flags."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from step_datagen import GenerateSettings, ParseSettings, StepError, WorkerSettings
from step_datagen.storage import Paths, one_or_many, read_text
from step_eval.heads.settings import FindSettings, MaskSettings, RealTaskSettings, SyntheticSettings
from step_eval.held_out.result import HeldOutSettings
from step_eval.reproduction.planned_models import PlannedModel, Pretraining, plan_models
from step_eval.reproduction.planned_runs import PlannedRuns, require_agreement
from step_eval.reproduction.scale_file import (
    SCALES,
    VERSION,
    Corpus,
    Curve,
    Recipe,
    RunChoice,
    ScaleFile,
    Table,
    read_table,
)
from step_eval.tasks.protocol import GridOptions, ProtocolChanges
from step_trainer import PairFormat, PretrainSettings, RunSettings

_NAMES = ("smoke", "laptop", "base", "paper")


@dataclass(frozen=True)
class Scale:
    model: str
    models: Mapping[str, PlannedModel]
    analysed: str
    corpus: Corpus
    parse: tuple[ParseSettings, WorkerSettings]
    generate: tuple[GenerateSettings, WorkerSettings]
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
    tables: Table, corpus: Sequence[str], data: str | None, recipe: Recipe | None
) -> Scale:
    if isinstance(version := tables.get("version"), int) and version > VERSION:
        raise StepError(f"it has version {version}, and this release reads up to {VERSION}.")
    tables.pop("cost", None)  # Version 1 first had this table, which nothing reads.
    (file,) = read_table(tables, "the top level", ScaleFile)
    (named_corpus,) = read_table(file.corpus, "[corpus]", Corpus)
    chosen = Corpus(tuple(corpus)) if corpus else _located(named_corpus, data)
    parse, parse_workers = read_table(file.parse, "[parse]", ParseSettings, WorkerSettings)
    parse = replace(parse, contains=chosen.contains, max_documents=chosen.max_documents)
    generate, workers = read_table(file.generate, "[generate]", GenerateSettings, WorkerSettings)
    read_table(file.pretrain, "[pretrain]", PretrainSettings, RunSettings)
    models = plan_models(file, recipe)
    runs = [_plan_runs(table, models, data) for table in file.run]
    require_agreement(runs)
    _require_order(file, models, runs)

    def analysis(name: str, settings: type[Struct]) -> Any:
        if name not in file.heads:
            return None
        (asked,) = read_table(file.heads[name], f"[heads.{name}]", settings)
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
        held_out=read_table(file.held_out, "[held-out]", HeldOutSettings)[0],
        runs=runs,
        find=analysis("find", FindSettings),
        mask=analysis("mask", MaskSettings),
        synthetic=analysis("synthetic", SyntheticSettings),
        tasks=analysis("tasks", RealTaskSettings),
    )


def _plan_runs(table: Table, models: Mapping[str, PlannedModel], data: str | None) -> PlannedRuns:
    if isinstance(table.get("device"), str):
        table["device"] = [table["device"]]
    shots = ()
    if isinstance(table.get("shots"), list):
        shots = read_table({"shots": table.pop("shots")}, "[[run]]", Curve)[0].shots
    grid, changes, options, pair_format = read_table(
        table, "[[run]]", RunChoice, ProtocolChanges, GridOptions, PairFormat
    )
    if unknown := set(grid.models) - set(models):
        raise StepError(
            f"[[run]] has the model {min(unknown)!r}. It takes plain, and those of "
            f"`objectives` and [models]: {', '.join(list(models)[1:])}."
        )
    changes = replace(changes, recipe=changes.recipe or "paper")  # On files too.
    names, options = grid.models or tuple(models), replace(options, data=data)
    return PlannedRuns(grid.tasks, names, changes, options, pair_format, shots)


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
    file: ScaleFile, models: Mapping[str, PlannedModel], runs: Sequence[PlannedRuns]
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
