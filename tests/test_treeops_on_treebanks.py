"""treeops on real treebanks and with real libraries. tests/treeops needs neither."""

import dataclasses
import gzip
import itertools
import re

import conllu
import pytest
import spacy

from step_datagen import EMBEDDED_PIPELINE
from tests.conftest import ROOT
from treeops import (
    RuleSampler,
    Tree,
    TreeError,
    change,
    delete,
    find_all,
    parse_conllu,
    read_conllu,
    rewrite,
    to_conllu,
    transform,
)

TAGGED = ROOT / "examples/tagged.conllu"


@pytest.fixture(scope="module", params=["ud-ewt/en_ewt", "ud-sequoia/fr_sequoia"])
def text(request, shared):
    return gzip.decompress(
        (shared / f"data/{request.param}-ud-dev.conllu.gz").read_bytes()
    ).decode()


@pytest.fixture(scope="module")
def trees(text):
    return list(parse_conllu(text))


def subtree(tree, word):
    found = [word]
    for above in found:
        found += [n for n, head in enumerate(tree.heads) if head == above + 1]
    return found


def clauses(tree):
    """The words of the subject, the head and the object, where a head has one of each."""
    for head in range(len(tree)):
        below = [
            (n, r.split(":")[0]) for n, r in enumerate(tree.relations) if tree.heads[n] == head + 1
        ]
        subjects = [n for n, relation in below if relation in ("nsubj", "csubj")]
        objects = [n for n, relation in below if relation == "obj"]
        if len(subjects) == len(objects) == 1:
            yield {"s": subtree(tree, *subjects), "v": [head], "o": subtree(tree, *objects)}


def test_each_order_puts_every_clause_right_and_is_a_permutation(trees):
    found = [list(clauses(tree)) for tree in trees]
    assert sum(map(len, found)) > 100
    assert any(transform(tree, {}) != list(tree.forms) for tree in trees), "none is non-projective"
    for order, (tree, own) in itertools.product(
        itertools.permutations("svo"), zip(trees, found, strict=True)
    ):
        rewritten = rewrite(tree, order="".join(order))
        assert sorted(rewritten.alignment) == list(range(len(tree)))
        for clause in own:
            first, second, third = (
                [*map(rewritten.alignment.index, clause[role])] for role in order
            )
            assert max(first) < min(second) <= max(second) < min(third)
        moved = rewritten.to_tree()
        origins = [0, *(position + 1 for position in rewritten.alignment)]
        assert [origins[head] for head in moved.heads] == [tree.heads[n - 1] for n in origins[1:]]


def test_alignments_point_at_the_right_words(trees):
    sampler = RuleSampler({relation for tree in trees for relation in tree.relations})
    for tree in trees:
        rules = sampler.sample(tree)
        rewritten = rewrite(tree, rules)
        assert rewritten.words == transform(tree, rules)
        numbered = Tree(
            [f"\0{n}" for n in range(len(tree))], tree.heads, tree.relations, "x" * len(tree)
        )
        expected = [
            int(word[1:]) if word[0] == "\0" else None for word in transform(numbered, rules)
        ]
        assert rewritten.alignment == expected


def test_unchanged_sentences_come_back_as_their_text(text, trees):
    texts = [
        line.removeprefix("# text = ") for line in text.split("\n") if line.startswith("# text = ")
    ]
    assert [rewrite(tree).text for tree in trees] == texts
    # Without the comment, only the kind of a space is unknown.
    rebuilt = [rewrite(dataclasses.replace(tree, comments=())) for tree in trees]
    spaced = [
        (r.text, t)
        for r, t in zip(rebuilt, texts, strict=True)
        if "SpaceAfter" in to_conllu(r.source)
    ]
    assert len(spaced) > 0.7 * len(trees)
    assert [ours.split() for ours, _ in spaced] == [theirs.split() for _, theirs in spaced]


def test_repair_leaves_real_sentences_alone_and_strands_no_comma(trees):
    stranded = re.compile(r"^,|, ?[,.;:?!)]|,$")
    for tree in trees[::3]:
        same = change(tree, 0)
        assert same == tree and same.text.split() == tree.text.split()
        shorter = delete(tree, find_all(tree, "appos", "advcl:*", "advmod", "obl:*"))
        assert stranded.search(tree.text) or not stranded.search(shorter.text)


def test_trees_of_other_libraries_equal_ours():
    from stanza.utils.conll import CoNLL
    from udapi.core.document import Document

    source = TAGGED.read_text("utf-8").split("\n\n", 1)[1]
    (document := Document()).from_conllu_string(source)
    for converted in (
        map(Tree.from_stanza, CoNLL.conll2doc(input_str=source).sentences),
        map(Tree.from_conllu, conllu.parse(source)),
        map(Tree.from_udapi, document.trees),
    ):
        assert "".join(map(to_conllu, converted)) == source
    with pytest.raises(TreeError, match="not parsed"):
        Tree.from_conllu(conllu.parse("1\tHi" + "\t_" * 8 + "\n\n")[0])


def test_a_tree_of_spacy_has_tags_and_spacing():
    door = next(read_conllu(TAGGED))
    tree = Tree.from_spacy(spacy.load(EMBEDDED_PIPELINE)(door.text))
    assert tree.upos == door.upos
    assert rewrite(tree, order="sov").text == rewrite(door, order="sov").text
