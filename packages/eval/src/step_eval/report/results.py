"""Records grouped into results: one model's draws on one task, under one protocol."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import cast

from msgspec.structs import replace

from step_eval.metrics import METRICS
from step_eval.metrics.bootstrap import RunScores
from step_eval.metrics.statistics import Ranged, Summary, ranged, t_test
from step_eval.report.intervals import example_scores, is_exact_match, with_bootstrap
from step_eval.report.paper import MODEL_OF_KIND
from step_eval.runs.records import Record, describe_overlap
from step_eval.runs.search import SEARCH, SEARCHED
from step_eval.tasks.protocol import Protocol

_Key = tuple[object, ...]


@dataclass(frozen=True)
class Result:
    label: str
    records: list[Record]
    _summaries: dict[str, Summary] = field(default_factory=dict, compare=False)

    @property
    def first(self) -> Record:
        return self.records[0]

    @property
    def draws(self) -> int:
        return len({record.draw for record in self.records})

    @property
    def kind_of_run(self) -> str:
        return "fold" if self.first.protocol.folds else "draw"

    @property
    def runs_asked_for(self) -> int:
        draws = max(record.protocol.draws for record in self.records)
        return draws * (self.first.protocol.folds or 1)

    @property
    def unfinished(self) -> str:
        """Like `2 of 3 folds`. Empty if all the runs are there that a command has asked for."""
        is_whole = len(self.records) >= self.runs_asked_for
        return "" if is_whole else self.runs_out_of(self.runs_asked_for)

    def runs_out_of(self, total: int) -> str:
        return f"{len(self.records)} of {total} {self.kind_of_run}s"

    def summary(self, score: str) -> Summary | None:
        if score not in self._summaries and self._has(score):
            runs = [example_scores(record, score) for record in self.records]
            means = [record.score(score) for record in self.records]
            self._summaries[score] = self._estimate(score, means, runs, is_change=False)[0]
        return self._summaries.get(score)

    def covers_examples(self, score: str) -> bool:
        """Whether the score's interval allows for other test examples, as for other draws."""
        return all(example_scores(record, score) is not None for record in self.records)

    @property
    def rank(self) -> float:
        """The headline score, such that the best model has the lowest."""
        scores = [record.score(self.first.headline) for record in self.records]
        mean = round(fmean(scores, [len(record.positions.test) for record in self.records]), 10)
        return mean if self.first.lower_is_better else -mean

    def paired_with(self, other: "Result") -> list[tuple[Record, Record]]:
        """The runs of the draws on which both were trained and tested alike."""
        pairs = product(self.records, other.records)
        return [(ours, theirs) for ours, theirs in pairs if _pairing(ours) == _pairing(theirs)]

    def against(self, baseline: "Result", score: str) -> tuple[Summary | None, float | None]:
        """The difference and the p of the paired test."""
        pairs = self.paired_with(baseline)
        if not (pairs and self._has(score) and baseline._has(score)):
            return None, None
        runs: list[RunScores | None] = []
        for pair in pairs:
            ours, theirs = (example_scores(record, score) for record in pair)
            if ours is None or theirs is None:
                runs.append(None)
            else:
                runs.append(RunScores(ours.examples, ours.values - theirs.values))
        means = [ours.score(score) - theirs.score(score) for ours, theirs in pairs]
        return self._estimate(score, means, runs, is_change=True)

    @property
    def overlap(self) -> str:
        return describe_overlap(self.records)

    def departures(self) -> list[str]:
        """How these runs differ from the task's own protocol."""
        first = self.first
        draws = self.draws
        if first.own:
            return []
        found = _chosen_protocol(first).differences(first.full_protocol)
        if draws != first.full_protocol.draws:
            found.insert(0, f"draws {draws} (protocol: {first.full_protocol.draws})")
        return [*found, "other data than the published"] if first.data_altered else found

    def _has(self, score: str) -> bool:
        return all(score in epoch.scores for record in self.records for epoch in record.epochs)

    def _estimate(
        self, score: str, means: list[float], runs: Sequence[RunScores | None], is_change: bool
    ) -> tuple[Summary, float | None]:
        """The mean of the runs' `means`, and its p against zero."""
        summary, p = t_test(means)
        shown = self._in_range(summary, score, is_change)
        known = [run for run in runs if run is not None]
        if len(known) < len(runs):
            return shown, p
        return with_bootstrap(shown, known, is_exact_match(score), is_change)

    def _in_range(self, summary: Summary, score: str, is_change: bool) -> Ranged:
        shown = cast(Ranged, ranged(summary, score, is_change))
        if self.first.metric in METRICS or score == "accuracy":
            return shown
        # A user's score has no known range, but one that is never negative here stays so.
        values = [epoch.scores[score] for record in self.records for epoch in record.epochs]
        low = None if is_change or min(values) < 0 else 0.0
        magnitude = math.floor(math.log10(max(map(abs, values)) or 1))
        digits = min(max(2 - magnitude, 1), 8)  # Three of them are significant.
        return replace(shown, low=low, high=None, digits=digits)


Results = dict[str, list[Result]]
"""By the task's name."""


def results_by_task(runs: Iterable[tuple[Path, Record]]) -> Results:
    """A run that was found twice counts once. Unlike runs under one label are kept apart.

    The points of learning curves come last, each curve's by their sizes.
    """
    groups: dict[_Key, dict[tuple[int, int], Record]] = defaultdict(dict)
    homes: dict[_Key, Path] = {}
    for folder, record in runs:
        key: _Key = (
            (record.task, record.model.name),
            (record.model.fingerprint, record.data_fingerprint, record.metric),
            _chosen_protocol(record),
        )
        groups[key].setdefault((record.draw, record.fold or 0), record)
        homes.setdefault(key, folder.parent.parent.parent)
    namesakes = Counter(key[0] for key in groups)
    results = defaultdict(list)
    ordered = {key: [runs[draw] for draw in sorted(runs)] for key, runs in groups.items()}
    for key, records in sorted(ordered.items(), key=lambda item: _rank(item[1][0])):
        label = records[0].model.name
        if namesakes[key[0]] > 1:
            label += f" in {os.path.relpath(homes[key])}"
        results[records[0].task].append(Result(label, records))
    return dict(sorted(results.items(), key=lambda item: _curve_place(item[1][0].first)))


def _curve_place(record: Record) -> tuple[str, int]:
    return (record.curve, len(record.positions.train)) if record.curve else ("", 0)


def _chosen_protocol(record: Record) -> Protocol:
    """The protocol without what varies among the runs of one result."""
    varying = ("draws", *SEARCHED) if record.task == SEARCH.name else ("draws",)
    return replace(record.protocol, **{n: getattr(record.full_protocol, n) for n in varying})


def _rank(record: Record) -> tuple[int, int]:
    """Saved models stand in the order in which they were named, and others in the paper's."""
    if not record.trained:
        return 1, record.place
    return 0, [*MODEL_OF_KIND].index(record.model.kind)


def _pairing(record: Record) -> tuple[object, ...]:
    return record.seed, record.data_fingerprint, record.metric, record.positions
