"""A run's fine-tuning, with its tests in the epochs that count."""

import logging
import math
import shutil
from collections.abc import Sequence
from typing import NamedTuple

import torch
from msgspec.structs import asdict

import step_trainer
from step_datagen import Pair
from step_datagen.console import convert
from step_datagen.storage import Damaged, read_json, write_json
from step_eval.runs.answering import dev_outputs, dev_score, tested_epoch
from step_eval.runs.records import Epoch
from step_eval.runs.run import Run
from step_trainer import FinetunePlan, Model, RunSettings
from step_trainer.analysis import TrainingHistory

_BENCHMARK_EVALUATIONS = 10
"""Under the fast recipe, a benchmark's dev set is scored about so often."""
_EXACT_MATCH_METRICS = ("text", "exact-match", "chunking")
"""Their headline is the score that the trainer takes by itself."""

_log = logging.getLogger(__name__)


class Outcome(NamedTuple):
    """A model, with the test results that count."""

    model: Model
    epochs: list[Epoch]
    dev_scores: dict[int, float]
    """By the number of the epoch."""
    seconds: float | None


def tune_and_test(run: Run, start: Model, device: torch.device) -> Outcome:
    """Fine-tune a copy of `start`, or go on with that."""
    try:
        return _Tuning(run, start, device).outcome()
    except Damaged as error:  # A run keeps one checkpoint, so there is none to go back to.
        _log.warning("Starting %s over: %s", run, error.cause)
        shutil.rmtree(run.unfinished, ignore_errors=True)
        return _Tuning(run, start, device).outcome()


