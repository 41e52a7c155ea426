"""The distribution of sampled transformations, worked out from its definition."""

from collections import Counter
from math import comb, sqrt

from tests import oracle
from treeops import Tree


def assert_sampled_rightly(transformations, present, inventory, dialect):
    """Check transformations that were all drawn for sentences with the relations `present`."""
    draws, absent = len(transformations), inventory - present
    sizes = Counter((len(r.keys() & present), len(r.keys() & absent)) for r in transformations)
    chances = _chances_of_sizes(len(present), len(absent), dialect)
    assert sizes.keys() <= chances.keys()
    for size, chance in chances.items():
        assert_near(sizes[size], draws, chance)

    relations = Counter(relation for rules in transformations for relation in rules)
    assert relations.keys() == inventory
    for side, group in enumerate((present, absent)):
        mean = sum(size[side] * chance for size, chance in chances.items())
        for relation in group:
            assert_near(relations[relation], draws, mean / len(group))

    pairs = Counter(rule for rules in transformations for rule in rules.items())
    for relation, count in relations.items():
        for name in oracle.OPERATIONS:
            assert_near(pairs[relation, name], count, 1 / 14)


def assert_near(count, draws, chance):
    assert abs(count - draws * chance) <= 4.5 * sqrt(draws * chance * (1 - chance)) + 2


def _chances_of_sizes(present, absent, dialect):
    """The chance of each number of rules for present and for absent relations."""
    chances = Counter()
    available = absent if dialect == "paper" else present + absent
    for own in range(1, min(present, 20) + 1):
        most = min(available, 20 - own)
        for extra in range(most + 1):
            chance = 1 / min(present, 20) / (most + 1)
            if dialect == "paper":
                chances[own, extra] += chance
                continue
            for new in range(extra + 1):
                for lacking in range(extra - new + 1):
                    ways = comb(present - own, new) * comb(absent, lacking)
                    if ways := ways * comb(own, extra - new - lacking):
                        chances[own + new, lacking] += chance * ways / comb(available, extra)
    return chances


def tree_with(relations):
    others = sorted(relations - {"root"})
    return Tree(["the"] * len(relations), [0] + [1] * len(others), ["root", *others])


def relations(count):
    """Their names are one token each, so that few draws run into the limit on targets."""
    return {"root", *map(str, range(1, count))}
