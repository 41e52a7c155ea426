"""The one training loop, for pre-training and fine-tuning alike."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np
import torch
from msgspec.structs import asdict, replace
from torch import Tensor

from step_datagen import StepError
from step_datagen.console.progress import Interval
from step_datagen.storage.resuming import require_same
from step_trainer.backbones.hardware import (
    choose_device,
    choose_precision,
    has_bf16,
    reporting_out_of_memory,
)
from step_trainer.data.fast_recipe import FastSchedule
from step_trainer.data.sources import BatchSource
from step_trainer.loop.checkpoints import ResumeState, TrainingFolder
from step_trainer.loop.gradient import Gradient, PreparedBatch
from step_trainer.loop.logs import Track, TrainingLog
from step_trainer.loop.optimizers import (
    optimizer_state,
    restore_optimizer,
    set_learning_rate,
    state_bytes,
)
from step_trainer.loop.processes import Processes, deferred_stop, process_group
from step_trainer.model.card import Stage
from step_trainer.model.loading import load
from step_trainer.model.model import Model
from step_trainer.settings import FinetuneSettings, OptimizerSettings, PretrainSettings, RunSettings

_BEST = "best/weights"
# Between these waits the host runs ahead of a GPU, which so is never idle.
_STEPS_BETWEEN_WAITS = {"cpu": 1, "cuda": 10}

log = logging.getLogger(__name__)


class Objective(NamedTuple):
    """One thing to learn: its batches and its own optimizer."""

    name: str
    source: BatchSource
    optimizer: torch.optim.Optimizer
    schedule: FastSchedule | None = None


class _Unlogged(NamedTuple):
    """An optimizer step whose loss is still on the device."""

    step: int
    objective: str
    batch: PreparedBatch
    status: Tensor
    seconds: float
    waited: float


class Training:
    """A run, new or resumed. Of several processes, only the first reviews and writes."""

    def __init__(
        self,
        model: Model,
        objectives: Sequence[Objective],
        steps: int,
        settings: PretrainSettings | FinetuneSettings,
        run: RunSettings,
        folder: TrainingFolder | None,
        processes: Processes,
        track: Track | None = None,
    ) -> None:
        self.model, self._objectives, self._steps = model, objectives, steps
        self._settings, self._run, self.processes = settings, run, processes
        self._is_main, self._can_resume = processes.rank == 0, folder is not None
        self.folder = folder if self._is_main else None
        self._earlier_stages = model.card.stages
        self.state, tensors = folder.restore(model) if folder else (ResumeState(), {})
        if self.state.step > steps:
            raise StepError(
                f"this run has taken {self.state.step} steps already, and is now asked for "
                f"{steps}. Ask for more to go on, or choose another --out."
            )
        for objective in objectives:
            restore_optimizer(objective.optimizer, model, _under(objective.name, tensors))
        self.best_weights = _under(_BEST, tensors)
        self._choose_precision_and_preset(folder)
        self.gradient = Gradient(
            model,
            self.state.precision,
            settings.dropout,
            run,
            processes,
            self.state.halvings,
            sum(state_bytes(objective.optimizer) for objective in objectives),
        )
        path = self.folder.path if self.folder else None
        reviewed = self.state.step - self.state.unreviewed
        self.log = TrainingLog(
            path,
            self.state.step,
            steps,
            run.tensorboard,
            reviewed,
            track if self._is_main else None,
        )

    def train(self, review: Callable[[int], None], is_due: Callable[[int], bool]) -> None:
        """Take the remaining steps, and `review` the model after those, from 0, that are due.

        A stop does not wait for a review, which is then done when the run is resumed.
        """
        self._before_first_step()
        done = self.state.step
        if self._is_main and (self.state.unreviewed or done == 0) and is_due(done):
            review(done)
        self.state.unreviewed = False
        since_save, pending = Interval(60 * self._run.save_minutes), list[_Unlogged]()
        log_every, start = _STEPS_BETWEEN_WAITS[self.model.device.type], time.perf_counter()
        with deferred_stop(self._can_resume) as request, ThreadPoolExecutor(1) as ahead:
            for step, batches, waited in self._prefetch(ahead):
                for number, objective in enumerate(self._objectives):
                    batch = batches[number]
                    self.gradient.compute(batch, self._step_seed(step, number), request.number > 0)
                    self._update(objective, step)
                    status, end = self.gradient.status(), time.perf_counter()
                    pending.append(
                        _Unlogged(step, objective.name, batch, status, end - start, waited)
                    )
                    start, waited = end, 0.0
                self.state.step = step
                by_step = step % self._run.save_every == 0 or step == self._steps
                stops_alone = request.number > 0 and self.processes.size == 1
                if step % log_every and not (by_step or is_due(step) or stops_alone):
                    continue
                stopping = self._log_steps(pending)
                if is_due(step) and self._is_main:
                    reviewed = not stopping and request.run_unless_made(partial(review, step))
                    self.state.unreviewed = not reviewed
                # Several processes stop only on a request that all of them have heard.
                if is_due(step) or self.processes.size == 1:
                    stopping |= self.processes.any(request.number > 0, self.model.device)
                if stopping or by_step or since_save.due():
                    self._save()
                    since_save = Interval(60 * self._run.save_minutes)
                if stopping:
                    self.processes.wait()
                    log.info("stopped after step %d; the same command goes on from there", step)
                    raise request.exception()
                start, pending = time.perf_counter(), []

    def _log_steps(self, pending: Sequence[_Unlogged]) -> bool:
        """Wait for the device and log these steps. Says whether any process is to stop."""
        start = time.perf_counter()
        losses, stopping = self.gradient.outcomes([taken.status for taken in pending])
        lag = (time.perf_counter() - start) / len(pending)
        for (step, name, batch, _, seconds, waited), loss in zip(pending, losses, strict=True):
            if not math.isfinite(loss):
                self._diverged(f"the {name} loss is {loss} at step {step}")
            self.log.optimizer_step(step, name, batch, loss, seconds + lag, waited)
        self.log.end_step(self.state.step)
        return stopping

    def record_stage(self, command: str, data: str, scores: dict[str, float]) -> None:
        """Note the finished run in the model's card."""
        settings = {k: v for k, v in asdict(self._settings).items() if v is not None}
        if self.model.card.adapters:
            settings["lora_rank"] = self.model.card.adapters.rank
        card, stage = self.model.card, Stage(command, data, self._steps, settings, scores)
        self.model.card = replace(card, stages=(*self._earlier_stages, stage))

    def _update(self, objective: Objective, step: int) -> None:
        if self._settings.max_grad_norm:
            self.gradient.clip(self._settings.max_grad_norm)
        restart = objective.schedule.encoder_only_steps if objective.schedule else 0
        set_learning_rate(objective.optimizer, self._settings, step, self._steps, restart)
        # Half an update cannot be taken back, so this is no case for a smaller micro-batch.
        with reporting_out_of_memory("updating the weights"):
            objective.optimizer.step()

    def _prefetch(
        self, ahead: ThreadPoolExecutor
    ) -> Iterator[tuple[int, list[PreparedBatch], float]]:
        """Each step's batches, made during the step before, and the seconds waited for them."""

        size = self.model.backbone().token_embeddings.num_embeddings

        def prepare(step: int) -> list[PreparedBatch]:
            return [
                self.gradient.prepare(
                    o.source.batch(step), o.schedule and o.schedule.sampled_tokens(step, size)
                )
                for o in self._objectives
            ]

        coming = None
        for step in range(self.state.step + 1, self._steps + 1):
            start = time.perf_counter()
            batches = coming.result() if coming else prepare(step)
            waited = time.perf_counter() - start
            coming = ahead.submit(prepare, step + 1) if step < self._steps else None
            yield step, batches, waited

    def _choose_precision_and_preset(self, folder: TrainingFolder | None) -> None:
        state, run, device = self.state, self._run, self.model.device
        if state.step and run.precision != "auto" and folder:
            require_same({"precision": state.precision}, {"precision": run.precision}, folder.path)
        if state.precision != "fp32" and not (state.precision and has_bf16(device)):
            state.precision = choose_precision(run.precision, device)
        if state.preset != run.preset:
            state.preset, state.halvings = run.preset, 0

    def _before_first_step(self) -> None:
        done, device = self.state.step, self.model.device
        if done == self._steps:
            log.info("all %d steps were taken already", done)
            return
        log.info(
            "training steps %d to %d on %s in %s, with %.3g GB for each micro-batch",
            *(done + 1, self._steps, device, self.state.precision),
            self.gradient.budget.activation_bytes / 1e9,
        )
        # A CPU that runs out of memory is killed, not told, so a trial there only costs time.
        if device.type == "cuda" or self._run.preset.endswith("gb"):
            for objective in self._objectives:
                self.gradient.try_longest(objective.source.longest, objective.source.batch_size)

    def _step_seed(self, step: int, objective: int) -> int:
        sequence = np.random.SeedSequence(
            [self._settings.seed, step, objective, self.processes.rank]
        )
        return int(sequence.generate_state(1, np.uint64)[0])

    def _save(self) -> None:
        # A finite loss can have a gradient that is not, and that shows only in the weights.
        if not torch.stack([p.detach().sum() for p in self.model.parameters()]).isfinite().all():
            self._diverged(f"the weights are not finite after step {self.state.step}")
        if self.folder:
            self.state.halvings = self.gradient.halvings
            groups = {o.name: optimizer_state(o.optimizer, self.model) for o in self._objectives}
            tensors = {
                f"{group}/{name}": tensor
                for group, named in (groups | {_BEST: self.best_weights}).items()
                for name, tensor in named.items()
            }
            log.info("saved %s", self.folder.save(self.model, self.state, tensors, self._run.keep))

    def _diverged(self, problem: str) -> NoReturn:
        kept = self.folder.newest() if self.folder else None
        last = f" The last good checkpoint is {kept}; start a new run from it." if kept else ""
        raise StepError(f"{problem}.{last} Try a lower --learning-rate, or --precision fp32.")


