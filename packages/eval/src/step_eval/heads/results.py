"""What each analysis leaves behind: `NAME.heads.json`. Figures are made from these alone."""

import os
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct

from step_datagen import StepError
from step_datagen.storage import read_versioned
from step_eval.metrics.statistics import Summary

VERSION = 1
SUFFIX = ".heads.json"

Head = tuple[int, int]
"""An encoder layer and a head in it, both counted from 0."""
Condition = Literal["masked", "other", "random"]
"""The heads under test; as many look-up heads of other relations; as many random heads."""


class Result(Struct, frozen=True, kw_only=True, tag_field="analysis"):
    version: int = VERSION
    model: str
    settings: dict[str, Any]


class Coverage(Struct, frozen=True):
    instances: int
    not_held_out: int
    """How many have a sentence that could have been in pre-training."""


class Evidence(Struct, frozen=True):
    layer: int
    head: int
    cases: int
    """Tokens of the relation from which the head focuses on one position."""
    hits: int
    """Cases in which that position is the relation's rule."""


class FindResult(Result, frozen=True, kw_only=True, tag="find"):
    lineage: str
    layers: int
    heads_per_layer: int
    coverage: Coverage
    heads: dict[str, list[Evidence]]
    """The look-up heads of each relation that has any."""
    near_misses: dict[str, list[Evidence]]
    """The other heads with at least one hit."""
    tokens: dict[str, int]
    """The tokens of each relation, in the instances that have a rule for it."""
    causal: bool = False
    """Whether the model is decoder-only."""

    def heads_of(self, *relations: str) -> list[Head]:
        return sorted({(e.layer, e.head) for r in relations for e in self.heads.get(r, ())})

    def all_heads(self) -> list[Head]:
        return self.heads_of(*self.heads)


class Comparison(Struct, frozen=True):
    """The same instances with and without masks, by measure.

    `loss` is in nats for each target token. `accuracy` and the other measures are in percent.
    """

    instances: int
    heads: list[Head]
    unmasked: dict[str, float]
    changes: dict[Condition, dict[str, Summary]]
    """A condition is missing if there are no heads to mask, or too few to draw it from."""

    def change(self, condition: Condition, measure: str) -> Summary | None:
        return self.changes.get(condition, {}).get(measure)

    def masked(self, measure: str) -> float:
        change = self.changes["masked"][measure].mean if self.changes else 0.0
        # Rounded, so that losing every right answer gives 0 and not -1e-15.
        return abs(round(self.unmasked[measure] + change, 10))


class RelationResult(Struct, frozen=True):
    coverage: Coverage
    comparison: Comparison | None
    """None if no sentence has the relation."""


class MaskResult(Result, frozen=True, kw_only=True, tag="mask"):
    masked: Literal["all", "none", "look-up"]
    accuracy: float
    """With the chosen heads masked, on random transformations; so is `loss`."""
    loss: float
    coverage: Coverage
    overall: Comparison
    relations: dict[str, RelationResult]

    def by_relation(self) -> dict[str, Comparison]:
        return {name: r.comparison for name, r in self.relations.items() if r.comparison}


class NearRule(Struct, frozen=True):
    relation: str
    operation: str
    cosine: float

    def __str__(self) -> str:
        return f"{self.relation}={self.operation}"


class Reading(Struct, frozen=True):
    nearest: list[NearRule]
    """For each vector of the prefix, as is `second`."""
    second: list[NearRule]
    rules: dict[str, str]
    """The true rules. Without any, there are no scores."""
    precision: float | None = None
    recall: float | None = None
    f1: float | None = None


class PrefixResult(Result, frozen=True, kw_only=True, tag="prefix"):
    reading: Reading


class SyntheticTask(Struct, frozen=True):
    reading: Reading
    comparison: Comparison


class SyntheticResult(Result, frozen=True, kw_only=True, tag="synthetic"):
    coverage: Coverage
    """Of the test sentences."""
    tasks: list[SyntheticTask]

    def by_task(self) -> dict[str, Comparison]:
        numbered = enumerate((task.comparison for task in self.tasks), 1)
        return {f"Task {number}": compared for number, compared in numbered if compared.heads}


class MaskedRun(Struct, frozen=True):
    task: str
    draw: int
    comparison: Comparison


class TasksResult(Result, frozen=True, kw_only=True, tag="tasks"):
    runs: dict[str, MaskedRun]
    """By a fingerprint of the fine-tuned model and its test set."""

    def runs_by_task(self) -> dict[str, list[Comparison]]:
        tasks: dict[str, list[Comparison]] = {}
        for run in self.runs.values():
            tasks.setdefault(run.task, []).append(run.comparison)
        return tasks


class ShowResult(Result, frozen=True, kw_only=True, tag="show"):
    sentence: str
    rules: dict[str, str]
    expected: str | None
    """None for a fine-tuned model, which follows no rules."""
    output: str
    masked_output: str | None
    """With the look-up heads masked, if any are known."""
    positions: list[str]
    prefix_length: int
    head: Head
    """The head whose attention goes most to the tokens' own rules, or else to the prefix."""
    attention: list[list[float]]
    """Of that head, from each position to each."""


AnyResult = FindResult | MaskResult | PrefixResult | SyntheticResult | TasksResult | ShowResult


def read_result(path: Path) -> AnyResult:
    kinds: Any = AnyResult
    result: AnyResult = read_versioned(path, kinds, VERSION)
    return result


def read_heads(folder: str | os.PathLike[str]) -> FindResult:
    """The look-up heads in a folder that `heads find` wrote."""
    path = Path(folder, f"find{SUFFIX}")
    if not path.is_file() or not isinstance(result := read_result(path), FindResult):
        raise StepError(
            f"{folder} holds no {path.name}. Name the --out folder of step-eval heads find."
        )
    return result
