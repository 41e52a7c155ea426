"""The same instances without a mask and under each mask: paired changes and their intervals."""

from collections.abc import Iterable

from msgspec import Struct, field

from step_datagen.console import progress_bar
from step_datagen.storage import ResumableFolder
from step_eval.heads.probing.masks import NO_MASK, Mask, Masks
from step_eval.heads.probing.probe import Probe
from step_eval.heads.results import Comparison, Condition
from step_eval.metrics.statistics import RatioSums
from step_trainer.analysis import EncodedExample, ExampleScore


class _Tally(Struct):
    changes: dict[Condition, dict[str, RatioSums]]
    done: int = 0
    totals: dict[str, float] = field(default_factory=lambda: {"accuracy": 0.0, "loss": 0.0})
    units: dict[str, int] = field(default_factory=lambda: {"accuracy": 0, "loss": 0})

    def add(self, masks: Masks, scores: dict[Mask, ExampleScore]) -> None:
        """One example, with its score under each mask."""
        self.done += 1
        accuracies = {mask: 100.0 * score.exact for mask, score in scores.items()}
        losses = {mask: score.loss for mask, score in scores.items()}
        tokens = scores[NO_MASK].tokens
        for measure, values, units in ("accuracy", accuracies, 1), ("loss", losses, tokens):
            self.totals[measure] += values[NO_MASK]
            self.units[measure] += units
            for condition, draws in masks.items():
                changes = [values[mask] - values[NO_MASK] for mask in draws]
                self.changes[condition][measure].add(changes, units)


def compare(
    probe: Probe,
    examples: Iterable[EncodedExample],
    count: int,
    masks: Masks,
    parts: ResumableFolder,
    key: str,
    label: str,
) -> Comparison:
    """One teacher-forced pass for each distinct mask. The sums are kept after every batch."""
    tally = parts.load_part(key, _Tally) or _Tally(
        {
            condition: {measure: RatioSums([0.0] * len(draws)) for measure in ("accuracy", "loss")}
            for condition, draws in masks.items()
        }
    )
    with progress_bar(label, " instances", count, tally.done) as bar:
        for batch in probe.batches(examples, skip=tally.done):
            passes = {mask: probe.score(batch, mask) for mask in distinct_masks(masks)}
            for row in range(len(batch)):
                tally.add(masks, {mask: scores[row] for mask, scores in passes.items()})
            parts.save_part(key, tally)
            bar.update(len(batch))
    return Comparison(
        tally.done,
        list(masks["masked"][0].heads) if masks else [],
        {measure: total / tally.units[measure] for measure, total in tally.totals.items()},
        {
            condition: {measure: change.summary() for measure, change in changes.items()}
            for condition, changes in tally.changes.items()
        },
    )


def distinct_masks(masks: Masks) -> list[Mask]:
    """The passes to make. Draws from a small pool of look-up heads repeat."""
    return list(dict.fromkeys([NO_MASK, *(mask for draws in masks.values() for mask in draws)]))
