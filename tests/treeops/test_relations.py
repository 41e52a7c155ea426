import pytest

from tests.treeops.english import english
from treeops import (
    Evaluator,
    Tree,
    TreeopsError,
    apply_edits,
    find,
    rewrite,
    tagset_of,
    to_conllu,
    transform,
    unfold,
)
from treeops.cli import main

UD = english("Owls/2/nsubj/NNS/owl eat/0/root/VBP mice/2/obj/NNS/mouse at/5/case dusk/2/obl/NN")
SPACY = english(
    "Owls/2/nsubj/NNS/owl eat/0/ROOT/VBP mice/2/dobj/NNS/mouse at/2/prep/ADP dusk/4/pobj/NN"
)
USES = [
    lambda tree, pattern: transform(tree, {pattern: "ignore-dep"}),
    lambda tree, pattern: Evaluator(str, " ".join).evaluate(unfold(tree), {pattern: "ignore-dep"}),
    lambda tree, pattern: rewrite(tree, order=[pattern, "head"]).words,
    lambda tree, pattern: apply_edits(tree, {pattern: "drop"}).words,
    lambda tree, pattern: find(tree, pattern).form,
]


@pytest.mark.parametrize("use", USES)
def test_a_relation_is_found_by_either_of_its_names(use):
    assert "mice" not in transform(SPACY, {"obj": "ignore-dep"})
    for pattern in "obj", "obj:*", "obj[upos=NOUN]", "dobj":
        assert use(SPACY, pattern) == use(UD, pattern) == use(UD, "obj")


def test_a_rule_for_the_trees_own_name_wins():
    assert transform(SPACY, {"obj": "ignore-dep", "dobj": "concat"}) == list(SPACY.forms)


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize(
    ("tree", "pattern", "message"),
    [
        (UD, "nsbj", "no such relation. Did you mean 'nsubj'"),
        (UD, "advmd:*", "Did you mean 'advmod'"),
        (UD, "nmod:pos[upos=PRON]", "Did you mean 'nmod:poss'"),
        (SPACY, "object", "no such relation"),
        (SPACY, "obl", "spaCy's English relations, with prep in its place"),
        (UD, "pobj", "the relations of UD, with obl in its place"),
    ],
)
def test_a_relation_that_the_tree_cannot_have_is_refused(use, tree, pattern, message):
    with pytest.raises(TreeopsError, match=message):
        use(tree, pattern)


def test_a_sentence_may_lack_a_real_relation():
    assert find(UD, "xcomp", "obl:arg", "nmod:gmod") is None
    assert find(SPACY, "obl", "prep").form == "at"
    assert find(Tree(["Bo", "ran"], [2, 0], ["sb", "root"]), "oa") is None
    own = Tree(UD.forms, UD.heads, UD.relations, tagset=tagset_of((), (), (), ["topic"]))
    assert find(own, "topic") is None


def test_verbs_agree_in_spacys_trees():
    passive = english(
        "The/2/det owl/4/nsubjpass/NN was/4/auxpass/VBD/be seen/0/ROOT/VBN/see and/4/cc "
        "hides/4/conj/VBZ/hide"
    )
    for pattern in "nsubj:pass", "nsubj:*", "nsubjpass":
        assert apply_edits(passive, {pattern: "plural"}).text == "The owls were seen and hide"
    there = english("There/2/expl is/0/ROOT/VBZ/be an/4/det owl/2/attr/NN")
    assert apply_edits(there, {"attr": "plural"}).text == "There are some owls"


def test_the_command_takes_uds_names_for_spacys(tmp_path, capsys):
    (tmp_path / "trees").write_text(to_conllu(SPACY), encoding="utf-8")
    assert main(["apply", str(tmp_path / "trees"), "--rule", "obj=ignore-dep"]) == 0
    assert capsys.readouterr() == ("Owls eat at dusk\n", "")
