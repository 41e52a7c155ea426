"""Learning the tables of morphological features, by counting."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from step_datagen.forest.annotations import interned
from step_datagen.forest.forest import Forest
from step_datagen.parsers.embedded.morphology import Clue, Table, clues_of
from step_datagen.parsers.treebank import Sentence, is_plain_word, tag_of

# Each table's clues beside the tag, and how many more words an entry must get right than wrong.
_TABLES = (
    ((), 1),
    (("last 1",), 3),
    (("last 2",), 3),
    (("last 3",), 2),
    (("last 4",), 2),
    (("subject tag",), 3),
    (("subject",), 2),
    (("subject", "antecedent tag"), 2),
    (("function",), 3),
    (("function", "relation if no subject"), 3),
    (("function word",), 2),
    (("form",), 1),
    (("last 1", "function word"), 2),
    (("form", "relation"), 2),
    (("form", "subject"), 1),
    (("form", "function word"), 1),
)
_OF_WORDS = ("form", "subject", "function word", "last 1", "last 2", "last 3", "last 4")

Outcomes = Counter[tuple[str, bool]]
"""How many words of a case have these features, and were predicted right so far."""


def learn_morphology(sentences: Sequence[Sentence]) -> list[Table]:
    words = [columns for sentence in sentences for columns in sentence.columns]
    forest = Forest.of_trees(sentence.tree for sentence in sentences)
    clues = clues_of(
        Clue(forest.strings, forest.forms),
        Clue(*interned(list(map(tag_of, words)))),
        Clue(*interned([columns[7] for columns in words])),
        np.where(forest.parents < 0, np.arange(len(words)), forest.parents),
    )
    values = {
        name: np.array([*strings, ""], object)[numbers]
        for name, (strings, numbers) in clues.items()
    }
    gold, predicted = [columns[5] or "_" for columns in words], ["_"] * len(words)
    tables = []
    for others, least_gain in _TABLES:
        names = ["tag", *others]
        cases = list(map("\t".join, zip(*(values[name] for name in names), strict=True)))
        entries = _entries(cases, gold, predicted, least_gain)
        tables.append(Table(names, {c: entries[c] for c in sorted(entries) if _storable(c, names)}))
        predicted = list(map(tables[-1].features.get, cases, predicted))
    return tables


def _entries(
    cases: Sequence[str], gold: Sequence[str], predicted: Sequence[str], least_gain: int
) -> dict[str, str]:
    """The cases whose commonest features are right more often than the predictions so far.

    A tag gets entries only if they also help words that are left out of the count. Otherwise a
    verb that was mostly seen after `I` would be in the first person after any subject.
    """
    outcomes: dict[str, Outcomes] = defaultdict(Counter)
    for (case, features, guess), count in Counter(zip(cases, gold, predicted, strict=True)).items():
        outcomes[case][features, guess == features] += count
    entries, held_out_gains = {}, Counter[str]()
    for case, seen in outcomes.items():
        if all(was_right for _, was_right in seen):
            continue
        if entry := _entry(seen, least_gain):
            entries[case] = entry
        for (features, was_right), count in seen.items():
            if entry := _entry(seen - Counter([(features, was_right)]), least_gain):
                held_out_gains[_tag(case)] += count * ((entry == features) - was_right)
    return {case: entry for case, entry in entries.items() if held_out_gains[_tag(case)] > 0}


def _entry(seen: Outcomes, least_gain: int) -> str | None:
    counts: Counter[str] = Counter()
    for (features, _), count in seen.items():
        counts[features] += count
    right = sum(count for (_, was_right), count in seen.items() if was_right)
    return next((best for best, n in counts.most_common(1) if n - right >= least_gain), None)


def _tag(case: str) -> str:
    return case.partition("\t")[0]


def _storable(case: str, names: Sequence[str]) -> bool:
    values = zip(names, case.split("\t"), strict=True)
    return all(is_plain_word(value) for name, value in values if value and name in _OF_WORDS)
