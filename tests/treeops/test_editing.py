from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.treeops.sentences import sentence
from tests.treeops.strategies import FORMS, chain, star, trees, untidy_trees
from treeops import (
    TreeopsError,
    change,
    delete,
    find,
    find_all,
    insert,
    move,
    parse_conllu,
    read_conllu,
    reinflect,
    replace,
    take,
    to_conllu,
)

DOOR, MAPS, CHAT = read_conllu(Path(__file__).parents[2] / "examples/tagged.conllu")
FEEDS = sentence(
    "She feeds an old goose at night.",
    """She/2/nsubj/PRON/she/Case=Nom|Gender=Fem|Number=Sing|Person=3|PronType=Prs
    feeds/0/root/VERB/feed/Mood=Ind|Number=Sing|Person=3|Tense=Pres|VerbForm=Fin an/5/det/DET/a
    old/5/amod/ADJ goose/2/obj/NOUN/goose/Number=Sing at/7/case/ADP night/2/obl/NOUN ./2/punct""",
)
SHE, VERB, AN, OLD, GOOSE, AT, NIGHT, STOP = find_all(FEEDS)


def test_words_are_found_by_pattern_and_head():
    assert find(FEEDS, "root") == VERB and find(FEEDS, "iobj") is None
    assert find_all(FEEDS, "obl", "*[upos=PRON]", head=VERB) == [SHE, NIGHT]
    assert find(FEEDS, "det", head=VERB) is None
    assert (GOOSE.head, VERB.head, GOOSE.subtree) == (VERB, None, [AN, OLD, GOOSE])
    assert (GOOSE.position, GOOSE.features, STOP.upos) == (4, {"Number": "Sing"}, None)
    with pytest.raises(TreeopsError, match="Did you mean 'NOUN'"):
        find(FEEDS, "obj[upos=NOUNS]")


def test_each_edit():
    assert take(FEEDS, GOOSE).text == "an old goose" and take(FEEDS, GOOSE).heads == (3, 3, 0)
    assert delete(FEEDS, [OLD, NIGHT]).text == "She feeds a goose."
    assert replace(FEEDS, GOOSE, "it").text == "She feeds it at night."
    assert replace(FEEDS, GOOSE, find(DOOR, "nsubj")).text == "She feeds Anna Berg at night."
    assert move(FEEDS, NIGHT, before=SHE).text == "At night she feeds an old goose."
    assert move(FEEDS, NIGHT, after=VERB).text == "She feeds at night an old goose."
    assert move(FEEDS, VERB, after=GOOSE).text == "She an old goose feeds at night."
    assert change(FEEDS, STOP, form="?").text == "She feeds an old goose at night?"
    assert change(FEEDS, NIGHT, head=GOOSE, relation="nmod").heads[6] == 5
    often = insert(FEEDS, "often", head=VERB, relation="advmod", before=VERB, upos="ADV")
    assert often.text == "She often feeds an old goose at night."
    assert (often.heads[:3], often.upos[1]) == ((3, 3, 0), "ADV")
    assert delete(CHAT, find(CHAT, "nsubj")).multiwords == ((4, 5, "du", "_"),)


