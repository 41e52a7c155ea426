"""Recursion depths, as in the paper's Figure B.1."""

import numpy as np

from step_datagen.forest.forest import Forest
from step_datagen.forest.ragged import Array, path_sums


def depth_counts(forest: Forest) -> dict[str, dict[int, int]]:
    """For each kind of recursion, the sentences counted by the most such edges on one path."""
    if not len(forest):
        return {}

    positions = {forest.strings[n]: n for n in np.flatnonzero(np.bincount(forest.relations))}

    def having(relation: str) -> Array:
        words: Array = forest.relations == positions.get(relation, -1)
        return words

    def heads_of(words: Array) -> Array:
        marked = np.zeros(len(words) + 1, bool)  # A root's head lands in the spare place.
        marked[forest.parents[words]] = True
        return marked[:-1]

    clauses = having("acl:relcl")
    subjects_with_clause = (having("nsubj") | having("nsubj:pass")) & heads_of(clauses)
    kinds = {
        "nmod": having("nmod"),
        "xcomp": having("xcomp"),
        "centre embedding": clauses & heads_of(subjects_with_clause),
    }
    found = {}
    for kind, edges in kinds.items():
        on_path = path_sums(forest.parents, edges.astype(int), forest.longest)
        counts = np.bincount(np.maximum.reduceat(on_path, forest.starts)).tolist()
        found[kind] = {depth: count for depth, count in enumerate(counts) if count}
    return found
