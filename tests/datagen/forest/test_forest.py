"""The array code, against the oracle and against treeops."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treeops
from step_datagen import StepError, read_trees
from step_datagen.forest.conllu import regular_forest
from step_datagen.forest.evaluation import ForestEvaluator
from step_datagen.forest.forest import Forest
from step_datagen.forest.recursion import depth_counts
from step_datagen.storage.text_files import read_text
from tests import oracle
from tests.datagen.folders import write_trees
from tests.treeops.strategies import chain, dialects, for_oracle, star, transformations, trees
from tests.treeops.test_trees import FAULTS, FINE, UNUSUAL, VARIANTS
from treeops import Operation, Tree

OWN = [
    Operation("dependent-only", "{dep} {head.lemma}"),
    Operation("neither", "{label}"),
    Operation("all-conditions", "[left]a [!leaf]{dep} [last]b {head} [!first]{dep.lemma}"),
]


def evaluate(cases, operations):
    forest = Forest.of_trees(tree for tree, _ in cases)
    names = [operation.name for operation in operations]
    chosen = [names.index(rules.get(r, "concat")) for tree, rules in cases for r in tree.relations]
    evaluator = ForestEvaluator(operations)
    words, lengths = evaluator.evaluate(forest, np.array(chosen, int))
    strings = forest.strings + evaluator.literals
    return [[strings[n] for n in row] for row in np.split(words, np.cumsum(lengths))[:-1]]


@settings(max_examples=150)
@given(st.lists(st.tuples(trees(), transformations), max_size=3), dialects)
def test_evaluation_equals_the_oracle(cases, dialect):
    expected = [oracle.transform(for_oracle(tree), rules, dialect) for tree, rules in cases]
    assert evaluate(cases, treeops.operations(dialect)) == expected


@given(trees(), st.dictionaries(st.sampled_from(["obj", "det", "nmod"]), st.sampled_from(OWN)))
def test_users_operations_equal_treeops(tree, rules):
    names = {relation: operation.name for relation, operation in rules.items()}
    operations = [*treeops.operations(), *OWN]
    assert evaluate([(tree, names)], operations) == [treeops.transform(tree, rules)]


def test_a_real_treebank_is_read_as_arrays_and_as_treeops_reads_it(shared):
    path = shared / "data/ud-ewt/en_ewt-ud-dev.conllu.gz"
    assert list(regular_forest(read_text(path)).trees()) == list(treeops.read_conllu(path))


def test_unusual_lines_are_read_as_treeops_reads_them():
    assert list(regular_forest(UNUSUAL).trees()) == list(treeops.parse_conllu(UNUSUAL))


@pytest.mark.parametrize("fault", FAULTS)
def test_faults_in_conllu_are_named(fault, tmp_path):
    text, message = FAULTS[fault]
    (tmp_path / "bad.conllu").write_text(FINE + text)
    with pytest.raises((StepError, treeops.TreeopsError), match=f"bad.conllu, {message}"):
        list(read_trees(tmp_path / "bad.conllu"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_conllu_as_people_save_it(variant, treebank, tmp_path):
    (tmp_path / "saved.conllu").write_bytes(VARIANTS[variant](treebank.read_bytes()))
    assert list(read_trees(tmp_path / "saved.conllu")) == list(treeops.read_conllu(treebank))


def test_huge_trees(tmp_path):
    huge = [chain(10_000), star(10_000), chain(999)]
    assert list(read_trees(write_trees(tmp_path / "huge.conllu", huge))) == huge


def test_recursion_depths(treebank):
    # The cat that the dog that I saw chased ran
    embedded = Tree(
        ["cat", "dog", "I", "saw", "chased", "ran"],
        [6, 5, 4, 2, 1, 0],
        ["nsubj", "nsubj", "nsubj", "acl:relcl", "acl:relcl", "root"],
    )
    side_by_side = Tree(["a", "b", "c"], [0, 1, 1], ["root", "nmod", "nmod"])
    forest = Forest.of_trees([*treeops.read_conllu(treebank), embedded, side_by_side])
    assert depth_counts(forest) == {
        "nmod": {0: 12, 1: 1, 2: 1},
        "xcomp": {0: 13, 2: 1},
        "centre embedding": {0: 13, 1: 1},
    }
