"""Recursion depths of a tree, as in the paper's Figure B.1."""

from collections.abc import Collection

from treeops import Tree

KINDS = ("nmod", "xcomp", "centre embedding")


def depths(tree: Tree) -> tuple[int, int, int]:
    """For each of `KINDS`, the most such edges on one path from the root."""
    relations = tree.relations
    nmod, xcomp, embedding = relations.count("nmod"), relations.count("xcomp"), 0
    if nmod > 1:
        nmod = _most_on_a_path(tree, _words_with(tree, "nmod"))
    if xcomp > 1:
        xcomp = _most_on_a_path(tree, _words_with(tree, "xcomp"))
    if relations.count("acl:relcl") > 1:
        embedding = _most_on_a_path(tree, _centre_embedding_clauses(tree))
    return nmod, xcomp, embedding


def _words_with(tree: Tree, wanted: str) -> set[int]:
    return {word for word, relation in enumerate(tree.relations, 1) if relation == wanted}


def _centre_embedding_clauses(tree: Tree) -> set[int]:
    """Relative clauses whose subject has a relative clause of its own."""
    clauses = _words_with(tree, "acl:relcl")
    nouns = {tree.heads[clause - 1] for clause in clauses}
    subjects = (n for n in nouns if tree.relations[n - 1].partition(":")[0] == "nsubj")
    return clauses & {tree.heads[subject - 1] for subject in subjects}


def _most_on_a_path(tree: Tree, marked: Collection[int]) -> int:
    above = {0: 0}  # Marked words from the root down to each word seen, itself included.
    for word in marked:
        path = []
        while word not in above:
            path.append(word)
            word = tree.heads[word - 1]
        count = above[word]
        for word in reversed(path):
            count += word in marked
            above[word] = count
    return max(above.values())
