import pytest
from hypothesis import given

from tests.treeops.sentences import sentence
from tests.treeops.strategies import untidy_trees
from treeops import Operation, change, delete, insert, move, reinflect, rewrite, to_conllu

APPLE = sentence(
    "Bo ate a red apple.", "Bo/2/nsubj ate/0/root a/5/det red/5/amod apple/2/obj ./2/punct"
)


@given(untidy_trees())
def test_an_unchanged_sentence_stays_unchanged(tree):
    same = change(tree, 0)
    assert same == tree and [t[:3] for t in same.multiwords] == [t[:3] for t in tree.multiwords]
    written = to_conllu(tree).split("\n")[0].removeprefix("# text = ")
    assert same.text == rewrite(tree).text
    assert same.text.replace(" ", "") == written.replace(" ", "")


def test_text_is_repaired_and_words_are_not():
    rewritten = rewrite(APPLE, {"amod": "ignore-dep"}, order="ovs")
    assert rewritten.text == "An apple ate Bo."
    assert rewritten.words == ["a", "apple", "ate", "Bo", "."]


@pytest.mark.parametrize(
    ("article", "forms"),
    [
        ("an", "old hour honest unripe unimportant éclair FBI MP3 X-ray 8 80th 11 1800s 18,000"),
        ("a", "big hotel user unique European one-off NASA UK U-turn 1 110 7 yellow SMALL"),
    ],
)
def test_the_article_follows_the_sound(article, forms):
    for form in forms.split():
        assert change(APPLE, 3, form=form).text == f"Bo ate {article} {form} apple."


def test_only_an_english_article_with_a_new_neighbour_changes():
    slip = sentence("a old cat ran off", "a/3/det old/3/amod cat/4/nsubj ran/0/root off/4/advmod")
    assert delete(slip, -1).text == "a old cat ran"
    portuguese = sentence("a boa amiga", "a/3/det/DET/o boa/3/amod/ADJ/bom amiga/0/root/NOUN")
    spanish = sentence("a mi amigo", "a/3/case mi/3/det amigo/0/root")
    assert (delete(portuguese, 1).text, delete(spanish, 1).text) == ("a amiga", "a amigo")
    the = sentence("the egg", "the/2/det egg/0/root")
    assert rewrite(the, {"det": Operation("one", "a {head}")}).text == "an egg"


@pytest.mark.parametrize(
    ("subject", "moved"),
    [
        ("Dogs/2/nsubj/NOUN/dog", "dogs"),
        ("Dogs/2/nsubj/NOUN", "dogs"),
        ("They/2/nsubj", "they"),
        ("Rose/2/nsubj/PROPN/rose", "Rose"),
        ("Rose/2/nsubj", "Rose"),
        ("Italians/2/nsubj/NOUN/Italian", "Italians"),
        ("I/2/nsubj/PRON/I", "I"),
        ("CEOs/2/nsubj/NOUN/ceo", "CEOs"),
        ("eBay/2/nsubj/PROPN", "eBay"),
    ],
)
def test_the_capital_stays_first_and_a_name_keeps_its_own(subject, moved):
    form = subject.partition("/")[0]
    tree = sentence(f"{form} sell tea.", f"{subject} sell/0/root tea/2/obj ./2/punct")
    assert rewrite(tree, order="ovs").text == f"Tea sell {moved}."
    assert move(move(tree, 0, after=1), 1, before=0).text == tree.text


def test_no_capital_is_made_up():
    quiet = sentence("we sell tea", "we/2/nsubj sell/0/root tea/2/obj")
    assert rewrite(quiet, order="ovs").text == "tea sell we"
    assert rewrite(APPLE, {"obj": Operation("tag", "{label} {head}")}).text == "obj Bo ate."


@pytest.mark.parametrize("first", [1, 3, 5])
@pytest.mark.parametrize("second", [1, 3, 5])
def test_an_aside_takes_both_its_commas_wherever_they_hang(first, second):
    words = f"Bo/5/nsubj ,/{first}/punct Jr/1/appos ,/{second}/punct ran/0/root ./5/punct"
    tree = sentence("Bo, Jr, ran.", words)
    assert delete(tree, 2).text == rewrite(tree, {"appos": "ignore-dep"}).text == "Bo ran."
    if first != 5:
        assert rewrite(tree, order="vso").text == "Ran Bo, Jr."


def test_a_comma_stays_while_it_sets_something_off():
    tree = sentence(
        "Today, sadly, we ate figs, nuts, and jam.",
        """Today/6/obl/NOUN/today ,/6/punct sadly/6/advmod ,/6/punct we/6/nsubj ate/0/root
        figs/6/obj ,/7/punct nuts/7/conj ,/7/punct and/12/cc jam/7/conj ./6/punct""",
    )
    assert delete(tree, 0).text == "Sadly, we ate figs, nuts, and jam."
    assert delete(tree, [2, 8]).text == "Today, we ate figs, and jam."
    assert delete(tree, [0, 2, 8, 11]).text == "We ate figs."


def test_contractions_are_spelt_for_their_new_neighbours():
    cannot = sentence("We can't go", "We/4/nsubj ca/4/aux/AUX/can n't/4/advmod/PART/not go/0/root")
    assert delete(cannot, 2).text == "We can go"
    assert move(cannot, 1, before=0).text == "Can we not go"
    assert move(cannot, [1, 2], before=0).text == "Can't we go"
    assert change(cannot, 1, form="will").text == "We won't go"
    assert change(cannot, 1, form="may").text == "We may not go"
    assert insert(delete(cannot, 2), "n't", head=2, relation="advmod", after=1).text == cannot.text
    toy = sentence("cat's toy", "cat/3/nmod:poss/NOUN/cat/Number=Sing 's/1/case toy/0/root")
    assert reinflect(toy, 0, "Number=Plur").text == "cats' toy"