def test_a_word_stays_itself_through_edits_that_make_a_passive():
    tree = replace(replace(FEEDS, SHE, GOOSE), GOOSE, SHE)
    tree = reinflect(tree, GOOSE, "Case=Acc")
    tree = insert(tree, "by", head=GOOSE, relation="case", before=GOOSE)
    tree = insert(tree, "is", head=VERB, relation="aux:pass", before=VERB)
    tree = reinflect(tree, VERB, {"VerbForm": "Part", "Tense": "Past"})
    assert tree.text == "An old goose is fed by her at night."
    assert "Mood" not in find(tree, "root").features and FEEDS.forms[1] == "feeds"
    assert reinflect(FEEDS, GOOSE, "Tense=Past").features == FEEDS.features


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda: delete(FEEDS, VERB), "deleting the root"),
        (lambda: delete(FEEDS, find(FEEDS, "iobj")), "find nothing"),
        (lambda: delete(FEEDS, 8), "no position 8"),
        (lambda: delete(FEEDS, find(DOOR, "obj")), "another tree"),
        (lambda: take(delete(FEEDS, GOOSE), OLD), "'old' is deleted"),
        (lambda: move(FEEDS, OLD), "either `before` or `after`"),
        (lambda: move(FEEDS, OLD, before=OLD), "next to itself"),
        (lambda: change(FEEDS, GOOSE, head=OLD), "its own subtree"),
        (lambda: replace(FEEDS, OLD, " "), "not blank"),
        (lambda: replace(FEEDS, OLD, "a\tb"), "no tab"),
        (lambda: reinflect(FEEDS, STOP, "Number=Plur"), "needs its UPOS"),
        (lambda: reinflect(FEEDS, VERB, "Tense=Passed"), "no feature Tense=Passed"),
    ],
)
def test_an_impossible_edit_is_refused(edit, message):
    with pytest.raises(TreeopsError, match=message):
        edit()


def edited(tree, data, pieces):
    word, other, head = (data.draw(st.sampled_from(find_all(tree))) for _ in range(3))
    place = {data.draw(st.sampled_from(["before", "after"])): other}
    edits = [
        lambda: take(tree, word),
        lambda: delete(tree, word) if word.head else tree,
        lambda: replace(tree, word, data.draw(pieces | st.just(other))),
        lambda: insert(tree, data.draw(pieces | st.just(word)), head=head, relation="obj", **place),
        lambda: move(tree, [word, head], **place) if other not in (word, head) else tree,
        lambda: change(tree, word, form=data.draw(st.sampled_from(FORMS))),
        lambda: change(tree, word, head=head) if head not in word.subtree else tree,
    ]
    return data.draw(st.sampled_from(edits))()


@given(untidy_trees(), st.data())
def test_any_sequence_of_edits_leaves_a_valid_tree_that_spells_its_text(tree, data):
    for _ in range(data.draw(st.integers(1, 6))):
        tree = edited(change(tree, 0), data, st.sampled_from(FORMS) | untidy_trees(3))
        (read,) = parse_conllu(to_conllu(tree))
        assert (read.forms, read.heads, read.multiwords) == (
            tree.forms,
            tree.heads,
            tree.multiwords,
        )
        assert [head == 0 for head in tree.heads] == [name == "root" for name in tree.relations]
        assert len(set(tree.word_ids)) == len(tree)
        lines = to_conllu(tree).split("\n")
        (uncommented,) = parse_conllu(line for line in lines if not line.startswith("#"))
        assert to_conllu(uncommented) == to_conllu(tree)


@given(trees(), st.data())
def test_edits_touch_only_their_subtree(tree, data):
    def edges(tree):
        return {(word.form, word.relation, word.head and word.head.form) for word in find_all(tree)}

    word, other = (data.draw(st.sampled_from(find_all(tree))) for _ in range(2))
    inside = [each.form for each in word.subtree]
    assert list(take(tree, word).forms) == inside
    if word.head:
        rest = delete(tree, word)
        assert list(rest.forms) == [form for form in tree.forms if form not in inside]
        back = insert(rest, word, head=word.head, relation=word.relation, after=word.head)
        assert edges(back) == edges(replace(tree, word, word)) == edges(tree)
    if other not in word.subtree:
        moved = move(tree, word, after=other)
        assert edges(moved) == edges(tree) and " ".join(inside) in moved.text
        assert moved.forms.index(other.form) < moved.forms.index(word.form)


@pytest.mark.parametrize("shape", [chain, star])
def test_a_huge_tree_is_edited(shape):
    tree = shape(10_000)
    moved = move(tree, 5000, before=0)
    assert len(delete(moved, find_all(tree, "obj"))) == 1
