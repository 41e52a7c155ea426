"""Edits that change the forms of English words, and keep agreement."""

from collections.abc import Mapping

from treeops.edit_rules.sentence import Sentence, Token
from treeops.inflection import inflect

_VERBAL = ("VERB", "AUX")
_DETERMINERS = {"Plur": {"this": "these", "that": "those", "a": "some", "an": "some"}}
_DETERMINERS["Sing"] = {"these": "this", "those": "that"}
_OBJECT_FORMS = {"I": "me", "he": "him", "she": "her", "we": "us", "they": "them"}
_OTHER_CASE = _OBJECT_FORMS | {form: subject for subject, form in _OBJECT_FORMS.items()}
_INFLECTING_AUXILIARIES = ("be", "have", "do")


def to_lemma(sentence: Sentence, word: int) -> None:
    _respell(sentence, word, sentence.tree.lemmas[word])


def set_tense(tense: str, sentence: Sentence, word: int) -> None:
    """Of a finite verb, or of the auxiliary that carries a word's tense."""
    if (verb := _finite_verb(sentence, word)) is not None:
        _inflect(sentence, verb, {"Tense": tense, "VerbForm": "Fin"} | _agreement(sentence, verb))


def set_verb_form(features: Mapping[str, str], sentence: Sentence, word: int) -> None:
    if sentence.tags[word] in _VERBAL and not _is_modal(sentence, word):
        _inflect(sentence, word, features)


def set_number(number: str, sentence: Sentence, word: int) -> None:
    """Of a noun. Its determiner follows, and its verb if it is a subject."""
    if sentence.tags[word] != "NOUN" or sentence.features[word].get("Number") == number:
        return
    _inflect(sentence, word, {"Number": number})
    for determiner in sentence.dependents(word, "det"):
        if form := _DETERMINERS[number].get(sentence.tree.forms[determiner].lower()):
            _respell(sentence, determiner, form)
    head = sentence.head(word)
    if head is not None and sentence.relation(word) == "nsubj":
        verb = _finite_verb(sentence, head)
        if verb is not None and (tense := sentence.features[verb].get("Tense")):
            set_tense(tense, sentence, verb)


def swap_case(sentence: Sentence, word: int) -> None:
    """`she` for `her`, and the other way round."""
    form = sentence.tree.forms[word]
    if sentence.tags[word] == "PRON" and "Poss" not in sentence.features[word]:
        _respell(sentence, word, _OTHER_CASE.get(form if form == "I" else form.lower(), form))


def to_pronoun(sentence: Sentence, word: int) -> None:
    """A pronoun of the noun's number and case takes its phrase's place. A preposition stays."""
    if sentence.tags[word] != "NOUN":
        return
    kept = {word, *sentence.dependents(word, "case", "cc", "cop", "aux", "mark")}
    sentence.remove(token for token in sentence.phrase(word) if token.source not in kept)
    plural = "they" if sentence.relation(word) == "nsubj" else "them"
    sentence.words[word].form = plural if _agreement_of(sentence, word)[0] == "Plur" else "it"


def add_auxiliary(lemma: str, governed: Mapping[str, str], sentence: Sentence, word: int) -> None:
    """It takes over the tense and agreement of a finite verb, which gets the `governed` form."""
    verb = _finite_verb(sentence, word)
    if verb is None or not sentence.has(verb):
        return
    form, tense = lemma, sentence.features[verb].get("Tense", "Pres")
    if lemma in _INFLECTING_AUXILIARIES:
        form = inflect(lemma, "AUX", {"Tense": tense} | _agreement(sentence, verb))
    sentence.put_before(sentence.words[verb], [Token(form, None, verb)])
    _inflect(sentence, verb, governed)


def _finite_verb(sentence: Sentence, word: int) -> int | None:
    for verb in [*sentence.dependents(word, "aux", "cop"), word]:
        features = sentence.features[verb]
        if features.get("VerbForm") == "Fin" and features.get("Mood") != "Imp":
            return None if _is_modal(sentence, verb) else verb
    return None


def _is_modal(sentence: Sentence, word: int) -> bool:
    lemma = sentence.tree.lemmas[word]
    return sentence.tags[word] == "AUX" and lemma not in (*_INFLECTING_AUXILIARIES, "get")


def _agreement(sentence: Sentence, verb: int) -> dict[str, str]:
    """The number and person of the verb's subject, or else its own."""
    head = sentence.head(verb)
    predicate = head if head is not None and sentence.relation(verb) in ("aux", "cop") else verb
    subjects = sentence.dependents(predicate, "nsubj")
    known = [subject for subject in subjects if "Number" in sentence.features[subject]]
    number, person = _agreement_of(sentence, known[0] if known else verb)
    return {"Mood": "Ind", "Number": number, "Person": person}


def _agreement_of(sentence: Sentence, word: int) -> tuple[str, str]:
    features = sentence.features[word]
    is_list = sentence.tags[word] not in _VERBAL and sentence.dependents(word, "conj")
    is_plural = is_list or features.get("Number") in ("Plur", "Ptan")
    return "Plur" if is_plural else "Sing", features.get("Person", "3")


def _inflect(sentence: Sentence, word: int, features: Mapping[str, str]) -> None:
    lemma = sentence.tree.lemmas[word]
    if lemma.isalpha():
        tag = "NOUN" if sentence.tags[word] == "NOUN" else "VERB"
        _respell(sentence, word, inflect(lemma, tag, features))
        sentence.features[word].update(features)


def _respell(sentence: Sentence, word: int, form: str) -> None:
    """The word keeps its capital."""
    old = sentence.tree.forms[word]
    if form.lower() == old.lower():
        form = old
    elif old[0].isupper() and (old != "I" or word == 0):
        form = form[0].upper() + form[1:]
    sentence.words[word].form = form
