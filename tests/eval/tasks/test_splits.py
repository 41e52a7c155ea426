from collections import Counter
from itertools import chain

import pytest

from step_eval.metrics.slog import accuracies_by_case
from step_eval.tasks.catalog import TASKS
from step_eval.tasks.protocol import Protocol, ProtocolChanges
from step_eval.tasks.splits import (
    Duplicates,
    Example,
    Splits,
    count_duplicates,
    draw_fold,
    draw_from,
)

EXAMPLES = [Example(f"in {n}", f"out {n}", "abc"[n % 3]) for n in range(30)]


def test_draws_are_the_same_everywhere():
    draw = draw_from(Splits(EXAMPLES), Protocol(draws=1, epochs=1, shots=4, test_size=3), seed=0)
    assert (draw.train, draw.test) == ([13, 17, 23, 28], [6, 7, 11])


def test_a_shrunk_test_set_is_fixed_and_spread_over_the_cases():
    splits, protocol = Splits(EXAMPLES, EXAMPLES), Protocol(draws=2, epochs=1, shots=4, test_size=7)
    first, second = draw_from(splits, protocol, 0), draw_from(splits, protocol, 1)
    assert first.train != second.train
    assert first.test == second.test
    assert sorted(Counter(EXAMPLES[at].case for at in first.test).values()) == [2, 2, 3]


def test_duplicates_of_text_are_counted():
    test = [Example("in 1", "out 1"), Example("in 2", "other"), Example("new", "out 3")]
    assert count_duplicates(EXAMPLES, test) == Duplicates(sources=2, pairs=1)


def test_each_slog_case_weighs_the_same():
    cases, correct = ["PP_3", "PP_3", "PP_3", "CP_3", "Q_long_mv"], [True, True, True, False, True]
    assert accuracies_by_case("a", cases, correct) == {
        "a": pytest.approx(200 / 3),
        "a/PP_3": 100,
        "a/CP_3": 0,
        "a/Q_long_mv": 100,
        "a/Recursion": 50,
        "a/Wh-questions": 100,
    }


@pytest.mark.parametrize(
    ("task", "kind", "expected"),
    [
        ("passivization", "step", (10, 100, 80, 10, 16, 1e-4, 10)),
        ("chunking", "plain", (5, 100, 80, 10, 16, 1e-4, 10)),
        ("atis-length", "step", (5, None, 30, 1, 16, 1e-4, 10)),
        ("slog", "plain", (10, None, 50, 1, 96, 1.62e-5, 10)),
        ("slog", "dep-parse", (10, None, 50, 1, 24, 9.51e-5, 10)),
        ("slog", "simple-step", (10, None, 22, 1, 72, 6.75e-5, 10)),
        ("slog", "step", (10, None, 15, 1, 48, 1.3e-5, 2.52)),
    ],
)
def test_the_defaults_are_the_papers_protocol(task, kind, expected):
    p = ProtocolChanges().applied_to(TASKS[task].protocol_for(kind))
    rates = p.learning_rate, p.prefix_learning_rate
    assert (p.draws, p.shots, p.epochs, p.scored_epochs, p.batch_size, *rates) == expected


def test_one_file_is_never_tested_on_a_copy_of_a_training_source():
    rows = [Example(f"in {n % 10}".upper() if n > 19 else f"in {n % 10}", "x") for n in range(30)]
    protocol = Protocol(draws=1, shots=4)
    train, test, _ = Splits(rows).examples(draw_from(Splits(rows), protocol, 0))
    trained = {example.source.lower() for example in train}
    assert len({example.source for example in test}) == len(test) == 2 * (10 - len(trained))
    assert not trained & {example.source.lower() for example in test}
    assert len(draw_from(Splits(rows, keeps_copies=True), protocol, 0).test) == 26


def test_folds_test_each_source_once_and_keep_its_copies_together():
    rows = [Example(f"in {n % 11}", f"out {n}") for n in range(25)] + [Example("IN  3", "other")]
    splits, protocol = Splits(rows), Protocol(draws=2, folds=4)
    dealt = []
    for draw in range(2):
        folds = [splits.examples(draw_fold(splits, protocol, draw, fold)) for fold in range(4)]
        dealt.append([[example.source for example in test] for _, test, _ in folds])
        assert sorted(chain(*dealt[-1])) == sorted({row.source for row in rows})
        for train, test, _ in folds:
            tested = {example.source for example in test}
            assert train == [row for row in rows if row.source not in tested]
            assert ("in 3" in tested) == ("IN  3" in tested) and 2 <= len(tested) <= 4
    assert dealt[0] != dealt[1]
