from random import Random

import pytest

from tests.treeops.english import english
from tests.treeops.sentences import sentence
from treeops import Tree, apply_edits, reinflect, sample_edits

FOX = "fox/3/nsubj/NN hunts/0/root/VBZ/hunt"
FOXES = "foxes/3/nsubj/NNS/fox hunt/0/root/VBP"


def edited(words, **rules):
    return apply_edits(english(words), rules).text


@pytest.mark.parametrize(
    ("one", "several"),
    [("Every", "All"), ("Each", "All"), ("Another", "Other"), ("That", "Those"), ("No", "No")],
)
def test_a_determiner_follows_its_noun(one, several):
    assert edited(f"{one}/2/det {FOX}", nsubj="plural") == f"{several} foxes hunt"


@pytest.mark.parametrize(
    ("first", "expected"),
    [
        ("All/2/det", "Every fox hunts"),
        ("Both/2/det", "Each fox hunts"),
        ("Several/2/amod", "One fox hunts"),
        ("Nine/2/nummod/NUM", "Nine foxes hunt"),
    ],
)
def test_a_quantifier_changes_and_a_numeral_fixes_the_number(first, expected):
    assert edited(f"{first} {FOXES}", nsubj="singular") == expected


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (
            "The/2/det owl/6/nsubj/NN which/4/nsubj hoots/2/acl:relcl/VBZ/hoot is/6/cop/VBZ/be "
            "old/0/root/ADJ",
            "The owls which hoot are old",
        ),
        (
            "We/2/nsubj like/0/root/VBP the/4/det cook/2/obj/NN who/7/nsubj:pass "
            "was/7/aux:pass/VBD/be hired/4/acl:relcl/VBN/hire and/9/cc sings/7/conj/VBZ/sing",
            "We like the cooks who were hired and sing",
        ),
        (
            "The/2/det tune/0/root/NN that/5/obj Bo/5/nsubj/NNP hums/2/acl:relcl/VBZ/hum",
            "The tunes that Bo hums",
        ),
        (
            "The/2/det hen/4/nsubj/NN has/4/aux/VBZ/have fled/0/root/VBN/flee and/6/cc "
            "hides/4/conj/VBZ/hide but/9/cc Bo/9/nsubj/NNP looks/4/conj/VBZ/look",
            "The hens have fled and hide but Bo looks",
        ),
        (
            "The/2/det hen/3/nsubj/NN clucks/0/root/VBZ/cluck and/5/cc pecks/3/conj/NNS/peck",
            "The hens cluck and peck",
        ),
        (
            "Bo/4/nsubj/NNP or/3/cc hen/1/conj/NN wins/0/root/VBZ/win",
            "Bo or hens win",
        ),
        (
            "There/2/expl is/0/root/VBZ/be n't/2/advmod/PART/not a/5/det seat/2/nsubj/NN",
            "There aren't any seats",
        ),
        (
            "Such/3/det:predet/DET a/3/det cat/4/nsubj/NN licks/0/root/VBZ/lick itself/4/obj",
            "Such cats lick themselves",
        ),
        (
            "The/2/det cat/4/nmod:poss/NN 's/2/case/PART luggage/6/nsubj/NN is/6/cop/VBZ/be "
            "lost/0/root/ADJ",
            "The cats' luggage is lost",
        ),
    ],
)
def test_all_that_agrees_with_a_noun_follows_it(words, expected):
    assert edited(words, **{"*[upos=NOUN]": "plural"}) == expected


def test_conjoined_verbs_share_a_tense_and_an_auxiliary():
    words = "Bo/2/nsubj/NNP runs/0/root/VBZ/run and/4/cc swims/2/conj/VBZ/swim"
    assert edited(words, root="past") == "Bo ran and swam"
    assert edited(words, root="have") == "Bo has run and swum"


def test_an_auxiliary_takes_the_place_of_the_finite_verb():
    negated = "We/4/nsubj did/4/aux/VBD/do n't/4/advmod/PART/not go/0/root/VB"
    assert edited(negated, root="have") == "We hadn't gone"
    assert edited(negated, root="do") == "We didn't go"
    assert edited("Is/3/cop/VBZ/be it/3/nsubj red/0/root/ADJ", root="must") == "Must it be red"
    was_not = english("I/4/nsubj was/4/cop/VBD/be n't/4/advmod/PART/not in/0/root/ADV")
    assert apply_edits(was_not, {"root": "present"}).words == ["I", "am", "not", "in"]


def test_a_pronoun_has_the_case_of_its_noun():
    words = "The/2/det cats/4/nmod:poss/NNS/cat '/2/case/PART bed/0/root/NN"
    assert edited(words, **{"nmod:poss": "pronoun"}) == "Their bed"


def test_penn_tags_stand_in_for_features():
    tree = english(f"The/2/det {FOX}")
    columns = tree.forms, tree.heads, tree.relations, tree.lemmas
    tagged = Tree(*columns, upos=tree.upos, xpos=["DT", "NN", "VBZ"])
    assert apply_edits(tagged, {"nsubj": "plural"}).text == "The foxes hunt"


def test_rules_that_are_drawn_for_another_language_can_be_applied():
    tree = sentence("Il dormait", "Il/2/nsubj/PRON/lui dormait/0/root/VERB/dormir/Tense=Imp")
    for seed in range(50):
        assert "dormait" in apply_edits(tree, sample_edits(tree, Random(seed))).words


@pytest.mark.parametrize("pattern", ["nsubj", "*[upos=NOUN]"])
def test_a_compound_that_the_parser_has_split_takes_its_plural_inside(pattern):
    hanger = english("A/4/det hanger/4/compound/NN -/2/punct on/5/nsubj/NN waits/0/root/VBZ/wait")
    assert apply_edits(hanger, {pattern: "plural"}).text == "Some hangers-on wait"
    assert reinflect(hanger, 3, "Number=Plur").forms[1:4] == ("hangers", "-", "on")
    son = english("son/6/nsubj/NN -/5/punct in/5/case -/3/punct law/1/nmod/NN is/0/root/VBZ/be")
    assert apply_edits(son, {pattern: "plural"}).words == ["sons", "-", "in", "-", "law", "are"]


def test_a_noun_with_one_form_takes_its_verb_along_whatever_its_tag():
    assert edited("This/2/det deer/3/nsubj/NNS runs/0/root/VBZ/run", nsubj="plural") == (
        "These deer run"
    )


def test_an_s_that_was_parsed_as_a_possessive_can_be_the_finite_verb():
    eaten = "The/2/det hen/4/nsubj/NN 's/2/case/PART eaten/0/root/VBN/eat it/4/obj"
    assert edited(eaten, root="past") == "The hen had eaten it"
    assert edited(eaten, nsubj="plural") == "The hens have eaten it"
    possessive = "The/2/det hen/5/nsubj/NN 's/2/case/PART is/5/aux/VBZ/be eaten/0/root/VBN/eat"
    assert edited(possessive, root="past") == "The hen's was eaten"
