"""The same instances without a mask and under each mask: paired changes and their intervals."""

import math
from collections.abc import Iterable, Sequence
from statistics import fmean

from msgspec import Struct, field
from scipy.special import stdtrit

from step_datagen.progress import progress_bar
from step_eval.heads.masks import NO_MASK, Mask, Masks
from step_eval.heads.probe import Batch, Probe
from step_eval.heads.results import Comparison, Condition
from step_eval.heads.work import Work
from step_eval.summary import Summary, summarize
from step_trainer.micro_batch import Example


class Change(Struct):
    """Running sums for a change for each unit, where an instance has one unit or its tokens."""

    by_draw: list[float]
    count: int = 0
    units: float = 0.0
    squared_units: float = 0.0
    squared_changes: float = 0.0
    products: float = 0.0

    def add(self, changes: Sequence[float], units: float) -> None:
        """One instance's change in each draw."""
        self.by_draw = [total + own for total, own in zip(self.by_draw, changes, strict=True)]
        change = fmean(changes)
        self.count += 1
        self.units += units
        self.squared_units += units**2
        self.squared_changes += change**2
        self.products += change * units

    def summary(self) -> Summary:
        """The interval allows for the choice of instances and for the choice of draws."""
        draws = summarize(total / self.units for total in self.by_draw)
        mean, count = draws.mean, self.count
        if count < 2:
            return Summary(mean, count=count)
        residuals = self.squared_changes - 2 * mean * self.products + mean**2 * self.squared_units
        error = math.sqrt(max(residuals, 0) * count / (count - 1)) / self.units
        margin = math.hypot(float(stdtrit(count - 1, 0.975)) * error, draws.margin or 0)
        return Summary(mean, margin=margin, count=count)


class _Tally(Struct):
    changes: dict[Condition, dict[str, Change]]
    done: int = 0
    totals: dict[str, float] = field(default_factory=lambda: {"accuracy": 0.0, "loss": 0.0})
    units: dict[str, int] = field(default_factory=lambda: {"accuracy": 0, "loss": 0})


def compare(
    probe: Probe,
    examples: Iterable[Example],
    count: int,
    masks: Masks,
    work: Work,
    key: str,
    label: str,
) -> Comparison:
    """One teacher-forced pass for each distinct mask. The sums are kept after every batch."""
    tally = work.recall(key, _Tally) or _Tally(
        {
            condition: {measure: Change([0.0] * len(draws)) for measure in ("accuracy", "loss")}
            for condition, draws in masks.items()
        }
    )
    with progress_bar(label, " instances", count, tally.done) as bar:
        for batch in probe.batches(examples, skip=tally.done):
            _add(
                tally, batch, masks, {mask: _score(probe, batch, mask) for mask in distinct(masks)}
            )
            work.keep(key, tally)
            bar.update(len(batch.examples))
    return Comparison(
        tally.done,
        list(masks["masked"][0].heads) if masks else [],
        {measure: total / tally.units[measure] for measure, total in tally.totals.items()},
        {
            condition: {measure: change.summary() for measure, change in changes.items()}
            for condition, changes in tally.changes.items()
        },
    )


def distinct(masks: Masks) -> list[Mask]:
    """The passes to make. Draws from a small pool of look-up heads repeat."""
    return list(dict.fromkeys([NO_MASK, *(mask for draws in masks.values() for mask in draws)]))


def _score(probe: Probe, batch: Batch, mask: Mask) -> dict[str, list[float]]:
    right, losses = probe.score(batch, mask)
    return {"accuracy": [100.0 * own for own in right], "loss": losses}


def _add(
    tally: _Tally, batch: Batch, masks: Masks, scores: dict[Mask, dict[str, list[float]]]
) -> None:
    for row, example in enumerate(batch.examples):
        tally.done += 1
        for measure, units in ("accuracy", 1), ("loss", len(example.target_ids)):
            unmasked = scores[NO_MASK][measure][row]
            tally.totals[measure] += unmasked
            tally.units[measure] += units
            for condition, draws in masks.items():
                changes = [scores[mask][measure][row] - unmasked for mask in draws]
                tally.changes[condition][measure].add(changes, units)