class _Tuning:
    """Each epoch's scores go to the run's unfinished folder, from which the outcome is read."""

    def __init__(self, run: Run, start: Model, device: torch.device) -> None:
        self._run = run
        self._start = start
        self._device = device
        self._step_seconds: list[float] = []
        name = "training-with-dev" if self._trainer_scores_dev else "training"
        self._out = run.unfinished / name if self._needs_checkpoints() else None

    def outcome(self) -> Outcome:
        run = self._run
        if self._trainer_scores_dev and (run.unfinished / "training").exists():
            raise Damaged("an earlier release chose its epoch in another way")
        tuned = self._finetune()
        if run.positions.dev:
            epoch = tested_epoch(run, tuned, tuned.card.epoch or run.protocol.epochs)
            return Outcome(tuned, [epoch], self._stored_dev_scores(), self._seconds())
        epochs = [read_json(run.unfinished / f"test-{n}.json", Epoch) for n in self._test_epochs]
        if any(len(epoch.correct) != len(run.positions.test) for epoch in epochs):
            raise Damaged("an earlier release tested it on each copy of a source")
        return Outcome(tuned, epochs, {}, self._seconds())

    @property
    def _trainer_scores_dev(self) -> bool:
        """On a user's task, the epoch is the one that `step-train finetune --dev` keeps."""
        return self._run.task.is_users and bool(self._run.positions.dev)

    @property
    def _dev_epochs(self) -> list[int]:
        """The epochs that a benchmark's protocol scores on dev. The best of them is tested."""
        protocol = self._run.protocol
        every = 1
        if protocol.recipe == "fast":
            every = math.ceil(protocol.epochs / _BENCHMARK_EVALUATIONS)
        return [*range(every, protocol.epochs, every), protocol.epochs]

    @property
    def _test_epochs(self) -> range:
        """The epochs that are tested, if there is no dev set to choose one."""
        protocol = self._run.protocol
        return range(protocol.epochs - protocol.scored_epochs + 1, protocol.epochs + 1)

    def _needs_checkpoints(self) -> bool:
        """On a GPU, a run that ends before its first checkpoint is due is repeated after a stop.

        For t5-base, its last checkpoint and its model would be 3.6 GB that nothing reads.
        """
        protocol = self._run.protocol
        steps_per_epoch = math.ceil(len(self._run.positions.train) / protocol.batch_size)
        is_short = protocol.epochs * steps_per_epoch < RunSettings().save_every
        return not (self._device.type == "cuda" and is_short)

    def _finetune(self) -> Model:
        run = self._run
        options = self._run.options
        settings = asdict(run.protocol) | {"seed": run.seed}
        if run.model.kind != "step":
            del settings["prefix_length"], settings["prefix_learning_rate"]
        run_settings = RunSettings(
            device=str(self._device), precision=options.precision, preset=options.preset, keep=1
        )
        dev = dev_metric = after_epoch = None
        if self._trainer_scores_dev:
            dev = self._dev_pairs()
            if run.task.metric not in _EXACT_MATCH_METRICS:
                dev_metric = self._rising_dev_score
        else:
            after_epoch = self._score_on_dev if run.positions.dev else self._test_if_due
        return step_trainer.finetune(
            self._start,
            self._training_pairs(),
            convert(settings, FinetunePlan),
            dev=dev,
            dev_metric=dev_metric,
            out=self._out,
            run=run_settings,
            after_epoch=after_epoch,
            track=self._note_figures,
        )

    def _training_pairs(self) -> list[tuple[str, str]]:
        train, _, _ = self._run.splits.examples(self._run.positions)
        if self._run.task.fingerprint:  # StylePTB has stray double spaces, which T5 never saw.
            return [(" ".join(e.source.split()), " ".join(e.target.split())) for e in train]
        return [(example.source, example.target) for example in train]

    def _dev_pairs(self) -> list[Pair]:
        splits, positions = self._run.splits, self._run.positions
        _, _, dev = splits.examples(positions)
        references = splits.references(splits.dev, positions.dev)
        return [
            Pair(example.source, tuple(targets), example.place)
            for example, targets in zip(dev, references, strict=True)
        ]

    def _test_if_due(self, number: int, model: Model) -> None:
        if number in self._test_epochs:
            epoch = tested_epoch(self._run, model, number)
            write_json(self._run.unfinished / f"test-{number}.json", epoch)

    def _score_on_dev(self, number: int, model: Model) -> float | None:
        """The trainer keeps the epoch for which this is highest."""
        run = self._run
        if number not in self._dev_epochs:
            return None
        value = self._rising_dev_score(dev_outputs(run, model))
        # The learning rate decays under the fast recipe, so a tie goes to the later epoch.
        tie_break = 1e-9 * number if run.protocol.recipe == "fast" else 0
        self._store_dev_score(number, value)
        return value + tie_break

    def _rising_dev_score(self, outputs: Sequence[str]) -> float:
        """The headline score, signed so that higher is better."""
        value = dev_score(self._run, outputs)
        return -value if self._run.lower_is_better else value

    def _note_figures(self, figures: dict[str, float], step: int) -> None:
        if "finetune/seconds" in figures:
            self._step_seconds.append(figures["finetune/seconds"])
        elif self._trainer_scores_dev:
            dev = {name.rpartition("/")[2]: value for name, value in figures.items()}
            value = dev["score"] if "score" in dev else dev["exact_match"]
            self._store_dev_score(int(dev["epoch"]), value)

    def _store_dev_score(self, number: int, rising_score: float) -> None:
        value = -rising_score if self._run.lower_is_better else rising_score
        write_json(self._run.unfinished / f"dev-{number}.json", value)

    def _stored_dev_scores(self) -> dict[int, float]:
        paths = self._run.unfinished.glob("dev-*.json")
        scores = {int(path.stem.removeprefix("dev-")): read_json(path, float) for path in paths}
        return dict(sorted(scores.items()))

    def _seconds(self) -> float | None:
        if self._out is None:
            return sum(self._step_seconds)
        # The log also has the steps that were taken before a stop.
        costs = TrainingHistory(self._out).costs().values()
        return max((cost.seconds for cost in costs), default=None)
