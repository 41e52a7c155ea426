"""Unfolding and evaluation, beside the oracle."""

import timeit

import conllu
import pytest

from tests import oracle
from tests.treeops.strategies import chain, for_oracle, star
from treeops import Evaluator, RuleSampler, read_conllu, transform, unfold

# As in timeit. The collector's cost follows all that the process holds, not the work.
pytestmark = pytest.mark.benchmark(disable_gc=True)


@pytest.fixture(scope="module")
def cases(ewt_train):
    trees = list(read_conllu(ewt_train))
    sampler = RuleSampler({relation for tree in trees for relation in tree.relations})
    return [(tree, sampler.sample(tree)) for tree in trees]


def seconds(work):
    return min(timeit.repeat(work, number=1, repeat=3))


def test_unfolding_and_evaluation_beside_the_oracle(benchmark, cases):
    evaluate = Evaluator(str, " ".join).evaluate
    unfolded = [(unfold(tree), rules) for tree, rules in cases]
    sentences = [(for_oracle(tree), rules) for tree, rules in cases]
    benchmark.pedantic(lambda: [evaluate(unfold(tree), rules) for tree, rules in cases], rounds=3)
    rates = {
        "oracle": seconds(lambda: [oracle.transform(*case) for case in sentences]),
        "unfold": seconds(lambda: [unfold(tree) for tree, _ in cases]),
        "evaluate": seconds(lambda: [evaluate(*case) for case in unfolded]),
        "unfold and evaluate": benchmark.stats.stats.min,
        "transform": seconds(lambda: [transform(*case) for case in cases]),
    }
    rates = {name: round(len(cases) / time) for name, time in rates.items()}
    benchmark.extra_info.update(rates)
    print(f"\nsentences a second: {rates}")
    assert rates["unfold and evaluate"] > 2 * rates["oracle"]


@pytest.mark.parametrize("shape", [chain, star])
def test_time_is_linear_in_the_tree(benchmark, shape):
    small, large = shape(10_000), shape(100_000)
    benchmark.pedantic(transform, (large, {"obj": "bracket-5"}), rounds=3)
    growth = benchmark.stats.stats.min / seconds(lambda: transform(small, {"obj": "bracket-5"}))
    print(f"\n{shape.__name__}: 10 times the words take {growth:.1f} times as long")
    assert growth < 30  # Quadratic would be 100. The processor's caches account for the rest.


def test_reading_beside_the_conllu_library(benchmark, ewt_train):
    def theirs():
        with open(ewt_train, encoding="utf-8") as file:
            return list(conllu.parse_incr(file))

    benchmark.pedantic(lambda: list(read_conllu(ewt_train)), rounds=3)
    ratio = seconds(theirs) / benchmark.stats.stats.min
    print(f"\nreading CoNLL-U: {ratio:.1f} times as fast as the conllu library")
    assert ratio >= 3
