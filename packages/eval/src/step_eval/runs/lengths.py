"""The check that a model can take a task's texts, before any of its runs trains."""

from collections.abc import Iterable

from step_datagen import EncodedExample, StepError
from step_eval.runs.run import Run
from step_trainer import Model


def require_texts_fit(model: Model, runs: Iterable[Run]) -> None:
    """Refuse, with its file and line, an example of these runs that is too long for the model."""
    backbone, seen = model.backbone(), set()
    for run in runs:
        prefix = model.prefix_length or run.prefix_length
        splits = zip(("training", "test", "dev"), run.splits.examples(run.positions), strict=True)
        for split, examples in splits:
            for number, example in enumerate(examples, 1):
                target = example.target if split == "training" else ""
                if (key := (example.source, target, prefix)) in seen:
                    continue
                seen.add(key)
                place = example.place or f"{run.task.title}, {split} example {number}"
                source_ids = model.encode(example.source, f"{place}: the source")
                target_ids = model.encode(target, f"{place}: the target")
                positions = EncodedExample((), source_ids).lengths(prefix)[0]
                if backbone.longest_target(positions) < max(1, len(target_ids) * bool(target)):
                    raise StepError(
                        f"{place}: {run.model.name} has too few positions for this source of "
                        f"{len(source_ids):,} tokens and its output. Split it up, or leave it out."
                    )
