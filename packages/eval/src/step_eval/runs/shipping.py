"""The advice on which fine-tuned model to ship. It never looks at a test score."""

import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path

from step_eval.runs.records import MODEL_FOLDER, Record


def shipping_advice(runs: Iterable[tuple[Path, Record]]) -> Iterator[str]:
    """For each task and model, the command that exports one of its kept draws."""
    kept: dict[tuple[str, str], list[tuple[Path, Record]]] = {}
    for folder, record in runs:
        if (folder / MODEL_FOLDER).is_dir() and record.fold is None:
            key = record.curve or record.title, record.model.name
            kept.setdefault(key, []).append((folder, record))
    for (title, label), draws in kept.items():
        # A dev set that shares examples with the test set must not choose either.
        by_dev = all(r.dev_accuracies and not r.duplicates.test_in_dev for _, r in draws)
        folder, _ = min(draws, key=lambda run: _rank(run[1], by_dev))
        which = "the draw that is best on dev" if by_dev else "its first draw"
        command = f"step-train export --model {shlex.quote(str(folder / MODEL_FOLDER))} --out DIR"
        yield f"To ship {label} for {title}, take {which}: {command}"


def _rank(record: Record, by_dev: bool) -> tuple[int, float, int]:
    """On a learning curve, the most examples come first."""
    shortfall = _dev_shortfall(record) if by_dev else 0.0
    return -(record.protocol.shots or 0), shortfall, record.draw


def _dev_shortfall(record: Record) -> float:
    """The dev score of the epoch that was kept, signed so that the best is the lowest."""
    scores = [value if record.lower_is_better else -value for value in record.dev_accuracies]
    kept = record.epochs[-1].number
    return scores[record.dev_epochs.index(kept)] if kept in record.dev_epochs else min(scores)
