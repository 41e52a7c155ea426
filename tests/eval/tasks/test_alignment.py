import random

import pytest
from nltk.translate import AlignedSent, IBMModel1

from step_eval.tasks.conjuncts import Ibm1, sort_conjuncts, train_aligner


@pytest.mark.parametrize("iterations", [1, 10])
def test_ibm1_agrees_with_nltk(iterations):
    # No symbol twice in a target: NLTK counts such a symbol once, and the model's definition twice.
    rng = random.Random(0)
    targets = [rng.sample("ABCDEFGH", rng.randint(1, 5)) for _ in range(40)]
    pairs = [([*map(str.lower, t[1:]), *rng.choices("xyza", k=2)], t) for t in targets]
    theirs = IBMModel1([AlignedSent(target, source) for source, target in pairs], iterations)
    ours = Ibm1(pairs, iterations)
    for source, target in pairs:
        for symbol in target:
            row = [theirs.translation_table[symbol][word] for word in (None, *source)]
            assert [ours.probability(symbol, w) for w in (None, *source)] == pytest.approx(row)
            assert ours.posterior(symbol, source) == pytest.approx([p / sum(row) for p in row])


def test_ibm1_counts_a_repeated_symbol_each_time():
    assert Ibm1([(["a"], ["A", "A", "B"])], 1).probability("A", "a") == pytest.approx(2 / 3)


@pytest.fixture(scope="module")
def aligner():
    words = {"direct": "_nonstop all", "cheap": "_economy all", "daily": "_daily all"}
    return train_aligner([*words.items(), ("late", "_tonight all")])


def test_conjuncts_follow_the_question_at_any_depth_and_disjuncts_stay(aligner):
    form = "( or _tonight all not ( intersection _daily all _nonstop all _economy all ) )"
    assert sort_conjuncts("direct cheap daily late", form, aligner) == (
        "( or _tonight all not ( intersection _nonstop all _economy all _daily all ) )"
    )


def test_conjuncts_of_unseen_symbols_keep_their_order(aligner):
    form = "( intersection _to_2 oslo _from_2 rome )"
    assert sort_conjuncts("from rome to oslo", form, aligner) == form
