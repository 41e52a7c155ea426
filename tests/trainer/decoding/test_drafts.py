import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from step_trainer.data.examples import EncodedExample
from step_trainer.decoding.drafts import Drafter, learn_draft_rules
from step_trainer.decoding.searches import GreedySearch
from step_trainer.formats.model_card import DraftRule
from step_trainer.t5.shortlist import ShortlistedLogits

START, END, OPEN, CLOSE, EMBEDDINGS = 0, 1, 2, 3, 100
tokens = st.lists(st.integers(2, 6), max_size=30).map(lambda ids: [*ids, END])


def search(source, target, rules=(), limit=1000, rows=1):
    """The output and the proposals, for a model that writes `target`, and nonsense off its path."""
    found, drafter = GreedySearch(source, limit, START, END), Drafter(rules, EMBEDDINGS)
    proposals = []
    while not found.finished:
        proposals.append(proposal := found.propose(rows, drafter))
        prefixes = [found.ids + proposal[1 : n + 1] for n in range(len(proposal))]
        assert len(prefixes[-1]) < limit
        best = [target[len(ids)] if ids == target[: len(ids)] else 99 for ids in prefixes]
        found.advance((token, -1.0) for token in best)
    assert found.log_probability == -len(found.ids)
    return found.ids, proposals


def bracketed(words):
    pairs = zip(words[::2], words[1::2], strict=True)
    target = [token for pair in pairs for token in (OPEN, *pair, CLOSE)]
    return EncodedExample((), [*words, END], [*target, END])


@given(tokens, tokens, st.lists(st.tuples(tokens, tokens), max_size=4), st.integers(1, 40))
def test_any_rules_give_the_models_output(source, target, pairs, limit):
    rules = learn_draft_rules([EncodedExample((), *pair) for pair in pairs])
    assert search(source, target, rules, limit)[0] == target[:limit]


def test_a_model_without_rules_copies_stretches_in_any_order():
    first, second = list(range(10, 20)), list(range(20, 30))
    _, proposals = search([*first, *second, END], [*second, 50, *first, END])
    assert len(proposals) <= 6


def test_what_the_targets_insert_is_drafted():
    rules = learn_draft_rules([bracketed(range(n, n + 8)) for n in range(10, 70, 3)])
    _, source, target, *_ = bracketed(range(80, 92))
    assert len(search(source, target, rules)[1]) <= 3 < 12 <= len(search(source, target)[1])


def test_only_a_start_is_drafted_where_nothing_is_copied():
    source, target = [*range(10, 30), END], [*range(40, 80), END]
    assert all(len(proposal) == 1 for proposal in search(source, target)[1][1:])
    assert sum(map(len, search(source, target, rows=64)[1])) == len(target)


def test_a_rule_for_another_vocabulary_is_left_out():
    example = bracketed(range(10, 14))
    learnt = learn_draft_rules([bracketed(range(n, n + 4)) for n in range(10, 20)])
    rules = [DraftRule(r.context, EMBEDDINGS, 9, 9) for r in learnt]
    assert rules
    assert max(map(max, search(*example[1:3], rules)[1])) < EMBEDDINGS


def test_rules_name_only_what_many_different_pairs_insert():
    address, name, comma = [901, 902, 903], [801, 802], 6
    examples = [bracketed([*name, comma, n]) for n in range(1000, 1040)]
    for number in range(3):
        examples += [EncodedExample((), [number + 700, END], [*address, END])] * 20
    rules = learn_draft_rules(examples)
    named = {number for rule in rules for number in (*rule.context[1:], rule.action) if number >= 0}
    assert named == {OPEN, CLOSE, END, comma}


def test_rules_keep_no_order_of_common_tokens_that_few_pairs_have():
    digits = range(600, 610)
    examples = [EncodedExample((), [1000 + n, END], [digits[n % 10], END]) for n in range(60)]
    examples += [EncodedExample((), [n, END], [604, 601, 607, END]) for n in (2000, 2001, 2002)]
    for rule in learn_draft_rules(examples):
        assert len(set(digits) & {*rule.context[1:], rule.action}) <= 1


def test_the_shortlist_tells_apart_what_8_bits_cannot():
    generator = np.random.default_rng(0)
    weights = generator.normal(size=(4000, 64)).astype(np.float32)
    # More near ties than the shortest shortlist has room for.
    weights[:600] = weights[0] + generator.normal(scale=1e-3, size=(600, 64))
    hidden = np.stack([weights[0] / 2, weights[1000] / 4, *weights[-3:] / 2])
    exact, found = hidden @ weights.T, ShortlistedLogits(weights)(hidden)
    assert found.argmax(1).tolist() == exact.argmax(1).tolist()
    exact, found = (np.exp(logits - logits.max(1, keepdims=True)) for logits in (exact, found))
    assert not np.allclose(found, exact, rtol=1e-3, atol=0), "most are estimates"
    assert np.allclose(found.sum(1), exact.sum(1), rtol=1e-3)
