"""The one training loop, for pre-training and fine-tuning alike. `_take_step` shows a step."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

import numpy as np
import torch
from msgspec.structs import asdict, replace
from numpy.typing import NDArray

from step_datagen import StepError
from step_datagen.console import Interval, StopRequest, deferred_stop
from step_datagen.storage import Settings
from step_trainer import hardware
from step_trainer.accumulation import ExtraLoss, Gradient, PreparedBatch
from step_trainer.checkpoints import TrainingFolder
from step_trainer.data.loading import prepared_ahead
from step_trainer.data.sources import BatchSource, steps_at_once
from step_trainer.formats.model_card import Stage
from step_trainer.formats.resume_state import ResumeState
from step_trainer.logs import TrainingLog, open_tensorboard
from step_trainer.loss_scale import Diverged
from step_trainer.model import Model
from step_trainer.optimizers import set_learning_rate, state_bytes
from step_trainer.run_log import Track
from step_trainer.settings import FinetunePlan, PretrainSettings, RunSettings
from step_trainer.t5.packed import PackedT5

# Logging reads the losses, and so waits for the device. In between, the host queues a GPU's work
# ahead of it, which keeps the GPU busy.
_STEPS_BETWEEN_WAITS = {"cpu": 1, "cuda": 10}

log = logging.getLogger(__name__)


class Objective(NamedTuple):
    """One thing to learn: its batches, its loss and its own optimizer."""

    name: str
    source: BatchSource
    optimizer: torch.optim.Optimizer
    extra_loss: ExtraLoss | None = None
    sampled_tokens: Callable[[int], NDArray[np.int64] | None] = lambda step: None
    """The tokens that a step's softmax has beside the batch's own, or None for all."""
    second_warmup_after: int = 0
    """After this step, the learning rate warms up once more."""


class Job(NamedTuple):
    """What a run is to do."""

    objectives: Sequence[Objective]
    steps: int
    settings: PretrainSettings | FinetunePlan
    evaluate: Callable[["Training"], None]
    """Takes held-out scores: at the start, after every `evaluate_every` steps, and at the end."""
    evaluate_every: int
    patience: float = math.inf
    """The run ends early so many epochs after its best one. Only fine-tuning has a best epoch."""
    keeps_checkpoints: bool = True
    """Whether checkpoints stay after the run has finished, even without `--keep`."""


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
        self.model = model
        self.processes = processes
        self._job = job
        self._run = run
        self._folder = folder
        self._is_main = processes.rank == 0
        self._earlier_stages = model.card.stages
        self._optimizers = {objective.name: objective.optimizer for objective in job.objectives}
        self.state = ResumeState()
        self.best_weights: dict[str, torch.Tensor] = {}
        """Those of the best epoch, if the job's `evaluate` keeps any. Checkpoints store them."""
        if folder:
            self.state, self.best_weights = folder.restore(model, self._optimizers, job.steps, run)
        self.gradient = self._start_gradient()
        self.log = TrainingLog(job.steps, model.prefix_length, processes, track)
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
            # A finished fine-tuning was given more epochs. Its model stood in for its last
            # checkpoint, and the next save removes that model. So write the checkpoint again.
            self.model.card = replace(self.model.card, epoch=self.epoch)
            self._save()
        steps = range(self.state.step + 1, self._job.steps + 1)
        in_a_row = steps_at_once(self._job.objectives[0].source.batch_size)
        workers = self._run.data_workers or 0
        with (
            deferred_stop(enabled=self._folder is not None) as stop,
            prepared_ahead(self._prepare, steps, workers, in_a_row) as prepared,
        ):
            for step in steps:
                with self.log.waiting_for_data():
                    batches = next(prepared)
                self._take_step(step, batches)
                if self._should_pause(step, stop):
                    should_go_on = self._pause(step, stop)
                    if not should_go_on:
                        break
            # A signal may also come during the last save, which the other processes wait for.
            self.processes.wait()
            any_was_signalled = self._any_was_signalled(stop)
        if any_was_signalled or stop.number:
            log.info("stopped after step %d; the same command goes on from there", self.state.step)
            raise stop.exception()

    def _take_step(self, step: int, batches: Sequence[PreparedBatch]) -> None:
        """A gradient and an update for each objective."""
        settings = self._job.settings
        if self.gradient.loss_scale:
            self.gradient.loss_scale.double_if_due(step)
        for number, objective in enumerate(self._job.objectives):
            batch = batches[number]
            # This zeroes the gradient, and runs the forward and backward passes.
            self.gradient.compute(batch, self._dropout_seed(step, number), objective.extra_loss)
            if settings.max_grad_norm:
                self.gradient.clip(settings.max_grad_norm)
            set_learning_rate(
                objective.optimizer, settings, step, self._job.steps, objective.second_warmup_after
            )
            # Unlike a backward pass, an update that ran out of memory cannot be tried again.
            with hardware.reporting_out_of_memory("updating the weights"):
                objective.optimizer.step()
            self.log.add(step, objective.name, batch, self.gradient.loss)
        self.state.step = step

    def _pause(self, step: int, stop: StopRequest) -> bool:
        """Wait for the device to log, and evaluate and save if due. Says whether to go on."""
        self.log.flush(step)
        self.gradient.share_budget()
        if self._should_evaluate(step):
            self._evaluate(stop)
        stopping = self._any_was_signalled(stop)
        ending_early = self._should_end_early(step)
        if stopping or ending_early or self._should_save(step) or self._since_save.due():
            self._save()
        if ending_early:
            log.info("stopped early after step %d: the dev score has stopped rising", step)
        return not (stopping or ending_early)

    @property
    def epoch(self) -> int:
        """The whole passes over the main objective's data so far."""
        return self.state.step // self._job.objectives[0].source.steps_per_epoch

    def finish(self, command: str, data: str, scores: dict[str, float]) -> None:
        """Note the run in the model's card, and put the model at the top of the folder."""
        given = asdict(self._job.settings)
        settings = {name: value for name, value in given.items() if value is not None}
        if self.model.card.adapters:
            settings["lora_rank"] = self.model.card.adapters.rank
        stage = Stage(command, data, self.state.step, settings, scores)
        self.model.card = replace(self.model.card, stages=(*self._earlier_stages, stage))
        if self._folder and self._is_main:
            self._folder.publish(self.model)
            keeps_checkpoints = self._job.keeps_checkpoints or self._run.keep is not None
            if not keeps_checkpoints and self._folder.can_replace_checkpoints():
                extendable = not self._job.settings.depends_on_length
                self._folder.drop_checkpoints(self.model, self.state, extendable)
        self.processes.wait()
        if self._folder:
            self.model.note_saved_in(self._folder.path)

    def _prepare(self, step: int) -> list[PreparedBatch]:
        """A batch for each objective. This runs ahead, in a thread or a worker process."""
        return [
            self.gradient.prepare(
                objective.source.batch(step), objective.sampled_tokens(step), objective.extra_loss
            )
            for objective in self._job.objectives
        ]

    def _dropout_seed(self, step: int, objective: int) -> int:
        entropy = [self._job.settings.seed, step, objective, self.processes.rank]
        return int(np.random.SeedSequence(entropy).generate_state(1, np.uint64)[0])

    def _start_gradient(self) -> Gradient:
        """Choose the precision and the budget, and lay out the gradient.

        A resumed run keeps its precision if this device has it, and its halved budget if
        `--preset` is the same.
        """
        state = self.state
        run = self._run
        device = self.model.device
        if not state.precision or not hardware.is_native(state.precision, device):
            allows_fp16 = isinstance(self.model.backbone(), PackedT5)
            state.precision = hardware.choose_training_precision(run.precision, device, allows_fp16)
        if state.preset != run.preset:
            state.preset = run.preset
            state.budget_halvings = 0
        optimizer_bytes = sum(map(state_bytes, self._optimizers.values()))
        dropout = self._job.settings.dropout
        gradient = Gradient(
            self.model, state.precision, dropout, run, self.processes, optimizer_bytes
        )
        gradient.set_budget_halvings(state.budget_halvings)
        if gradient.loss_scale and state.loss_scale:
            gradient.loss_scale.value = state.loss_scale
        return gradient

    def _before_first_step(self) -> None:
        """Announce the run, try its longest examples, and take held-out scores that are due."""
        done = self.state.step
        steps = self._job.steps
        device = self.model.device
        if done == steps:
            log.info("all %d steps were taken already", done)
        else:
            log.info(
                f"training steps {done + 1} to {steps} on {device} in {self.state.precision}, with "
                f"{self.gradient.budget.activation_bytes / 1e9:.3g} GB for each micro-batch"
            )
        # A CPU that runs out of memory is killed, not told, so a trial there only costs time.
        has_memory_limit = device.type == "cuda" or self._run.preset.endswith("gb")
        if done < steps and has_memory_limit:
            for objective in self._job.objectives:
                self.gradient.try_longest(objective.source.longest, objective.source.batch_size)
        lacks_scores = self.state.unevaluated or done == 0
        if self._is_main and lacks_scores and self._should_evaluate(done):
            self._job.evaluate(self)
        self.state.unevaluated = False

    def _has_ended(self) -> bool:
        """Whether a resumed run has no step left to take."""
        if self.state.finished and self._job.settings.depends_on_length:
            return True
        return self.state.step == self._job.steps or self._should_end_early(self.state.step)

    def _should_pause(self, step: int, stop: StopRequest) -> bool:
        """Several processes hear of a stop only when they pause together."""
        is_due = step % _STEPS_BETWEEN_WAITS[self.model.device.type] == 0
        stops_alone = stop.number > 0 and self.processes.size == 1
        return is_due or stops_alone or self._should_evaluate(step) or self._should_save(step)

    def _should_evaluate(self, step: int) -> bool:
        return step % self._job.evaluate_every == 0 or step == self._job.steps

    def _should_save(self, step: int) -> bool:
        return step % self._run.save_every == 0 or step == self._job.steps

    def _should_end_early(self, step: int) -> bool:
        if not self._should_evaluate(step):
            return False
        best_epoch = self.state.best_epoch
        has_stalled = best_epoch is not None and self.epoch - best_epoch >= self._job.patience
        return self.processes.any(self._is_main and has_stalled)

    def _any_was_signalled(self, stop: StopRequest) -> bool:
        """Whether any process got Ctrl-C or SIGTERM. All processes must ask together."""
        return self.processes.any(stop.number > 0)

    def _evaluate(self, stop: StopRequest) -> None:
        """A stop does not wait for the scores, which are then taken when the run is resumed."""
        self.state.unevaluated = True
        if not self._any_was_signalled(stop) and self._is_main:
            was_done = stop.run_unless_made(lambda: self._job.evaluate(self))
            self.state.unevaluated = not was_done

    def _save(self) -> None:
        # A finite loss can have a gradient that is not, and that shows only in the weights.
        sums = torch.stack([parameter.detach().sum() for parameter in self.model.parameters()])
        if not sums.isfinite().all():
            raise Diverged(f"the weights are not finite after step {self.state.step}")
        if self._folder and self._is_main:
            self.state.budget_halvings = self.gradient.budget_halvings
            if self.gradient.loss_scale:
                self.state.loss_scale = self.gradient.loss_scale.value
            keep = self._run.keep
            self._folder.save(self.model, self._optimizers, self.state, self.best_weights, keep)
        self._since_save = Interval(60 * self._run.save_minutes)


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

    An identity has all that decides the weights after a given step: the settings, and the
    fingerprints of the model and the data.
    """
    if run.compile and not isinstance(model.backbone(), PackedT5):
        log.warning("Warning: --compile has no effect, except on T5 without LoRA.")
    identity = dict(identity or {})
    if job.settings.depends_on_length:
        identity["steps"] = job.steps
    with ExitStack() as stack:
        processes = stack.enter_context(hardware.process_group(model.device))
        if folder and processes.rank == 0:
            stack.enter_context(folder.open(identity))
        stack.enter_context(hardware.forked_randomness(model.device))
        stack.enter_context(torch.enable_grad())
        stack.callback(model.zero_grad)
        training = Training(model, job, run, folder, processes, track)
        stack.enter_context(closing(training.log))
        try:
            yield training
        except Diverged as problem:
            kept = folder.newest() if folder else None
            last = f" The last good checkpoint is {kept}; start a new run from it." if kept else ""
            cure = "Try a lower --learning-rate, or --precision fp32."
            raise StepError(f"{problem}.{last} {cure}") from None
        training.gradient.release()
