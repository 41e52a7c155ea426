"""Rough times of the stages: the work that their settings imply, over a machine's rates."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from msgspec import Meta, Struct

from step_datagen import GenerateSettings, ParseSettings
from step_datagen.generation import completed
from step_eval.heads.settings import FindSettings, MaskSettings, RealTaskSettings, SyntheticSettings
from step_eval.held_out.result import HeldOutSettings
from step_eval.reproduction.grid import Grid
from step_eval.runs.search import SEARCH
from step_eval.tasks.catalog import FEW_SHOT, TASKS
from step_eval.tasks.protocol import Protocol
from step_trainer import PretrainSettings
from step_trainer.settings import BATCH_SIZES, pretraining_steps

Objective = Literal["step", "simple-step", "dep-parse"]
_Positive = Annotated[float, Meta(gt=0, le=1e15)]


class Size(NamedTuple):
    train: int
    dev: int
    test: int
    """0 where a draw is tested on the rest of `train`."""
    pair_tokens: int
    """The mean of a training pair."""
    answer_tokens: int
    """The mean of a test answer."""


SIZES = {
    "passivization": Size(2735, 0, 0, 32, 17),
    "adjective-emphasis": Size(696, 0, 0, 30, 14),
    "verb-emphasis": Size(1201, 0, 0, 31, 15),
    "chunking": Size(8936, 0, 2012, 128, 93),
    "slog": Size(32755, 0, 17000, 33, 52),
    "atis-iid": Size(4465, 497, 448, 63, 39),
    "atis-length": Size(4017, 942, 331, 56, 75),
}
_FILE_SIZE = SIZES["passivization"]
_SYNTHETIC_PAIR_TOKENS = 75
_GENERATED_A_SECOND = 50_000


class Rates(Struct, frozen=True):
    """The `[cost]` table. Each method gives seconds."""

    machine: str
    sentences: _Positive
    used_sentences: _Positive
    relations_with_heads: Annotated[int, Meta(ge=0)]
    disk_gb: _Positive
    seconds_to_start: _Positive
    parsed_sentences_a_second: _Positive
    pretrained_instances_a_second: dict[Objective, _Positive]
    finetuned_tokens_a_second: _Positive
    decoded_tokens_a_second: _Positive
    scored_instances_a_second: _Positive

    def parsing(self, settings: ParseSettings) -> float:
        sentences = min(self.sentences, settings.max_sentences or math.inf)
        return self.seconds_to_start + sentences / self.parsed_sentences_a_second

    def generating(self, settings: GenerateSettings) -> float:
        return self.seconds_to_start + self._instances(settings) / _GENERATED_A_SECOND

    def pretraining(self, data: GenerateSettings, settings: PretrainSettings) -> float | None:
        if data.objective == "denoise" or data.objective not in self.pretrained_instances_a_second:
            return None
        batch = settings.batch_size or BATCH_SIZES[data.objective]
        epoch = math.ceil(self._instances(data) * (1 - 2 * data.held_out) / batch)
        instances = batch * pretraining_steps(settings, data.objective, epoch)
        return (
            self.seconds_to_start + instances / self.pretrained_instances_a_second[data.objective]
        )

    def scoring(self, settings: HeldOutSettings | FindSettings, passes: int = 1) -> float:
        return self.seconds_to_start + passes * settings.limit / self.scored_instances_a_second

    def running(self, grid: Grid) -> float:
        seconds, changes, options = 0.0, grid.changes, grid.options
        for name in grid.each_task:
            for kind in grid.models:
                protocol = TASKS[name].protocol_for(kind) if name in TASKS else FEW_SHOT
                protocol = changes.applied_to(protocol)
                seconds += protocol.draws * self._run(SIZES.get(name, _FILE_SIZE), protocol)
                if options.search and name == "slog":
                    trial = changes.applied_to(SEARCH.protocol)
                    seconds += options.trials * self._run(SIZES[name], trial)
        return seconds / len(options.device)

    def masking(self, settings: MaskSettings) -> float:
        relations = len(settings.relation) or self.relations_with_heads
        passes = 2 + relations * (2 + 2 * settings.control_draws)
        return self.seconds_to_start + passes * settings.limit / self.scored_instances_a_second

    def synthetic_tasks(self, settings: SyntheticSettings) -> float:
        sentences = min(settings.limit, self.used_sentences)
        tokens = settings.epochs * 0.8 * sentences * _SYNTHETIC_PAIR_TOKENS
        scored = (2 + 2 * settings.control_draws) * 0.2 * sentences
        return settings.tasks * (
            self.seconds_to_start
            + tokens / self.finetuned_tokens_a_second
            + scored / self.scored_instances_a_second
        )

    def masking_runs(self, settings: RealTaskSettings, kept: Sequence[Grid]) -> float:
        seconds = 0.0
        for grid in kept:
            for name in grid.each_task:
                size = SIZES.get(name, _FILE_SIZE)
                protocol = grid.changes.applied_to(
                    TASKS[name].protocol if name in TASKS else FEW_SHOT
                )
                tested = min(_tested(size, protocol), settings.limit or math.inf)
                one = 1 / self.scored_instances_a_second
                one += settings.decode * size.answer_tokens / self.decoded_tokens_a_second
                run = self.seconds_to_start + (2 + settings.control_draws) * tested * one
                seconds += protocol.draws * run
        return seconds

    def _instances(self, settings: GenerateSettings) -> float:
        each = completed(settings).per_sentence or 1
        return each * min(self.used_sentences, settings.max_sentences or math.inf)

    def _run(self, size: Size, protocol: Protocol) -> float:
        trained = protocol.epochs * (protocol.shots or size.train) * size.pair_tokens
        answers = protocol.scored_epochs * _tested(size, protocol)
        answers += protocol.epochs * min(size.dev, protocol.test_size or size.dev)
        decoded = answers * min(size.answer_tokens, protocol.max_tokens or size.answer_tokens)
        return (
            self.seconds_to_start
            + trained / self.finetuned_tokens_a_second
            + decoded / self.decoded_tokens_a_second
        )


def _tested(size: Size, protocol: Protocol) -> int:
    whole = size.test or size.train - (protocol.shots or 0)
    return min(whole, protocol.test_size or whole)
