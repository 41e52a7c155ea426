import pytest

from tests.treeops.english import english
from tests.treeops.sentences import sentence
from treeops import (
    Tree,
    apply_edits,
    auxiliary_lemmas,
    change,
    delete,
    insert,
    move,
    reinflect,
    rewrite,
)


@pytest.mark.parametrize("lemma", ["be", "have", "'s"])
@pytest.mark.parametrize(
    ("relation", "rest", "present", "past"),
    [
        ("aux", "been/0/root/VBN/be", "has", "had"),
        ("aux", "eaten/0/root/VBN/eat", "has", "had"),
        ("aux:pass", "arrived/0/root/VBN/arrive", "has", "had"),
        ("aux:pass", "broken/0/root/VBN/break it/3/obj", "has", "had"),
        ("aux:pass", "broken/0/root/VBN/break", "is", "was"),
        ("aux", "eating/0/root/VBG/eat", "is", "was"),
        ("cop", "red/0/root/ADJ", "is", "was"),
    ],
)
def test_the_tree_says_what_s_stands_for(lemma, relation, rest, present, past):
    tree = english(f"It/3/nsubj 's/3/{relation}/VBZ/{lemma} {rest}")
    assert auxiliary_lemmas(tree) == {1: {"has": "have", "is": "be"}[present]}
    assert insert(tree, "now", head=2, relation="advmod", after=0).forms[2] == present
    assert rewrite(tree, {"nsubj": "ignore-dep"}).text.startswith(present.capitalize())
    assert reinflect(tree, 1, "Tense=Past").forms[1] == past
    assert apply_edits(tree, {"root": "past"}).words[1] == past


def test_d_is_had_or_would():
    for verb, full in ("left/0/root/VBN/leave", "Had"), ("leave/0/root/VB", "Would"):
        tree = english(f"We/3/nsubj ’d/3/aux/AUX/would {verb}")
        assert move(tree, 1, before=0).forms[0] == full


@pytest.mark.parametrize(
    ("subject", "rest", "expected"),
    [
        ("I", "cop/VBZ/be n't/4/advmod/PART/not late/0/root/ADJ", "I am late"),
        ("They", "cop/VBZ/be n't/4/advmod/PART/not late/0/root/ADJ", "They are late"),
        ("It", "aux/VBP/be n't/4/advmod/PART/not raining/0/root/VBG/rain", "It is raining"),
        ("She", "aux/VBZ/be n't/4/advmod/PART/not eaten/0/root/VBN/eat", "She has eaten"),
    ],
)
def test_aint_without_its_not_agrees_with_its_subject(subject, rest, expected):
    tree = english(f"{subject}/4/nsubj ai/4/{rest}")
    assert delete(tree, 2).text == apply_edits(tree, {"advmod": "drop"}).text == expected
    assert move(tree, [1, 2], before=0).text.startswith("Ain't")


@pytest.mark.parametrize(
    ("article", "forms"),
    [
        ("an", "fMRI sRGB LED SUV HIV NSAID LLMs NYPD SQLite eBook"),
        ("a", "SIM ROM LAN FAT STEM SCSI UUID UN uPVC Sgt SaaS"),
    ],
)
def test_the_article_before_an_abbreviation(article, forms):
    tree = english("a/3/det new/3/amod part/0/root/NN")
    for form in forms.split():
        assert change(tree, 1, form=form).text == f"{article} {form} part"


@pytest.mark.parametrize(
    ("first", "moved"),
    [
        *((name, name) for name in ("Brazilian", "Edwardian", "Swiss", "Jewish", "Sudanese")),
        *((word, word.lower()) for word in ("Civilian", "Vegetarian", "Clean", "Foolish")),
    ],
)
def test_an_adjective_from_a_name_keeps_its_capital(first, moved):
    tree = english(f"{first}/2/amod cooks/3/nsubj/NNS/cook like/0/root/VBP tea/3/obj/NN")
    assert rewrite(tree, order="ovs").text == f"Tea like {moved} cooks"
    assert apply_edits(tree, {"obj": "front"}).text == f"Tea {moved} cooks like"


def test_the_first_word_of_a_name_keeps_its_capital():
    tree = english("New/2/amod Delhi/3/nsubj/NNP grows/0/root/VBZ/grow")
    assert rewrite(tree, order="vso").text == "Grows New Delhi"


@pytest.mark.parametrize(
    ("words", "text"),
    [
        ("the cats ' toys and the hens ' eggs", "the cats' toys and the hens' eggs"),
        ("a ' fine ' day", "a 'fine' day"),
        ("a `` fine '' day", "a ``fine'' day"),
        ("pay € 5 or ₹ 400 or 6 € now", "pay €5 or ₹400 or 6 € now"),
        ("we got 'em in '99 and it 's gone", "we got 'em in '99 and it's gone"),
        ("goin' on , and / or gon na go", "goin' on, and/or gonna go"),
    ],
)
def test_a_tree_without_spacing_gets_that_of_english(words, text):
    forms = words.split()
    is_possessive = [
        b.endswith("s") and f == "'" for b, f in zip(["", *forms], forms, strict=False)
    ]
    relations = ["case" if possessive else "dep" for possessive in is_possessive]
    assert rewrite(Tree(forms, range(len(forms)), relations)).text == text


def test_a_hyphen_joins_and_a_dash_does_not():
    hyphen = english("well/3/advmod/ADV -/1/punct fed/4/amod cats/0/root/NNS")
    dash = english("Go/0/root/VB -/4/punct we/4/nsubj wait/1/parataxis/VBP")
    assert (rewrite(hyphen).text, rewrite(dash).text) == ("well-fed cats", "Go - we wait")


def test_an_abbreviation_at_the_end_shares_the_full_stop():
    first = sentence(
        "Acme Inc. sued Bo.", "Acme/3/nsubj Inc./1/flat sued/0/root Bo/3/obj ./3/punct"
    )
    moved = rewrite(first, order="ovs")
    assert moved.text == "Bo sued Acme Inc."
    assert rewrite(moved.tree, order="svo").text == first.text
    split = sentence("Bo left the U.K.", "Bo/2/nsubj left/0/root the/4/det U.K/2/obj ./2/punct")
    assert rewrite(split, order="ovs").text == "The U.K. left Bo."
    assert delete(split, 0).text == "Left the U.K."
