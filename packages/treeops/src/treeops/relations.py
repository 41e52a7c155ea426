"""The relations that exist, in UD and in spaCy's English models, and which a pattern means.

A pattern for a relation that no tree of this kind could have is refused. It would change nothing.
"""

from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import lru_cache

from treeops.errors import TreeopsError, suggestion
from treeops.tagsets import RELATION, word_set
from treeops.tree import Tree

UD_NAMES = {
    "ROOT": "root",
    "auxpass": "aux:pass",
    "csubjpass": "csubj:pass",
    "dative": "iobj",
    "dobj": "obj",
    "intj": "discourse",
    "nsubjpass": "nsubj:pass",
    "poss": "nmod:poss",
    "preconj": "cc:preconj",
    "predet": "det:predet",
    "prt": "compound:prt",
    "relcl": "acl:relcl",
}
"""For each relation that spaCy only calls otherwise, its name in UD."""

_SYNONYMS = UD_NAMES | {ud: other for other, ud in UD_NAMES.items()}
# Where the two build a phrase differently: what stands in the other's tree in this one's place.
_COUNTERPARTS = {
    "obl": ("prep", "agent", "npadvmod", "pobj"),
    "cop": ("attr", "acomp"),
    "prep": ("obl",),
    "pobj": ("obl",),
    "agent": ("obl:agent",),
    "npadvmod": ("obl:unmarked", "obl:tmod", "obl:npmod"),
    "attr": ("cop",),
    "acomp": ("cop",),
}
_UD = word_set("""
    acl advcl advmod amod appos aux case cc ccomp clf compound conj cop csubj dep det discourse
    dislocated expl fixed flat goeswith iobj list mark nmod nsubj nummod obj obl orphan parataxis
    punct reparandum root vocative xcomp
""")
_SPACY = UD_NAMES.keys() | word_set("""
    acomp agent attr meta neg npadvmod oprd pcomp pobj prep quantmod
""")
_UD_1 = word_set("foreign mwe name remnant")
_STANDARD = _UD | _SPACY | _UD_1
# Languages may add others.
_SUBTYPES = word_set("""
    agent arg caus cleft comp desc emph foreign gov impers lmod lvc mod name npmod numgov nummod
    outer pass poss preconj pred predet prt pv relcl subj svc tense tmod unmarked
""")
# A near miss of a shorter one may well be real, as `gmod` is.
_LONG_SUBTYPES = [subtype for subtype in _SUBTYPES if len(subtype) > 3]
_PLAINLY_UD = _UD | {"*"} | {f"{main}:{subtype}" for main in _UD for subtype in (*_SUBTYPES, "*")}
# Other schemes, such as SUD, have these too. So they do not show that a tree is UD's or spaCy's.
_IN_ANY_SCHEME = word_set("ROOT appos cc compound conj dep det discourse flat parataxis punct root")


def relations_for(tree: Tree, asked: Collection[str]) -> Sequence[str]:
    """Each word's relation, under the name by which it is `asked` for: `dobj` as `obj`."""
    if _PLAINLY_UD.issuperset(asked) and _SPACY.isdisjoint(tree.relations):
        return tree.relations
    present = set(tree.relations)
    named = [relation for relation in asked if relation != "*"]
    for relation in named:
        if relation not in present:
            _check(relation.removesuffix(":*"), tree, present, named)

    def is_named(relation: str) -> bool:
        return any(covers(each, relation) for each in named)

    renamed = {
        relation: _SYNONYMS[relation]
        for relation in present & _SYNONYMS.keys()
        if not is_named(relation) and is_named(_SYNONYMS[relation])
    }
    return [renamed.get(relation, relation) for relation in tree.relations]


def covers(asked: str, relation: str) -> bool:
    """`asked` is a relation, or like `nmod:*` or `*`."""
    return f"{relation}:".startswith(asked[:-1]) if asked.endswith("*") else relation == asked


def is_standard(relation: str) -> bool:
    return relation in _PLAINLY_UD


def is_misspelt(relation: str, present: Collection[str]) -> bool:
    """Whether trees with these relations are UD's or spaCy's, and neither has `relation`."""
    if not _misspelling(relation):
        return False
    mains = {each.partition(":")[0] for each in present}
    return mains <= _STANDARD and not mains <= _IN_ANY_SCHEME


def _check(relation: str, tree: Tree, present: set[str], named: Sequence[str]) -> None:
    if f"{RELATION}={relation}" in tree.tagset:
        return
    main = relation.partition(":")[0]
    if is_misspelt(relation, present):
        raise TreeopsError(_misspelling(relation))
    others = _COUNTERPARTS.get(main, ())
    found = [other for other in others if other in present]
    if found and not any(covers(each, other) for each in named for other in others):
        scheme = "spaCy's English relations" if main in _UD else "the relations of UD"
        raise TreeopsError(
            f"a pattern asks for {relation}, but the tree has {scheme}, with {found[0]} in its "
            "place. Ask for that, or for both."
        )


@lru_cache(maxsize=1024)
def _misspelling(relation: str) -> str | None:
    """What is wrong with it as a relation of UD or spaCy."""
    main, _, subtype = relation.partition(":")
    if main not in _STANDARD:
        hint = suggestion(main, _STANDARD)
    elif subtype in _SUBTYPES:
        return None
    elif near := get_close_matches(subtype, _LONG_SUBTYPES, n=1, cutoff=0.8):
        hint = f" Did you mean '{main}:{near[0]}'?"
    else:
        return None
    return f"a pattern asks for {relation}, and there is no such relation.{hint}"
