import doctest
import gzip
import random
import sys

import pytest
from hypothesis import given, settings

import treeops
from tests import oracle
from tests.treeops.strategies import chain, dialects, for_oracle, star, transformations, trees
from treeops import Evaluator, Operation, Tree, TreeopsError, linearize, transform, unfold

MARY = Tree(
    ["Mary", "saw", "a", "cat"],
    [2, 0, 4, 2],
    ["nsubj", "root", "det", "obj"],
    ["Mary", "see", "a", "cat"],
)
TABLE_A2 = {
    "concat": "Mary saw a cat",
    "rev": "a cat Mary saw",
    "concat-rel": "Mary saw obj a cat",
    "revl-rel": "a cat obj Mary saw",
    "bracket": "Mary saw ( obj a cat )",
    "br-invert": "a cat ( obj by Mary saw )",
    "bracket-2": "( Mary saw obj a cat )",
    "bracket-2-inv": "( a cat obj Mary saw )",
    "bracket-3": "Mary saw ( a cat )",
    "bracket-4": "Mary saw obj ( a cat )",
    "bracket-5": "Mary saw ( obj a cat )",
    "triple": "Mary saw ( see obj cat ) a cat",
    "triple-inv": "Mary saw ( cat obj by see ) a cat",
    "ignore-dep": "Mary saw",
}


@pytest.fixture(scope="module")
def ewt_dev(shared):
    path = shared / "data/ud-ewt/en_ewt-ud-dev.conllu.gz"
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        # The later parts of a word that was typed apart have no lemma, so their form stands in.
        sentences = [
            [(form, form if lemma == "_" else lemma, *edge) for form, lemma, *edge in sentence]
            for sentence in oracle.read_conllu(lines)
        ]
    return list(zip(treeops.read_conllu(path), sentences, strict=True))


@pytest.mark.parametrize(("name", "output"), TABLE_A2.items())
def test_the_papers_examples(name, output):
    assert " ".join(transform(MARY, {"obj": name})) == output


def test_bracket_5_groups_the_dependents_of_one_head():
    rules = {"nsubj": "bracket-5", "obj": "bracket-5"}
    assert " ".join(transform(MARY, rules)) == "saw ( nsubj Mary , obj a cat )"


def test_the_operations_are_the_oracles():
    assert tuple(operation.name for operation in treeops.operations()) == oracle.OPERATIONS


@settings(max_examples=300)
@given(trees(), transformations, dialects)
def test_random_trees_equal_the_oracle(tree, rules, dialect):
    assert transform(tree, rules, dialect) == oracle.transform(for_oracle(tree), rules, dialect)
    assert linearize(tree) == oracle.linearize(for_oracle(tree))


@pytest.mark.parametrize("dialect", ["paper", "released"])
def test_all_of_ewt_dev_equals_the_oracle(ewt_dev, dialect):
    assert len(ewt_dev) == 2001
    rng = random.Random(0)
    for tree, sentence in ewt_dev:
        rules = {relation: rng.choice(oracle.OPERATIONS) for relation in tree.relations}
        assert transform(tree, rules, dialect) == oracle.transform(sentence, rules, dialect)
        assert linearize(tree) == oracle.linearize(sentence)


def test_concat_gives_back_exactly_the_projective_sentences(ewt_dev):
    def projective(tree):
        arcs = [sorted(arc) for arc in enumerate(tree.heads, 1)]
        return not any(a < c < b < d for a, b in arcs for c, d in arcs)

    for tree, _ in ewt_dev:
        assert (tuple(transform(tree, {})) == tree.forms) == projective(tree)


@pytest.mark.parametrize("name", oracle.OPERATIONS)
def test_trees_too_large_to_join_eagerly_equal_the_oracle(name):
    tree = star(300)
    assert transform(tree, {"obj": name}) == oracle.transform(for_oracle(tree), {"obj": name})


@pytest.mark.parametrize("shape", [chain, star])
def test_ten_thousand_words_deep_or_wide_are_joined_once(shape):
    tree, joined = shape(10_000), []

    def join(parts):
        joined.append(" ".join(parts))
        return joined[-1]

    output = Evaluator(str, join).evaluate(unfold(tree), {"obj": "bracket-3"})
    assert joined == [output]
    assert len(output.split()) == 10_000 + 2 * 9_999
    assert tuple(transform(tree, {})) == tree.forms
    assert len(linearize(tree)) > 19_999
    assert str(unfold(tree)).count("obj(") == 9_999


def test_the_binary_tree():
    root = unfold(MARY).binary_tree()
    assert (root.relation, root.left.left, root.right.right) == ("obj", "Mary", "cat")
    assert unfold(Tree(["Hi"], [0], ["root"])).binary_tree() == "Hi"


def test_relations_match_whole():
    tree = Tree(["her", "shop"], [2, 0], ["nmod:poss", "root"])
    assert transform(tree, {"nmod": "rev"}) == ["her", "shop"]


def test_an_operation_of_ones_own():
    tag = Operation("tag", "[left]<< {dep.lemma} {head} [!leaf]{dep} [!left]>>")
    assert " ".join(transform(MARY, {"nsubj": tag, "obj": tag})) == "cat << Mary saw a cat >>"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{head} {dependent}", "unknown placeholder"),
        ("({head})", "spaces around"),
        ("{head} [frist]x", "unknown condition"),
        ("{head} {dep", "unknown placeholder"),
        ("{head} [Left]x", "unknown condition"),
        ("{head} [left] x", "directly before"),
        ("{head} [first][left]x", "one condition"),
        ("{left} {dep}", "may each stand once"),
        ("[leaf]{head}", "at least one word"),
    ],
)
def test_bad_templates(template, message):
    with pytest.raises(TreeopsError, match=message):
        Operation("mine", template)


def test_two_operations_may_not_share_a_name():
    with pytest.raises(TreeopsError, match="two operations"):
        transform(MARY, {"obj": Operation("rev", "{head}")})


def test_a_misspelt_operation_is_refused_even_if_its_relation_is_absent():
    with pytest.raises(TreeopsError, match="Did you mean 'bracket'"):
        transform(MARY, {"iobj": "brackit"})


def test_the_examples_in_the_docstrings():
    names = [name for name in sys.modules if name.partition(".")[0] == "treeops"]
    results = [doctest.testmod(sys.modules[name]) for name in names]
    assert sum(result.attempted for result in results) > 8
    assert not any(result.failed for result in results)
