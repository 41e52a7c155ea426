import pytest

from tests.treeops.distribution import assert_sampled_rightly, relations, tree_with
from treeops import RuleSampler


@pytest.mark.parametrize("dialect", ["paper", "released"])
@pytest.mark.parametrize(("present", "known"), [(4, 30), (3, 5), (23, 26)])
def test_the_distribution(dialect, present, known):
    sampler, tree = RuleSampler(relations(known), 1, dialect), tree_with(relations(present))
    drawn = [sampler.sample(tree) for _ in range(8000)]
    assert_sampled_rightly(drawn, relations(present), relations(known), dialect)


def test_the_seed_alone_decides():
    def draws(inventory, seed):
        sampler = RuleSampler(inventory, seed)
        return [sampler.sample(tree_with(relations(4))) for _ in range(5)]

    inventory = sorted(relations(30))
    assert draws(inventory, 7) == draws(inventory[::-1], 7) != draws(inventory, 8)
