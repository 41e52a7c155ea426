"""The one training loop, for pre-training and fine-tuning alike. `Training.train` shows a step."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import asdict, replace

from step_datagen import StepError
from step_datagen.console import Interval, StopRequest, deferred_stop
from step_datagen.storage import Settings
from step_trainer import hardware
from step_trainer.accumulation import Gradient, PreparedBatch
from step_trainer.checkpoints import TrainingFolder
from step_trainer.data.curriculum import Curriculum
from step_trainer.data.sources import BatchSource
from step_trainer.formats.model_card import Stage
from step_trainer.formats.resume_state import ResumeState
from step_trainer.logs import Diverged, TrainingLog, open_tensorboard
from step_trainer.model import Model
from step_trainer.optimizers import set_learning_rate, state_bytes
from step_trainer.run_log import Track
from step_trainer.settings import FinetunePlan, PretrainSettings, RunSettings
from step_trainer.t5.packed import PackedT5

# Between these waits the host runs ahead of a GPU, which so is never idle.
_STEPS_BETWEEN_WAITS = {"cpu": 1, "cuda": 10}

log = logging.getLogger(__name__)


class Objective(NamedTuple):
    """One thing to learn: its batches and its own optimizer."""

    name: str
    source: BatchSource
    optimizer: torch.optim.Optimizer
    curriculum: Curriculum | None = None


class Job(NamedTuple):
    """What a run is to do."""

    objectives: Sequence[Objective]
    steps: int
    settings: PretrainSettings | FinetunePlan
    evaluate: Callable[["Training"], None]
    """Takes held-out scores: at the start, after every `evaluate_every` steps, and at the end."""
    evaluate_every: int
    patience: float = math.inf
    """So many epochs after the best one, the run ends early."""


class Training:
    """A run, new or resumed. Of several processes, only the first evaluates and writes."""

    def __init__(
        self,
        model: Model,
        job: Job,
        run: RunSettings,
        folder: TrainingFolder | None,
        processes: hardware.Processes,
        track: Track | None,
    ) -> None:
        self.model, self.processes = model, processes
        self._job, self._run, self._folder = job, run, folder
        self._is_main, self._earlier_stages = processes.rank == 0, model.card.stages
        self._optimizers = {objective.name: objective.optimizer for objective in job.objectives}
        self.state, self.best_weights = (
            folder.restore(model, self._optimizers, job.steps, run)
            if folder
            else (ResumeState(), {})
        )
        self._adapt_to_device()
        precision, dropout = self.state.precision, job.settings.dropout
        reserved = sum(map(state_bytes, self._optimizers.values()))
        self.gradient = Gradient(
            model, precision, dropout, run, processes, self.state.halvings, reserved
        )
        self.log = TrainingLog(job.steps, processes, track if self._is_main else None)
        if folder and self._is_main:
            board = open_tensorboard(folder.path, self.state.step) if run.tensorboard else None
            self.log.open_files(folder.path, self.state.step, self.state.unevaluated, board)
        self._since_save = Interval(60 * run.save_minutes)

    def train(self) -> None:
        """Take the remaining steps."""
        self._before_first_step()
        if self._has_ended():
            return
        if self.state.finished:
            # The finished model gives way to the next checkpoint, so its step needs one again.
            self.model.card = replace(self.model.card, epoch=self.epoch)
            self._save()
        with deferred_stop(self._folder is not None) as stop, ThreadPoolExecutor(1) as ahead:
            for step, batches in self._prefetch(ahead):
                for number, objective in enumerate(self._job.objectives):
                    self.gradient.compute(batches[number], self._dropout_seed(step, number))
                    self._update(objective, step)
                    self.log.add(step, objective.name, batches[number], self.gradient.loss)
                self.state.step = step
                if not self._should_log(step, stop):
                    continue
                self.log.flush(step)
                self.gradient.share_halvings()
                if self._should_evaluate(step):
                    self._evaluate(stop)
                stopping, ending = self.processes.max(stop.number), self._should_end_early(step)
                if stopping or ending or self._should_save(step) or self._since_save.due():
                    self._save()
                if stopping:
                    self.processes.wait()
                    log.info("stopped after step %d; the same command goes on from there", step)
                    raise stop.exception()
                if ending:
                    log.info("stopped early after step %d: the dev score has stopped rising", step)
                    return

    @property
    def epoch(self) -> int:
        """The whole passes over the main objective's data so far."""
        return self.state.step // self._job.objectives[0].source.steps_per_epoch

    def finish(self, command: str, data: str, scores: dict[str, float]) -> None:
        """Note the run in the model's card, and put the model at the top of the folder."""
        settings = {k: v for k, v in asdict(self._job.settings).items() if v is not None}
        if self.model.card.adapters:
            settings["lora_rank"] = self.model.card.adapters.rank
        stage = Stage(command, data, self.state.step, settings, scores)
        self.model.card = replace(self.model.card, stages=(*self._earlier_stages, stage))
        if self._folder and self._is_main:
            self._folder.publish(self.model)
            wants_none = command == "finetune" and self._run.keep is None
            if wants_none and self._folder.can_replace_checkpoints():
                extendable = not self._job.settings.depends_on_length
                self._folder.drop_checkpoints(self.model, self.state, extendable)
        self.processes.wait()
        if self._folder:
            self.model.note_saved_in(self._folder.path)

    def _adapt_to_device(self) -> None:
        """Keep the precision if the device has it, and the halvings under the same preset."""
        state, run, device = self.state, self._run, self.model.device
        if state.precision != "fp32" and not (state.precision and hardware.has_bf16(device)):
            state.precision = hardware.choose_precision(run.precision, device)
        if state.preset != run.preset:
            state.preset, state.halvings = run.preset, 0

    def _has_ended(self) -> bool:
        """Whether a resumed run has no step left to take."""
        if self.state.finished and self._job.settings.depends_on_length:
            return True
        return self.state.step == self._job.steps or self._should_end_early(self.state.step)

    def _should_log(self, step: int, stop: StopRequest) -> bool:
        """Logging waits for the device. Several processes hear of a stop only then."""
        is_due = step % _STEPS_BETWEEN_WAITS[self.model.device.type] == 0
        stops_alone = stop.number > 0 and self.processes.size == 1
        return is_due or stops_alone or self._should_evaluate(step) or self._should_save(step)

    def _should_evaluate(self, step: int) -> bool:
        return step % self._job.evaluate_every == 0 or step == self._job.steps

    def _should_save(self, step: int) -> bool:
        return step % self._run.save_every == 0 or step == self._job.steps

    def _should_end_early(self, step: int) -> bool:
        stalled = self.epoch - (self.state.best_epoch or math.inf) >= self._job.patience
        return self._should_evaluate(step) and bool(self.processes.max(self._is_main and stalled))

    def _update(self, objective: Objective, step: int) -> None:
        settings = self._job.settings
        if settings.max_grad_norm:
            self.gradient.clip(settings.max_grad_norm)
        restart = objective.curriculum.encoder_only_steps if objective.curriculum else 0
        set_learning_rate(objective.optimizer, settings, step, self._job.steps, restart)
        # Half an update cannot be taken back, so this is no case for a smaller micro-batch.
        with hardware.reporting_out_of_memory("updating the weights"):
            objective.optimizer.step()

    def _evaluate(self, stop: StopRequest) -> None:
        """A stop does not wait for the scores, which are then taken when the run is resumed."""
        self.state.unevaluated = True
        if not self.processes.max(stop.number) and self._is_main:
            self.state.unevaluated = not stop.run_unless_made(lambda: self._job.evaluate(self))

    def _save(self) -> None:
        # A finite loss can have a gradient that is not, and that shows only in the weights.
        if not torch.stack([p.detach().sum() for p in self.model.parameters()]).isfinite().all():
            raise Diverged(f"the weights are not finite after step {self.state.step}")
        if self._folder and self._is_main:
            self.state.halvings = self.gradient.halvings
            keep = self._run.keep
            self._folder.save(self.model, self._optimizers, self.state, self.best_weights, keep)
        self._since_save = Interval(60 * self._run.save_minutes)

    def _before_first_step(self) -> None:
        done, steps, device = self.state.step, self._job.steps, self.model.device
        if done == steps:
            log.info("all %d steps were taken already", done)
        else:
            log.info(
                f"training steps {done + 1} to {steps} on {device} in {self.state.precision}, with "
                f"{self.gradient.budget.activation_bytes / 1e9:.3g} GB for each micro-batch"
            )
        # A CPU that runs out of memory is killed, not told, so a trial there only costs time.
        if done < steps and (device.type == "cuda" or self._run.preset.endswith("gb")):
            for objective in self._job.objectives:
                self.gradient.try_longest(objective.source.longest, objective.source.batch_size)
        if self._is_main and (self.state.unevaluated or done == 0) and self._should_evaluate(done):
            self._job.evaluate(self)
        self.state.unevaluated = False

    def _prefetch(self, ahead: ThreadPoolExecutor) -> Iterator[tuple[int, list[PreparedBatch]]]:
        """Each remaining step with its objectives' batches, which are made in the step before."""
        size = self.model.backbone().token_embeddings.num_embeddings

        def prepare(step: int) -> list[PreparedBatch]:
            return [
                self.gradient.prepare(source.batch(step), fast and fast.sampled_tokens(step, size))
                for _, source, _, fast in self._job.objectives
            ]

        coming = None
        for step in range(self.state.step + 1, self._job.steps + 1):
            with self.log.waiting_for_data():
                batches = coming.result() if coming else prepare(step)
            coming = ahead.submit(prepare, step + 1) if step < self._job.steps else None
            yield step, batches

    def _dropout_seed(self, step: int, objective: int) -> int:
        entropy = [self._job.settings.seed, step, objective, self.processes.rank]
        return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])


