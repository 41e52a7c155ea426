"""English sentences with tags and features, from a short notation."""

from treeops import Tree

_FINITE = "Mood=Ind|Number={}|Person=3|Tense={}|VerbForm=Fin".format
_TAGS = {
    "NN": ("NOUN", "Number=Sing"),
    "NNS": ("NOUN", "Number=Plur"),
    "PTAN": ("NOUN", "Number=Ptan"),
    "NNP": ("PROPN", "Number=Sing"),
    "VBZ": ("VERB", _FINITE("Sing", "Pres")),
    "VBP": ("VERB", _FINITE("Plur", "Pres")),
    "VBD": ("VERB", _FINITE("Sing", "Past")),
    "VBN": ("VERB", "Tense=Past|VerbForm=Part"),
    "VBG": ("VERB", "Tense=Pres|VerbForm=Part"),
    "VB": ("VERB", "VerbForm=Inf"),
}
_UPOS = {"det": "DET", "amod": "ADJ", "punct": "PUNCT", "cc": "CCONJ", "case": "ADP"}


def english(words):
    """From words such as `cats/4/nsubj/NNS/cat`. A tag and a lemma are optional.

    A tag is a UPOS or one of `_TAGS`. Lemmas have no capitals, as a parser's often have not.
    """
    rows = []
    for word in words.split():
        form, head, relation, tag, lemma = [*word.split("/"), "", ""][:5]
        upos, features = _TAGS.get(tag, (tag or _UPOS.get(relation, "PRON"), "_"))
        if upos == "VERB" and relation.startswith(("aux", "cop")):
            upos = "AUX"
        lemma = lemma or (form if upos == "PROPN" else form.lower())
        rows.append((form, int(head), relation, lemma, upos, features))
    *columns, upos, features = zip(*rows, strict=True)
    return Tree(*columns, upos=upos, features=features)
