"""One run: a model is fine-tuned on one draw of a task and tested in the epochs that count."""

import logging
import platform
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import distributions
from pathlib import Path

import torch
from msgspec.structs import asdict

import step_trainer
from step_datagen import StepError
from step_datagen.console.flags import convert
from step_datagen.console.setting_types import Precision
from step_datagen.storage.stored_json import Damaged, read_json, write_json
from step_eval.metrics import LENIENT, Scores, score
from step_eval.metrics.own import metric_name
from step_eval.metrics.slog_cases import accuracies_by_case
from step_eval.runs.model_identity import identify
from step_eval.runs.records import (
    MODEL_FOLDER,
    RECORD_FILE,
    Epoch,
    ModelIdentity,
    Record,
    read_record,
)
from step_eval.tasks.catalog import Task
from step_eval.tasks.protocol import GridOptions, Protocol
from step_eval.tasks.splits import Example, Splits, count_duplicates, draw_from
from step_trainer import FinetuneSettings, Model, RunSettings
from step_trainer.analysis import choose_precision, read_training_cost, with_scores

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    task: Task
    splits: Splits
    model: ModelIdentity
    protocol: Protocol
    draw: int
    seed: int
    folder: Path
    options: GridOptions
    trial: Scores
    """What the metric gives for a few gold answers, which tells its headline and direction."""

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

    def execute(self, device: str) -> None:
        """Do the run, or the rest of it. The record is written last."""
        if identify(self.model.name, self.model.source) != self.model:
            raise StepError(
                f"{self.model.source} has changed since this command started. "
                "Evaluate a copy of a checkpoint, not a folder that is still being trained."
            )
        protocol, options = self.protocol, self.options
        positions = draw_from(self.splits, protocol, self.seed)
        train = [self.splits.train[position] for position in positions.train]
        test = [self.splits.test_pool[position] for position in positions.test]
        dev = [self.splits.dev[position] for position in positions.dev]
        counted = range(protocol.epochs - protocol.scored_epochs + 1, protocol.epochs + 1)
        # Holds the trainer's checkpoints and the finished epochs, so a stopped run loses neither.
        unfinished = self.folder / "unfinished"

        headline, sign = self.trial.headline, -1 if self.trial.lower_is_better else 1

        def after_epoch(number: int, model: Model) -> float | None:
            if dev:
                value = self._test(number, model, dev).scores[headline]
                write_json(unfinished / f"dev-{number}.json", value)
                return sign * value
            if number in counted:
                write_json(unfinished / f"test-{number}.json", self._test(number, model, test))
            return None

        settings = asdict(protocol) | {"seed": self.seed}
        if self.model.kind != "step":  # As in the paper, the others get no prefix.
            del settings["prefix_length"], settings["prefix_learning_rate"]
        tune = partial(
            step_trainer.finetune,
            self.model.source,
            [(example.source, example.target) for example in train],
            convert(settings, FinetuneSettings),
            out=unfinished / "training",
            run=RunSettings(
                device=device, precision=options.precision, preset=options.preset, keep=1
            ),
            after_epoch=after_epoch,
        )
        try:
            tuned = tune()
        except Damaged as error:  # A run keeps one checkpoint, so there is none to go back to.
            _log.warning("Starting %s over: %s", self, str(error).split(". ")[0])
            shutil.rmtree(unfinished, ignore_errors=True)
            tuned = tune()
        dev_epochs = range(1, protocol.epochs + 1) if dev else ()
        dev_accuracies = [read_json(unfinished / f"dev-{n}.json", float) for n in dev_epochs]
        if dev:
            best = max(dev_accuracies, key=lambda value: sign * value)
            epochs = [self._test(dev_accuracies.index(best) + 1, tuned, test)]
        else:
            epochs = [read_json(unfinished / f"test-{number}.json", Epoch) for number in counted]
        if options.keep_models:
            strict = {n: v for n, v in epochs[-1].scores.items() if not n.startswith(LENIENT)}
            on = f"on {len(test):,} test examples of {self.task.title}"
            tuned.card = with_scores(tuned.card, {f"{n} {on}": v for n, v in strict.items()})
            tuned.save(unfinished / MODEL_FOLDER)
            shutil.rmtree(self.folder / MODEL_FOLDER, ignore_errors=True)
            (unfinished / MODEL_FOLDER).rename(self.folder / MODEL_FOLDER)

        task, data_fingerprint = self.task, self.splits.fingerprint
        record = Record(
            task=task.name,
            title=task.title,
            metric=metric_name(task.metric),
            model=self.model,
            draw=self.draw,
            seed=self.seed,
            protocol=protocol,
            full_protocol=task.protocol_for(self.model.kind),
            data_fingerprint=data_fingerprint,
            data_altered=task.fingerprint not in (None, data_fingerprint),
            positions=positions,
            duplicates=count_duplicates(train, test),
            sources=None if task.secret else [example.source for example in test],
            golds=None if task.secret else [example.target for example in test],
            lengths=[len(example.source.split()) for example in test],
            dev_accuracies=dev_accuracies,
            epochs=epochs,
            signatures=self.trial.signatures,
            environment=_environment(tuned, options.precision),
            headline=headline,
            lower_is_better=self.trial.lower_is_better,
            own=task.own,
            curve=task.curve,
            seconds=(read_training_cost(unfinished / "training") or (0, None))[1],
        )
        write_json(self.folder / RECORD_FILE, record)
        shutil.rmtree(unfinished)

    @property
    def _keeps_predictions(self) -> bool:
        return self.options.keep_slog_predictions or not self.task.secret

    def _test(self, number: int, model: Model, examples: Sequence[Example]) -> Epoch:
        sources, golds, cases = zip(*examples, strict=True)
        predictions = model.predict(sources, max_tokens=self.protocol.max_tokens)
        scores = score(self.task.metric, golds, predictions)
        values = scores.values
        if self.trial.headline not in values:
            raise StepError(
                f"the metric must always return {self.trial.headline}, which it has first"
            )
        if any(cases):
            values |= accuracies_by_case("accuracy", cases, scores.correct)
            values |= accuracies_by_case(LENIENT + "accuracy", cases, scores.lenient_correct)
        correct = "".join("01"[right] for right in scores.correct)
        return Epoch(number, values, correct, predictions if self._keeps_predictions else None)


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
