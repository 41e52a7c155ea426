"""Whether a tree is English, so that English rules are not let loose on another language."""

import re

from treeops.english.forms import form_of
from treeops.tagsets import word_set
from treeops.tree import Tree

# Those that other languages of Europe have too, such as `a`, `in` and `is`, are left out.
_ENGLISH = word_set("""
    the and that this these those with from for you your she they them their his its it our us are
    were be been being has have does did will would should could can not n't 's 're 've 'll 'm what
    which who when where why how there here about by at or but if of to my any some very please
""")
_RARER_ENGLISH = word_set("""
    above across after against all along although among another around because before behind below
    beside between beyond both despite down during each either every except get got gotten born
    inside into like may might must near neither nor off once onto out outside over past per shall
    since such than though through throughout till toward towards under unless unlike until up upon
    versus via whatever whether while within without yet
""")
_SHARED = word_set("a am an as do had he her i in is me no on so was we")
_FOREIGN = word_set("""
    le les un une des du au aux et est sont était avait ont il elle ils elles nous vous je ce cette
    ces à nos vos leur leurs mon sa ses dans pour avec sur qui que ne pas l' d' qu' n' s' c' j' la
    de en der die das den dem ein eine einen einem und ist sind nicht ich wir sie mit von zu auf für
    el los las una y es son está por con del para lo se su gli di che è non sono os um uma não são
    em het een zijn niet van och att är ett og ikke på się nie jest
""")
# No English word has one of these features.
_FOREIGN_FEATURE = re.compile("Tense=(?:Imp|Fut|Pqp)|Mood=Cnd|Case=(?!Nom|Acc|Gen)|Animacy=")
_FUNCTION_TAGS = word_set("ADP AUX CCONJ DET SCONJ")
_OTHER_SCRIPT = re.compile("[\u0370-\u1dff\u2e80-\ud7ff]")
_OTHER_PASTS = word_set("burnt dove dreamt leant leapt learnt pled smelt snuck spelt spilt spoilt")


def is_english(tree: Tree) -> bool:
    """It is, unless clearly more of its words speak against that than for it."""
    forms = [form.lower().replace("’", "'") for form in tree.forms]
    english = sum(form in _ENGLISH for form in forms)
    if 5 * english > len(forms):  # This settles most sentences quickly.
        return True
    votes = (_vote(tree, word, form) for word, form in enumerate(forms) if form not in _ENGLISH)
    return 2 * english + sum(votes) > -2


def _vote(tree: Tree, word: int, form: str) -> int:
    """Above 0 for English, and below against it."""
    tag = tree.upos[word] if tree.upos else "_"
    features = tree.features[word] if tree.features else ""
    if _FOREIGN_FEATURE.search(features) or _has_foreign_inflection(tag, features):
        return -2
    if tag == "PROPN" and not tree.forms[word].islower() and word > 0:
        return 0
    if form in _SHARED:
        return int(tag != "VERB" or tree.lemmas[word] in ("be", "do", "have"))
    if _OTHER_SCRIPT.search(form) or (form in _FOREIGN and tag not in ("NOUN", "VERB")):
        return -2
    if not form.isalpha() or "Typo" in features or "Abbr" in features or "Style" in features:
        return 0
    if form in _RARER_ENGLISH:
        return 1
    if tag in _FUNCTION_TAGS or not form.isascii():
        return -1
    lemma = tree.lemmas[word].lower()
    if form == lemma:
        return 0
    if tag in ("VERB", "AUX") and lemma != "be":
        return 2 if _is_form_of_an_english_verb(form, lemma) else -2
    return 0


def _is_form_of_an_english_verb(form: str, lemma: str) -> bool:
    if form.endswith(("ed", "ing")) or form in _OTHER_PASTS:
        return True
    return any(form == form_of(lemma, tag) for tag in ("VBZ", "VBD", "VBN"))


def _has_foreign_inflection(tag: str, features: str) -> bool:
    if tag == "PRON":
        return False
    return (
        "Gender=" in features or "Case=" in features or (tag != "DET" and "Definite=" in features)
    )
