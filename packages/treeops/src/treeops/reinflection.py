"""Another form of a word that stands in a sentence, with the capitals that it has there."""

from treeops.casing import cased_like
from treeops.english import verbs
from treeops.english.auxiliaries import auxiliary_lemmas
from treeops.english.forms import form_of
from treeops.english.language import is_english
from treeops.errors import TreeopsError
from treeops.inflection import Inflected, Inflector
from treeops.tagsets import Features
from treeops.tree import Tree


def reinflected(
    tree: Tree,
    word: int,
    upos: str,
    features: Features,
    inflector: Inflector,
    preferred: Features = "",
) -> Inflected:
    old, lemma = tree.forms[word], lemma_of(tree, word)
    is_noun = inflector.has_english_rules and upos in ("NOUN", "PROPN")
    # Only the form shows that the lemma `url` is an acronym.
    new = inflector.analyze(cased_like(old, lemma) if is_noun else lemma, upos, features, preferred)
    if is_noun:
        return new._replace(form=new.form.upper()) if _is_in_capitals(tree) else new
    is_past = inflector.has_english_rules and new.xpos in ("VBD", "VBN")
    if is_past and _has_own_past(old.lower(), lemma.lower()):
        return new._replace(form=old)
    return new._replace(form=cased_like(old, new.form))


def lemma_of(tree: Tree, word: int) -> str:
    is_short = len(tree.forms[word]) <= 2
    return (is_short and auxiliary_lemmas(tree).get(word)) or tree.lemmas[word]


def why_not_inflectable(tree: Tree) -> str | None:
    """What keeps the English inflector from this tree."""
    if not is_english(tree):
        return "the sentence is not English"
    if tree.lemmas == tree.forms and any(_is_inflected(tree, word) for word in range(len(tree))):
        return "the tree has no lemmas"
    return None


def english_inflector_for(tree: Tree) -> Inflector:
    if not is_english(tree):
        raise TreeopsError(
            f"{' '.join(tree.forms[:8])!r} is not English. Pass an `inflector`, such as "
            "`Inflector.learn` makes from a treebank, or `Inflector.english()` if it is."
        )
    if problem := why_not_inflectable(tree):
        raise TreeopsError(f"cannot inflect: {problem}")
    return Inflector.english()


def _is_in_capitals(tree: Tree) -> bool:
    text = "".join(tree.forms)
    return text.isupper() and sum(form.isupper() for form in tree.forms) > 1


def _has_own_past(form: str, lemma: str) -> bool:
    """`lied`, `hanged` and `travelled` are right, though the lemma alone gives another."""
    is_regular = form.endswith("ed") and len(form) > len(lemma) and form.startswith(lemma[:-1])
    return is_regular and verbs.has_one_past_form(lemma)


def _is_inflected(tree: Tree, word: int) -> bool:
    """Whether it is a verb whose form cannot be its lemma."""
    form, features = tree.forms[word].lower(), tree.features[word] if tree.features else ""
    if not tree.upos or tree.upos[word] not in ("VERB", "AUX"):
        return False
    if "Tense=Past" in features:
        return form not in (form_of(form, "VBD"), form_of(form, "VBN"))
    return "Number=Sing|Person=3|Tense=Pres" in features and form.endswith("s")
