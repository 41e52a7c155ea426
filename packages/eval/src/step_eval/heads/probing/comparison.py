"""The same instances without a mask and under each mask: paired changes and their intervals."""

from collections.abc import Iterable

from msgspec import Struct, field

from step_datagen import EncodedExample
from step_datagen.console.progress import progress_bar
from step_datagen.storage.resuming import ResumableFolder
from step_eval.heads.probing.masks import NO_MASK, Mask, Masks
from step_eval.heads.probing.probe import MaskingProbe, NumberedBatch
from step_eval.heads.results import Comparison, Condition
from step_eval.metrics.statistics import RatioSums


class _Tally(Struct):
    changes: dict[Condition, dict[str, RatioSums]]
    done: int = 0
    totals: dict[str, float] = field(default_factory=lambda: {"accuracy": 0.0, "loss": 0.0})
    units: dict[str, int] = field(default_factory=lambda: {"accuracy": 0, "loss": 0})


def compare(
    probe: MaskingProbe,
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
            _add(
                tally,
                batch,
                masks,
                {mask: _score(probe, batch, mask) for mask in distinct_masks(masks)},
            )
            parts.save_part(key, tally)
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


def distinct_masks(masks: Masks) -> list[Mask]:
    """The passes to make. Draws from a small pool of look-up heads repeat."""
    return list(dict.fromkeys([NO_MASK, *(mask for draws in masks.values() for mask in draws)]))


def _score(probe: MaskingProbe, batch: NumberedBatch, mask: Mask) -> dict[str, list[float]]:
    scores = probe.score(batch, mask)
    return {"accuracy": [100.0 * s.exact for s in scores], "loss": [s.loss for s in scores]}


def _add(
    tally: _Tally, batch: NumberedBatch, masks: Masks, scores: dict[Mask, dict[str, list[float]]]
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
