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


FORMS = "a an An The I cat apple Paris ca n't 's l' du , , , . ( ) \" - 猫 ב_".split()  # noqa: SIM905
ROLES = (*RELATIONS, "punct", "appos", "advmod", "conj", "aux")


@st.composite
def untidy_trees(draw, most_words=8):
    """Any tree over words that repair cares about, in any order and with any spacing."""
    shape = draw(trees(most_words))

    def column(values):
        return draw(st.lists(st.sampled_from(values), min_size=len(shape), max_size=len(shape)))

    forms, misc = column(FORMS), column(["_", "SpaceAfter=No"])
    relations = [r if head else "root" for r, head in zip(column(ROLES), shape.heads, strict=True)]
    spellings = st.sampled_from([None, "".join(forms[:2]), "au"])
    token = draw(spellings) if len(forms) > 1 else None
    return Tree(
        forms,
        shape.heads,
        relations,
        upos=column(["DET", "NOUN", "PROPN", "AUX", "_"]),
        misc=misc,
        multiwords=[(1, 2, token)] if token else (),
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
