import dataclasses
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.treeops.english import english
from tests.treeops.sentences import sentence
from tests.treeops.strategies import transformations, untidy_trees
from treeops import (
    Edited,
    TreeopsError,
    apply_edits,
    change,
    delete,
    find,
    insert,
    move,
    move_tags,
    parse_conllu,
    reinflect,
    replace,
    rewrite,
    take,
    to_conllu,
)

TREE = english(
    "An/3/det old/3/amod owl/4/nsubj/NN saw/0/root/VBD/see Bo/4/obj/NNP Li/5/flat/NNP ./4/punct"
)
TAGS = ["B-A", "I-A", "I-A", "O", "B-P", "I-P", "O"]


@pytest.mark.parametrize(
    ("edited", "text", "tags"),
    [
        (delete(TREE, 1), "An owl saw Bo Li.", "B-A I-A O B-P I-P O"),
        (move(TREE, 4, before=2), "Bo Li an old owl saw.", "B-P I-P B-A I-A I-A O O"),
        (take(TREE, 4), "Bo Li", "B-P I-P"),
        (replace(TREE, 2, "we"), "We saw Bo Li.", "O O B-P I-P O"),
        (change(TREE, 1, form="big"), "A big owl saw Bo Li.", "B-A I-A I-A O B-P I-P O"),
        (reinflect(TREE, 3, "Tense=Pres"), "An old owl sees Bo Li.", "B-A I-A I-A O B-P I-P O"),
        (
            insert(TREE, "too", head=3, relation="advmod", after=4),
            "An old owl saw Bo Li too.",
            "B-A I-A I-A O B-P I-P O O",
        ),
        (rewrite(TREE, {"nsubj": "ignore-dep"}), "Saw Bo Li.", "O B-P I-P O"),
        (
            apply_edits(TREE, {"root": "have", "amod": "drop", "obj": "front"}),
            "Bo Li an owl had seen.",
            "B-P I-P B-A I-A O O O",
        ),
    ],
)
def test_every_edit_gives_text_a_tree_and_an_alignment(edited, text, tags):
    assert type(edited) is Edited and edited.source is TREE
    assert edited.text == edited.tree.text == text
    assert move_tags(TAGS, edited) == tags.split()
    (read,) = parse_conllu(to_conllu(edited))
    assert read == edited == edited.to_tree(repaired=True) and hash(read) == hash(edited)
    copy = pickle.loads(pickle.dumps(edited))
    assert (copy.text, copy.words, copy.alignment) == (text, edited.words, edited.alignment)
    assert dataclasses.replace(edited, document="d").document == "d"


def test_the_tree_of_edit_rules_has_their_columns_and_can_be_edited():
    edited = apply_edits(TREE, {"nsubj": "plural", "root": "must"})
    assert edited.text == "Some old owls must see Bo Li."
    assert find(edited, "aux").head == find(TREE, "root")
    assert find(edited, "nsubj").features == {"Number": "Plur"}
    assert delete(edited, find(TREE, "amod")).text == "Some owls must see Bo Li."


def test_tags_follow_a_series_of_edits():
    shorter = delete(TREE, 1)
    moved = rewrite(shorter, order="ovs")
    expected = ["B-P", "I-P", "O", "B-A", "I-A", "O"]
    assert move_tags(TAGS, moved) == move_tags(move_tags(TAGS, shorter), moved) == expected


def test_tags_that_fit_two_trees_of_a_series_need_their_source():
    moved = rewrite(TREE, order="ovs")
    shorter = delete(moved, find(TREE, "amod"))
    with pytest.raises(TreeopsError, match="as `source`"):
        move_tags(TAGS, shorter)
    expected = ["B-P", "I-P", "O", "B-A", "I-A", "O"]
    assert move_tags(TAGS, shorter, source=TREE) == expected
    assert move_tags(move_tags(TAGS, moved), shorter, source=moved) == expected
    with pytest.raises(TreeopsError, match="needs the result of an edit"):
        move_tags(TAGS, TREE)


def test_the_repaired_tree_has_an_alignment_of_its_own():
    tree = sentence("Sadly, Bo ran", "Sadly/4/advmod ,/4/punct Bo/4/nsubj ran/0/root")
    edited = rewrite(tree, {"advmod": "ignore-dep"})
    assert (edited.words, edited.alignment) == ([",", "Bo", "ran"], [1, 2, 3])
    assert (edited.tree.words, edited.tree.alignment) == (["Bo", "ran"], [2, 3])


@given(untidy_trees(), transformations, st.sampled_from(["drop", "bare", "front", "of", "phrase"]))
def test_any_rules_give_a_valid_tree(tree, rules, edit):
    for edited in rewrite(tree, rules), apply_edits(tree, {"obj": edit}):
        assert list(edited.to_tree().forms) == edited.words
        assert [head == 0 for head in edited.heads] == [name == "root" for name in edited.relations]
        assert len(set(edited.word_ids)) == len(edited) == len(edited.tree.alignment)
