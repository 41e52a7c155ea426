from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.treeops.sentences import sentence
from tests.treeops.strategies import chain, untidy_trees
from treeops import EDITS, TreeopsError, apply_edits, edit_at_random, sample_edits
from treeops.edit_rules.applying import EDITS_BY_KIND
from treeops.english.language import is_english
from treeops.patterns import words_by_pattern

PRESENT = "Mood=Ind|Number=Sing|Person=3|Tense=Pres|VerbForm=Fin"
FEEDS = sentence(
    "This child feeds geese in New York.",
    f"""This/2/det/DET/this child/3/nsubj/NOUN/child/Number=Sing feeds/0/root/VERB/feed/{PRESENT}
    geese/3/obj/NOUN/goose/Number=Plur in/7/case/ADP New/7/compound/PROPN York/3/obl/PROPN
    ./3/punct/PUNCT""",
)
KNOW = sentence(
    "I know that she is old today.",
    f"""I/2/nsubj/PRON/I/Number=Sing|Person=1
    know/0/root/VERB/know/Mood=Ind|Number=Sing|Person=1|Tense=Pres|VerbForm=Fin that/6/mark/SCONJ
    she/6/nsubj/PRON/she/Number=Sing|Person=3 is/6/cop/AUX/be/{PRESENT} old/2/ccomp/ADJ
    today/6/obl/NOUN ./2/punct/PUNCT""",
)


@pytest.mark.parametrize(
    ("tree", "rules", "expected"),
    [
        (FEEDS, {"nsubj": "plural"}, "These children feed geese in New York ."),
        (FEEDS, {"obj": "singular", "root": "past"}, "This child fed goose in New York ."),
        (FEEDS, {"root": "have", "nsubj": "plural"}, "These children have fed geese in New York ."),
        (FEEDS, {"root": "do", "obj": "pronoun"}, "This child does feed them in New York ."),
        (FEEDS, {"root": "gerund", "obl": "drop"}, "This child feeding geese ."),
        (FEEDS, {"obl": "bare", "obj": "of"}, "This child feeds of geese York ."),
        (FEEDS, {"obl": "front", "nsubj": "back"}, "in New York feeds geese This child ."),
        (FEEDS, {"obl": "after-head"}, "This child feeds in New York geese ."),
        (FEEDS, {"obl": "phrase-label"}, "This child feeds geese [ obl in New York ] ."),
        (FEEDS, {"*[upos=PROPN]": "run-tag"}, "This child feeds geese in ( PROPN New York ) ."),
        (KNOW, {"nsubj": "other-case"}, "Me know that her is old today ."),
        (KNOW, {"root": "be", "ccomp": "past"}, "I am known that she was old today ."),
        (KNOW, {"ccomp": "must"}, "I know that she must be old today ."),
        (KNOW, {"obl": "front"}, "I know that today she is old ."),
    ],
)
def test_edits(tree, rules, expected):
    assert " ".join(apply_edits(tree, rules).words) == expected
    assert apply_edits(tree, dict(reversed(rules.items()))) == apply_edits(tree, rules)


def test_a_changed_form_is_aligned_and_an_added_word_is_not():
    edited = apply_edits(FEEDS, {"root": "must", "obl": "drop", "obj": "front"})
    assert edited.alignment == [3, 0, 1, None, 2, 7]


def test_what_cannot_be_edited_is_refused():
    with pytest.raises(TreeopsError, match="Did you mean 'plural'"):
        apply_edits(FEEDS, {"obj": "plurals"})
    with pytest.raises(TreeopsError, match="past needs UPOS"):
        apply_edits(chain(3), {"root": "past"})
    with pytest.raises(TreeopsError, match="up to 512 words"):
        apply_edits(chain(513), {"obj": "drop"})


tagged_trees = untidy_trees().filter(lambda tree: tree.upos and is_english(tree))
patterns = st.sampled_from(["*", "root", "obj", "nsubj", "nmod:*", "*[upos=NOUN]"])


@given(tagged_trees, st.dictionaries(patterns, st.sampled_from(list(EDITS))))
def test_no_word_doubles_and_brackets_never_cross(tree, rules):
    words, alignment = apply_edits(tree, rules)
    kept = [origin for origin in alignment if origin is not None]
    assert len(set(kept)) == len(kept) > 0
    if not {*EDITS_BY_KIND["drop"], "pronoun"} & {*rules.values()}:
        assert len(kept) == len(tree)
    unclosed = []
    for word in (word for word, origin in zip(words, alignment, strict=True) if origin is None):
        if word in ("(", "["):
            unclosed.append(word)
        elif word in (")", "]"):
            assert unclosed.pop() + word in ("()", "[]")
    assert not unclosed


def test_sampled_rules_change_the_sentence_and_use_every_edit():
    used = set()
    for seed in range(800):
        tree = (FEEDS, KNOW)[seed % 2]
        rules = sample_edits(tree, Random(seed))
        assert len(rules) <= 3
        assert len(rules) != 1 or apply_edits(tree, rules).words != list(tree.forms)
        used.update(rules.values())
    assert used == EDITS.keys()


def test_a_random_edit_is_what_its_rules_give_when_they_are_applied_anew():
    for seed in range(800):
        tree = (FEEDS, KNOW)[seed % 2]
        rules, edited, chosen = edit_at_random(tree, Random(seed))
        anew = apply_edits(tree, rules)
        assert (edited.words, edited.alignment, edited.text) == (*anew, anew.text)
        assert chosen == words_by_pattern(tree, rules)
