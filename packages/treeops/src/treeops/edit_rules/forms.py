"""Edits that change the form of one English word, and what the others are built on."""

from collections.abc import Mapping

from treeops.casing import cased_like
from treeops.edit_rules.sentence import Sentence
from treeops.english.spelling import word_pairs
from treeops.inflection import Inflector
from treeops.reinflection import lemma_of, reinflected

_OBJECT_FORMS = word_pairs("i:me he:him she:her we:us they:them")
_OTHER_CASE = _OBJECT_FORMS | {form: subject for subject, form in _OBJECT_FORMS.items()}
_OTHER_CASE["me"] = "I"
_PRONOUNS = {
    "Sing": {"Nom": "it", "Acc": "it", "Gen": "its"},
    "Plur": {"Nom": "they", "Acc": "them", "Gen": "their"},
}
_OF_A_CLAUSE = "nsubj", "csubj", "expl", "advcl", "advmod", "obl", "parataxis", "discourse", "punct"


def to_lemma(sentence: Sentence, word: int) -> None:
    respell(sentence, word, lemma_of(sentence.tree, word))


def swap_case(sentence: Sentence, word: int) -> None:
    """`she` for `her`, and the other way round."""
    features = sentence.features(word)
    is_possessive = "Poss" in features or sentence.subtype(word) == "poss"
    other = _OTHER_CASE.get(sentence.lower(word))
    if other and sentence.tags[word] == "PRON" and not is_possessive:
        respell(sentence, word, other)
        case = "Acc" if sentence.lower(word) in _OBJECT_FORMS else "Nom"
        sentence.words[word].features = features | {"Case": case}


def to_pronoun(sentence: Sentence, word: int) -> None:
    """A pronoun of the noun's number and case takes its phrase's place. A preposition stays."""
    if sentence.tags[word] != "NOUN":
        return
    is_possessive = sentence.subtype(word) == "poss"
    kept = {word, *sentence.dependents(word, "case", "cc", "cop", "aux", "mark")}
    if is_possessive:
        kept -= set(sentence.dependents(word, "case"))
    if sentence.dependents(word, "cop") or sentence.head(word) is None:
        # A predicate heads its clause, which is no part of its phrase.
        for part in sentence.dependents(word, *_OF_A_CLAUSE):
            kept |= sentence.subtree(part)
    gone = [token for token in sentence.phrase(word) if token.source not in kept]
    sentence.remove(gone)
    is_list = any(not sentence.has(each) for each in sentence.dependents(word, "conj"))
    number = "Plur" if is_list else sentence.agreement_of(word)[0]
    case = "Gen" if is_possessive else "Nom" if sentence.relation(word) == "nsubj" else "Acc"
    token = sentence.words[word]
    token.form = _PRONOUNS[number][case]
    if any(map(sentence.starts_with_a_capital, [word, *(each.owner for each in gone[:1])])):
        token.form = token.form.capitalize()
    token.lemma = _PRONOUNS[number]["Gen" if is_possessive else "Nom"]
    token.upos = "PRON"
    token.xpos = "PRP$" if is_possessive else "PRP"
    token.features = {"Case": case, "Number": number, "Person": "3", "PronType": "Prs"}


def inflect(sentence: Sentence, word: int, features: Mapping[str, str]) -> None:
    """A noun or a verb gets these features in the place of its own."""
    upos = "NOUN" if sentence.tags[word] == "NOUN" else "VERB"
    new = reinflected(sentence.tree, word, upos, features, Inflector.english())
    token = sentence.words[word]
    token.form = new.form
    token.lemma = lemma_of(sentence.tree, word)
    token.xpos = new.xpos
    token.features = new.features


def respell(sentence: Sentence, word: int, form: str) -> None:
    """The word keeps its capitals."""
    old = sentence.tree.forms[word]
    if form.lower() == old.lower():
        form = old
    elif sentence.starts_with_a_capital(word) and old == "I":
        form = form.capitalize()
    else:
        form = cased_like(old, form)
    sentence.words[word].form = form
