from dataclasses import replace
from pathlib import Path

import pytest

from treeops import Tree, TreeopsError, parse_conllu, read_conllu, rewrite, to_conllu, transform
from treeops.cli import main

TAGGED = Path(__file__).parents[2] / "examples/tagged.conllu"
DOOR = replace(
    next(read_conllu(TAGGED)),
    xpos=["NNP", "NNP", "VBD", "RB", "VB", "DT", "JJ", "NN", "."],
    tagset=frozenset(),
)
HELLO = Tree(["Hello", "there"], [0, 1], ["root", "advmod"], upos=["INTJ", "ADV"])
RAINS = Tree(["下", "雨"], [0, 1], ["root", "obj"], upos=["VERB", "NOUN"])
WRONG = {
    "upos!=PRONN": "Did you mean 'PRON'",
    "head.upos=NOUN|verb": "Did you mean 'VERB'",
    "xpos!=PRPP": "Did you mean 'PRP",
    "Numbr!=Plur": "Did you mean 'Number'",
    "Number!=Plural": "Did you mean 'Plur'",
    "Colour!=Red": "Colour",
}


@pytest.fixture
def run(tmp_path, capsys):
    def run(trees, rule, command="apply"):
        (tmp_path / "trees").write_text("".join(map(to_conllu, trees)), encoding="utf-8")
        return main([command, str(tmp_path / "trees"), "--rule", rule]), *capsys.readouterr()

    return run


@pytest.mark.parametrize("condition", WRONG)
def test_what_does_not_exist_is_refused(condition, run):
    pattern = f"obj[{condition}]"
    for options in {"rules": {pattern: "rev"}}, {"order": [pattern, "head"]}:
        with pytest.raises(TreeopsError, match=WRONG[condition]):
            rewrite(DOOR, **options)
    for command in "apply", "explain", "draw":
        for trees in [DOOR], [DOOR, DOOR]:
            status, out, err = run(trees, f"{pattern}=rev", command)
            assert (status, out) == (1, "") and WRONG[condition] in err


def test_a_feature_is_refused_for_trees_without_features(run):
    for tree in replace(DOOR, features=None), replace(DOOR, features=None, upos=None):
        with pytest.raises(TreeopsError, match="feature Polarity, and the tree has no such column"):
            transform(tree, {"advmod[Polarity!=Neg]": "ignore-dep"})
        for trees in [tree], [HELLO, tree]:
            status, out, err = run(trees, "advmod[Polarity!=Neg]=ignore-dep")
            assert (status, out) == (1, "") and "the feature Polarity" in err


def test_a_feature_that_no_sentence_of_a_file_has_cannot_be_ruled_out(run):
    status, out, err = run([DOOR, DOOR], "obj[Gender!=Fem]=ignore-dep")
    assert (status, out) == (1, "") and "has the feature Gender" in err
    assert run([DOOR], "obj[Gender!=Fem]=ignore-dep")[:2] == (0, "Anna Berg did n't open .\n")
    assert "never matches" in run([DOOR, DOOR], "obj[Gender=Fem]=ignore-dep")[2]


def test_a_sentence_may_lack_a_real_tag_or_feature():
    for condition in "Gender!=Fem", "Number[psor]!=Plur", "Style!=Arch", "upos!=SYM", "xpos!=WP":
        assert "door" not in transform(DOOR, {f"obj[{condition}]": "ignore-dep"})
    assert transform(HELLO, {"advmod[Polarity!=Neg]": "ignore-dep"}) == ["Hello"]


def test_a_corpus_may_have_features_of_its_own_and_sentences_without_any(run):
    trees = [RAINS, RAINS, replace(RAINS, features=["_", "Weather=Wet"])]
    assert run(trees, "obj[Weather!=Wet]=ignore-dep") == (0, "下\n下\n下 雨\n", "")
    first, *_ = parse_conllu("".join(map(to_conllu, trees)))
    assert rewrite(first, {"obj[Weather!=Wet]": "ignore-dep"}, order="sov").words == ["下"]
