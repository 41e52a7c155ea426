"""The search for SLOG's hyperparameters (the paper's A.3)."""

import dataclasses
import random
from collections.abc import Sequence
from statistics import fmean, pstdev

from msgspec.structs import replace

from step_eval.runs.records import Record
from step_eval.tasks.catalog import TASKS
from step_eval.tasks.protocol import Protocol

# A trial is tested after every epoch, on a tenth of the generalization set.
SEARCH = dataclasses.replace(
    TASKS["slog"],
    name="slog-search",
    title="SLOG search",
    protocol=replace(TASKS["slog"].protocol, test_size=1700, scored_epochs=50),
    protocol_by_kind={},
)
SEARCHED = ("batch_size", "learning_rate", "prefix_learning_rate")
WINDOW = 5

_BATCH_SIZES = (24, 48, 72, 96, 120)


def trial_protocol(protocol: Protocol, trial: int) -> Protocol:
    uniform = random.Random(f"trial {protocol.seed} {trial}").random

    def log_uniform(low: float, high: float) -> float:
        return float(f"{low * (high / low) ** uniform():.3g}")

    return replace(
        protocol,
        scored_epochs=protocol.epochs,
        batch_size=_BATCH_SIZES[int(uniform() * len(_BATCH_SIZES))],
        learning_rate=log_uniform(2e-6, 1e-4),
        prefix_learning_rate=log_uniform(0.1, 10),
    )


def steadiest_epoch(trial: Record) -> tuple[int, float]:
    """The first epoch at which the last five accuracies' mean minus standard deviation peaks.

    The paper asks for "the highest accuracy that was most stable" and gives no formula.
    """
    accuracies = [epoch.scores["accuracy"] for epoch in trial.epochs]
    size = min(WINDOW, len(accuracies))
    windows = {end: accuracies[end - size : end] for end in range(size, len(accuracies) + 1)}
    values = {end: fmean(window) - pstdev(window) for end, window in windows.items()}
    return max(values.items(), key=lambda item: item[1])


def best_trial(trials: Sequence[Record]) -> Record:
    return max(trials, key=lambda trial: steadiest_epoch(trial)[1])


def with_best_trial(protocol: Protocol, trials: Sequence[Record]) -> Protocol:
    best = best_trial(trials)
    epochs = steadiest_epoch(best)[0]
    found = {name: getattr(best.protocol, name) for name in SEARCHED}
    scored_epochs = min(protocol.scored_epochs, epochs)
    return replace(protocol, epochs=epochs, scored_epochs=scored_epochs, **found)