@contextmanager
def open_run(
    model: Model,
    job: Job,
    run: RunSettings,
    folder: TrainingFolder | None = None,
    identity: Settings | None = None,
    track: Track | None = None,
) -> Iterator[Training]:
    """Open a run in `folder`. It is resumed if it began with the same `identity`.

    That holds all that decides the weights after a given step.
    """
    if run.compile and not isinstance(model.backbone(), PackedT5):
        log.warning("Warning: --compile has no effect, except on T5 without LoRA.")
    length = {"steps": job.steps} if job.settings.depends_on_length else {}
    with ExitStack() as stack:
        processes = stack.enter_context(hardware.process_group(model.device))
        if folder and processes.rank == 0:
            stack.enter_context(folder.open({**(identity or {}), **length}))
        stack.enter_context(hardware.forked_randomness(model.device))
        stack.enter_context(torch.enable_grad())
        stack.callback(model.zero_grad)
        training = Training(model, job, run, folder, processes, track)
        stack.enter_context(closing(training.log))
        try:
            yield training
        except Diverged as problem:
            kept = folder and folder.newest()
            last = f" The last good checkpoint is {kept}; start a new run from it." if kept else ""
            cure = "Try a lower --learning-rate, or --precision fp32."
            raise StepError(f"{problem}.{last} {cure}") from None
        training.gradient.release()
