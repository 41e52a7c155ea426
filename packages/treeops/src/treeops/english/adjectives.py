"""The degrees of English adjectives and adverbs, from lemmas in lower case."""

from treeops.english.spelling import with_e_ending
from treeops.tagsets import word_set

_IRREGULAR = {
    "good": ("better", "best"),
    "well": ("better", "best"),
    "bad": ("worse", "worst"),
    "badly": ("worse", "worst"),
    "ill": ("worse", "worst"),
    "far": ("farther", "farthest"),
    "many": ("more", "most"),
    "much": ("more", "most"),
    "more": ("more", "most"),
    "most": ("more", "most"),
    "little": ("less", "least"),
    "less": ("less", "least"),
    "least": ("less", "least"),
    "lesser": ("lesser", "least"),
    "later": ("later", "latest"),
}
_KEEPING_Y = word_set("shy sly spry wry")


def comparative(lemma: str) -> str:
    return _IRREGULAR[lemma][0] if lemma in _IRREGULAR else _regular(lemma, "er")


def superlative(lemma: str) -> str:
    return _IRREGULAR[lemma][1] if lemma in _IRREGULAR else _regular(lemma, "est")


def _regular(lemma: str, ending: str) -> str:
    if lemma in _KEEPING_Y:
        return lemma + ending
    if lemma.endswith("ey") and lemma not in ("grey", "key", "fey"):  # pricier, gooier
        return lemma[:-2] + "i" + ending
    return with_e_ending(lemma, ending)
