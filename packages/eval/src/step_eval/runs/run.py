"""One run: a model is fine-tuned on one draw of a task and tested in the epochs that count."""

import logging
import math
import platform
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import distributions
from pathlib import Path

import torch
from msgspec.structs import asdict, replace

import step_trainer
from step_datagen import StepError
from step_datagen.console import Precision, convert
from step_datagen.storage import Damaged, read_json, write_json
from step_eval.metrics import LENIENT, Scores, score
from step_eval.metrics.own import metric_name
from step_eval.runs.model_identity import training_costs
from step_eval.runs.records import (
    MODEL_FOLDER,
    RECORD_FILE,
    Epoch,
    ModelIdentity,
    Record,
    describe_overlap,
    read_record,
)
from step_eval.runs.rescoring import describe_test_set, epoch_of, rescored
from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import GridOptions, Protocol
from step_eval.tasks.splits import Draw, Example, Splits, draw_fold, draw_from
from step_trainer import (
    EVALUATIONS,
    FinetunePlan,
    Model,
    Prediction,
    RunSettings,
    choose_precision,
)

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    task: Task
    splits: Splits
    model: ModelIdentity
    protocol: Protocol
    draw: int
    fold: int | None
    seed: int
    folder: Path
    options: GridOptions
    headline: str
    lower_is_better: bool

    @cached_property
    def positions(self) -> Draw:
        if self.fold is not None:
            return draw_fold(self.splits, self.protocol, self.draw, self.fold)
        return draw_from(self.splits, self.protocol, self.seed)

    @property
    def prefix_length(self) -> int:
        """As in the paper, only STEP models get a prefix."""
        return self.protocol.prefix_length * (self.model.kind == "step")

    def __str__(self) -> str:
        return f"{self.task.name}, {self.model.name}, {self.folder.name}"

    def is_finished(self) -> bool:
        """Whether the folder holds all that the options ask to keep."""
        if not (self.folder / RECORD_FILE).exists():
            return False
        if self.options.keep_models and not (self.folder / MODEL_FOLDER).exists():
            return False
        return not (self.task.secret and self._keeps_predictions) or all(
            epoch.predictions is not None for epoch in read_record(self.folder).epochs
        )

    def execute(self, start: Model, device: torch.device) -> None:
        """Do the run, or the rest of it. The record is written last."""
        try:
            tuned, seconds = self._finetune(start, device)
            dev_scores, epochs = self._results(tuned)
        except Damaged as error:  # A run keeps one checkpoint, so there is none to go back to.
            _log.warning("Starting %s over: %s", self, error.cause)
            shutil.rmtree(self._unfinished, ignore_errors=True)
            tuned, seconds = self._finetune(start, device)
            dev_scores, epochs = self._results(tuned)
        # The metric may have changed since an earlier command tested the first epochs.
        record = self._record(tuned, dev_scores, epochs, seconds)
        record = rescored(record, self.task.metric, self.splits)
        if self.options.keep_models:
            self._keep(tuned, record)
        write_json(self.folder / RECORD_FILE, record)
        shutil.rmtree(self._unfinished)

    @property
    def _unfinished(self) -> Path:
        """Holds the trainer's checkpoints and the finished epochs, so a stop loses neither."""
        return self.folder / "unfinished"

    @property
    def _keeps_predictions(self) -> bool:
        return self.options.keep_slog_predictions or not self.task.secret

    @property
    def _dev_epochs(self) -> list[int]:
        """The epochs that are scored on dev. The best of them is tested."""
        epochs = self.protocol.epochs
        every = math.ceil(epochs / EVALUATIONS) if self.protocol.recipe == "fast" else 1
        return [*range(every, epochs, every), epochs] if self.positions.dev else []

    @property
    def _test_epochs(self) -> list[int]:
        """The epochs that are tested, if there is no dev set to choose one."""
        epochs, scored = self.protocol.epochs, self.protocol.scored_epochs
        return [] if self.positions.dev else [*range(epochs - scored + 1, epochs + 1)]

    def _results(self, tuned: Model) -> tuple[list[float], list[Epoch]]:
        """The dev scores, and the test results that count."""
        folder = self._unfinished
        if self._dev_epochs:
            dev_scores = [read_json(folder / f"dev-{n}.json", float) for n in self._dev_epochs]
            return dev_scores, [self._test(tuned.card.epoch or self.protocol.epochs, tuned)]
        epochs = [read_json(folder / f"test-{n}.json", Epoch) for n in self._test_epochs]
        if any(len(epoch.correct) != len(self.positions.test) for epoch in epochs):
            raise Damaged("an earlier release tested it on each copy of a source")
        return [], epochs

    def _finetune(self, start: Model, device: torch.device) -> tuple[Model, float | None]:
        """The tuned model, and the seconds that its steps took."""
        train, _, _ = self.splits.examples(self.positions)
        pairs = [(example.source, example.target) for example in train]
        if self.task.fingerprint:  # StylePTB has stray double spaces, which T5 never saw.
            pairs = [(" ".join(a.split()), " ".join(b.split())) for a, b in pairs]
        settings = asdict(self.protocol) | {"seed": self.seed}
        if self.model.kind != "step":
            del settings["prefix_length"], settings["prefix_learning_rate"]
        options = self.options
        run = RunSettings(
            device=str(device), precision=options.precision, preset=options.preset, keep=1
        )
        out = self._unfinished / "training" if self._needs_checkpoints(device) else None
        step_seconds = []

        def note_seconds(figures: dict[str, float], step: int) -> None:
            step_seconds.append(figures.get("finetune/seconds", 0.0))

        tuned = step_trainer.finetune(
            start,
            pairs,
            convert(settings, FinetunePlan),
            out=out,
            run=run,
            after_epoch=self._after_epoch,
            track=note_seconds,
        )
        if out is None:
            return tuned, sum(step_seconds)
        # The log also has the steps that were taken before a stop.
        return tuned, max((seconds for _, seconds in training_costs(out).values()), default=None)

    def _needs_checkpoints(self, device: torch.device) -> bool:
        """On a GPU, a run that ends before its first checkpoint is due is repeated after a stop.

        For t5-base, its last checkpoint and its model would be 3.6 GB that nothing reads.
        """
        steps_per_epoch = math.ceil(len(self.positions.train) / self.protocol.batch_size)
        is_short = self.protocol.epochs * steps_per_epoch < RunSettings().save_every
        return not (device.type == "cuda" and is_short)

    def _after_epoch(self, number: int, model: Model) -> float | None:
        """Store the epoch's scores, if it has any. The trainer keeps the highest that it gets."""
        if number in self._test_epochs:
            write_json(self._unfinished / f"test-{number}.json", self._test(number, model))
        if number not in self._dev_epochs:
            return None
        value = self._score(model, self.splits.dev, self.positions.dev)[0].values[self.headline]
        write_json(self._unfinished / f"dev-{number}.json", value)
        # The learning rate decays under the fast recipe, so a tie goes to the later epoch.
        tie_break = 1e-9 * number if self.protocol.recipe == "fast" else 0
        return (-value if self.lower_is_better else value) + tie_break

    def _test(self, number: int, model: Model) -> Epoch:
        rows, positions = self.splits.test_pool, self.positions.test
        scores, predictions = self._score(model, rows, positions, by_example=True)
        cases = [rows[position].case for position in positions]
        outputs = [p.output for p in predictions] if self._keeps_predictions else None
        probabilities = [float(f"{p.probability:.6g}") for p in predictions]
        return epoch_of(number, scores, cases, outputs, probabilities)

    def _score(
        self, model: Model, rows: Sequence[Example], positions: list[int], by_example: bool = False
    ) -> tuple[Scores, list[Prediction]]:
        sources = [rows[position].source for position in positions]
        found = model.predict_n_best(sources, max_tokens=self.protocol.max_tokens)
        predictions, outputs = [best for (best,) in found], [best.output for (best,) in found]
        references = self.splits.references(rows, positions)
        scores = score(self.task.metric, references, outputs, by_example=by_example)
        if self.headline not in scores.values:
            raise StepError(f"the metric must always return {self.headline}, which it has first")
        return scores, predictions

    def _record(
        self, tuned: Model, dev_scores: list[float], epochs: list[Epoch], seconds: float | None
    ) -> Record:
        task, splits = self.task, self.splits
        _, test, _ = splits.examples(self.positions)
        references = splits.references(splits.test_pool, self.positions.test)
        signatures = {}
        if isinstance(task.metric, str):  # They follow from the references alone.
            signatures = score(task.metric, references, [""] * len(test)).signatures
        return Record(
            task=task.name,
            title=task.title,
            metric=metric_name(task.metric),
            model=self.model,
            draw=self.draw,
            fold=self.fold,
            seed=self.seed,
            protocol=self.protocol,
            full_protocol=task.protocol_for(self.model.kind),
            data_fingerprint=splits.fingerprint,
            data_altered=task.fingerprint not in (None, splits.fingerprint),
            **describe_test_set(splits, self.positions, task.secret),
            cases=[example.case for example in test] if test[0].case else None,
            dev_accuracies=dev_scores,
            epochs=epochs,
            signatures=signatures,
            environment=_environment(tuned, self.options.precision),
            headline=self.headline,
            lower_is_better=self.lower_is_better,
            own=task.own,
            curve=task.curve,
            seconds=seconds,
        )

    def _keep(self, tuned: Model, record: Record) -> None:
        on = f"on {len(record.positions.test):,} test examples of {self.task.title}"
        on += f" ({overlap})" if (overlap := describe_overlap([record])) else ""
        scores = record.epochs[-1].scores.items()
        strict = {f"{name} {on}": v for name, v in scores if not name.startswith(LENIENT)}
        *earlier, last = tuned.card.stages
        last = replace(last, scores=last.scores | strict)
        tuned.card = replace(tuned.card, stages=(*earlier, last))
        tuned.save(self._unfinished / MODEL_FOLDER)
        shutil.rmtree(self.folder / MODEL_FOLDER, ignore_errors=True)
        (self._unfinished / MODEL_FOLDER).rename(self.folder / MODEL_FOLDER)


def _environment(model: Model, precision: Precision) -> dict[str, str]:
    # This package is installed under one of the first two names.
    libraries = ("step-eval", "step-toolkit", "torch", "transformers", "sacrebleu")
    on_gpu = model.device.type == "cuda"
    return {
        "python": platform.python_version(),
        **{name: found.version for name in libraries for found in distributions(name=name)},
        "device": torch.cuda.get_device_name(model.device) if on_gpu else model.device.type,
        "precision": choose_precision(precision, model.device),
    }
