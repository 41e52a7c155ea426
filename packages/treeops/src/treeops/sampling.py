"""Random transformations, drawn as for STEP's pre-training."""

from collections.abc import Iterable
from random import Random
from typing import Final

from treeops.errors import TreeopsError
from treeops.operation import Dialect, Operation, check_dialect
from treeops.operation import operations as built_in
from treeops.tree import Tree


class RuleSampler:
    """Draws transformations for the trees of a corpus that uses the given `relations`.

    A transformation has rules for some of the tree's relations, and for some extra ones: in the
    `paper` dialect relations that the tree lacks, in `released` any. It has at most 20 rules.
    The same seed gives the same transformations in every version of Python.
    """

    MOST_RULES: Final = 20

    def __init__(
        self,
        relations: Iterable[str],
        seed: int | str = 0,
        dialect: Dialect = "paper",
        operations: Iterable[Operation] | None = None,
    ) -> None:
        check_dialect(dialect)
        self._relations = sorted(set(relations))
        self._names = [o.name for o in (built_in(dialect) if operations is None else operations)]
        if not self._names:
            raise TreeopsError("sampling needs at least one operation")
        self._extras_are_absent = dialect == "paper"
        self._random = Random(seed)

    def seed(self, seed: int | str) -> None:
        """Start anew, as a sampler that was made with this seed."""
        self._random.seed(seed)

    def sample(self, tree: Tree) -> dict[str, str]:
        """The next transformation: relation to operation name."""
        return self.sample_for(tree.relations)

    def sample_for(self, relations: Iterable[str]) -> dict[str, str]:
        """`sample`, for a tree that has these relations."""
        # Of Random's methods only this one is promised to stay the same, and it is the fastest.
        random = self._random.random
        names, choices = self._names, len(self._names)
        present = set(relations)
        if self._extras_are_absent:
            extras = [relation for relation in self._relations if relation not in present]
        else:
            extras = self._relations.copy()
        present_count = 1 + int(random() * min(len(present), self.MOST_RULES))
        extra_count = int(random() * (1 + min(len(extras), self.MOST_RULES - present_count)))
        rules = {}
        for pool, count in (sorted(present), present_count), (extras, extra_count):
            # One number picks both a relation that is left and an operation.
            for pairs in range(len(pool) * choices, (len(pool) - count) * choices, -choices):
                pair = int(random() * pairs)
                rules[pool.pop(pair // choices)] = names[pair % choices]
        return rules
