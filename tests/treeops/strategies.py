from hypothesis import strategies as st

from tests import oracle
from treeops import Tree

RELATIONS = ("nsubj", "obj", "nmod", "nmod:poss", "det")
dialects = st.sampled_from(["paper", "released"])
transformations = st.dictionaries(
    st.sampled_from((*RELATIONS, "root")), st.sampled_from(oracle.OPERATIONS)
)


@st.composite
def trees(draw, most_words=12):
    """Any tree, projective or not."""
    order = draw(st.permutations(range(1, draw(st.integers(1, most_words)) + 1)))
    heads = {order[0]: 0}
    for position, word in enumerate(order[1:], 1):
        heads[word] = draw(st.sampled_from(order[:position]))
    words = sorted(heads)
    relations = [draw(st.sampled_from(RELATIONS)) if heads[word] else "root" for word in words]
    return Tree(
        [f"w{n}" for n in words], [heads[n] for n in words], relations, [f"l{n}" for n in words]
    )


def for_oracle(tree):
    return list(zip(tree.forms, tree.lemmas, tree.heads, tree.relations, strict=True))


def chain(length):
    """Each word heads the next."""
    return Tree([f"w{n}" for n in range(length)], range(length), ["root"] + ["obj"] * (length - 1))


def star(length):
    """The last word heads all others."""
    heads = [length] * (length - 1) + [0]
    return Tree([f"w{n}" for n in range(length)], heads, ["obj"] * (length - 1) + ["root"])