@contextmanager
def open_run(
    model: Model,
    objectives: Sequence[Objective],
    steps: int,
    settings: PretrainSettings | FinetuneSettings,
    run: RunSettings,
    out: str | os.PathLike[str] | None,
    resume_settings: dict[str, Any],
    track: Track | None = None,
) -> Iterator[Training]:
    """Open a run in `out`, which is resumed if it was started with the same `resume_settings`.

    On a normal exit, `model` as it is then goes to the top of the folder.
    """
    if run.compile and not model.backbone().takes_guides:
        log.warning("Warning: --compile has no effect, except on T5 without LoRA.")
    folder = None if out is None else TrainingFolder(out)
    if settings.depends_on_length:
        resume_settings = resume_settings | {"steps": steps}
    with ExitStack() as stack:
        processes = stack.enter_context(process_group(model.device))
        if folder and processes.rank == 0:
            stack.enter_context(folder.open(resume_settings, _added_defaults(settings)))
        gpus = [model.device] if model.device.type == "cuda" else []
        stack.enter_context(torch.random.fork_rng(gpus))
        stack.enter_context(torch.enable_grad())
        stack.callback(model.zero_grad)
        with reporting_out_of_memory("setting up the gradients and the optimizer"):
            training = Training(model, objectives, steps, settings, run, folder, processes, track)
        stack.enter_context(closing(training.log))
        yield training
        if training.folder:
            training.folder.publish(model)
        processes.wait()
        if folder and not model.card.adapters:
            model.home = os.path.abspath(folder.path)
        training.gradient.release()


def copy_for_training(model: Model | str | os.PathLike[str], run: RunSettings) -> Model:
    """A copy of the model that training may change, on the run's device."""
    if isinstance(model, Model):
        with reporting_out_of_memory("copying the model"):
            copy = model.copy().to(
                model.device if run.device == "auto" else choose_device(run.device)
            )
    else:
        copy = load(model, run.device)
    copy.preset = run.preset
    return copy


def _added_defaults(settings: PretrainSettings | FinetuneSettings) -> dict[str, Any]:
    """The values, in a run that does not store them, of settings newer than the format."""
    own = {"recipe": "paper"} if isinstance(settings, PretrainSettings) else {"plain_prefix": False}
    return asdict(OptimizerSettings()) | own


def _under(group: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The tensors named `GROUP/NAME`, by their `NAME`."""
    start = f"{group}/"
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}
