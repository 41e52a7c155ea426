"""The runs that one model gets on each task."""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

import step_trainer
from step_datagen import StepError
from step_eval.runs.folders import (
    claim_model_folder,
    earlier_protocols,
    earlier_settings,
    model_folder,
    require_same_model,
)
from step_eval.runs.loaded_tasks import LoadedTask
from step_eval.runs.model_identity import identify
from step_eval.runs.records import ModelIdentity, read_record
from step_eval.runs.run import Run
from step_eval.runs.search import SEARCH, trial_protocol, with_best_trial
from step_eval.tasks.protocol import MAX_DRAWS, GridOptions, Protocol
from step_eval.tasks.recipes import with_recipe
from step_trainer.analysis import EncodedExample

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ModelRuns:
    """One model's runs on one task."""

    loaded: LoadedTask
    model: ModelIdentity
    protocol: Protocol
    out: Path
    options: GridOptions

    @property
    def folder(self) -> Path:
        return model_folder(self.out, self.loaded.task, self.model)

    @cached_property
    def runs(self) -> list[Run]:
        folds: Sequence[int | None] = range(self.protocol.folds) if self.protocol.folds else [None]
        return [self._run(draw, fold) for draw in range(self.protocol.draws) for fold in folds]

    def claim_folder(self) -> None:
        task, splits, _, _ = self.loaded
        precision = self.options.precision
        claim_model_folder(self.folder, task, splits, self.model, self.protocol, precision)

    def _run(self, draw: int, fold: int | None) -> Run:
        task, splits, _, gold_scores = self.loaded
        protocol = self.protocol
        if task is SEARCH:
            name = f"trial-{draw:02}"
            seed = protocol.seed_of(MAX_DRAWS)  # All trials share one seed, which no draw uses.
            protocol = trial_protocol(protocol, draw)
        elif fold is None:
            name = f"draw-{draw:02}"
            seed = protocol.seed_of(draw)
        else:
            name = f"draw-{draw:02}-fold-{fold:02}"
            seed = protocol.seed_of_fold(draw, fold)
        return Run(
            task=task,
            splits=splits,
            model=self.model,
            protocol=protocol,
            draw=draw,
            fold=fold,
            seed=seed,
            folder=self.folder / name,
            options=self.options,
            headline=gold_scores.headline,
            lower_is_better=gold_scores.lower_is_better,
        )


def plan_model(
    label: str, source: str, tasks: Sequence[LoadedTask], out: Path, options: GridOptions
) -> list[ModelRuns]:
    """A model's runs on each task, whose texts it must be able to take. Nothing is written."""
    model = step_trainer.load(source, device="cpu")
    identity = identify(label, source, model)
    planned = []
    for loaded in tasks:
        if options.search and loaded.task.name == "slog":
            changes = replace(loaded.changes, draws=options.trials, scored_epochs=None)
            loaded = loaded._replace(task=SEARCH, changes=changes)
        folder = model_folder(out, loaded.task, identity)
        loaded, protocol = _with_protocol(loaded, model, folder)
        require_same_model(folder, identity, protocol, options.precision)
        planned.append(ModelRuns(loaded, identity, protocol, out, options))
    if not all(loaded.task.trains for loaded in tasks):
        _warn_if_not_tuned(label, model)
    _require_texts_fit(model, (run for group in planned for run in group.runs))
    return planned


def plan_after_search(search: ModelRuns, tasks: Sequence[LoadedTask]) -> ModelRuns:
    """The model's runs on SLOG, with the settings that its search has found."""
    slog = next(loaded for loaded in tasks if loaded.task.name == "slog")
    protocol = slog.changes.applied_to(slog.task.protocol_for(search.model.kind))
    found = with_best_trial(protocol, [read_record(trial.folder) for trial in search.runs])
    return dataclasses.replace(search, loaded=slog, protocol=found)


def _with_protocol(
    loaded: LoadedTask, model: step_trainer.Model, folder: Path
) -> tuple[LoadedTask, Protocol]:
    """The task with its defaults for this model, and the protocol that the flags make of them."""
    task, splits, changes, _ = loaded
    if not task.trains:
        return loaded, changes.applied_to(task.protocol)
    # A command that is repeated under a later release keeps the defaults that it first had.
    if task.is_users and (earlier := earlier_protocols(folder)):
        protocol = changes.applied_to(earlier.default)
        if replace(protocol, draws=earlier.chosen.draws) == earlier.chosen:
            task = dataclasses.replace(task, protocol=earlier.default)
            return loaded._replace(task=task), protocol
    task, protocol = with_recipe(task, model.card, changes, splits, earlier_settings(folder))
    return loaded._replace(task=task), protocol


def _warn_if_not_tuned(label: str, model: step_trainer.Model) -> None:
    if model.card.kind != "plain" and not model.card.finetuned:
        _log.warning("Warning: %s is only pre-trained. Give --train to fine-tune it first.", label)


def _require_texts_fit(model: step_trainer.Model, runs: Iterable[Run]) -> None:
    """Refuse, with its file and line, an example of these runs that is too long for the model."""
    backbone = model.backbone()
    checked = set()
    for run in runs:
        if not run.task.trains and model.card.by_sentence:
            continue  # It answers a text of any length.
        prefix = model.prefix_length or run.prefix_length
        splits = zip(("training", "test", "dev"), run.splits.examples(run.positions), strict=True)
        for split, examples in splits:
            for number, example in enumerate(examples, 1):
                target = example.target if split == "training" else ""
                if (example.source, target, prefix) in checked:
                    continue
                checked.add((example.source, target, prefix))
                place = example.place or f"{run.task.title}, {split} example {number}"
                source_ids = model.encode(example.source, f"{place}: the source")
                needed = len(model.encode(target, f"{place}: the target")) if target else 1
                positions, _ = EncodedExample((), source_ids).lengths(prefix)
                if backbone.longest_target(positions) < needed:
                    raise StepError(
                        f"{place}: {run.model.name} has too few positions for this source of "
                        f"{len(source_ids):,} tokens and its output. Split it up, or leave it out."
                    )
