"""Edits of English verbs: their tense, their form and their auxiliaries."""

from collections.abc import Iterator, Mapping

from treeops.edit_rules.forms import inflect, respell
from treeops.edit_rules.sentence import Sentence, Token
from treeops.english.syntax import THIRD_PLURAL, THIRD_SINGULAR, Agreement
from treeops.inflection import Inflector
from treeops.reinflection import lemma_of

_INFLECTING_AUXILIARIES = ("be", "have", "do", "get")
_NEGATIONS = ("not", "n't", "nt")


def set_tense(tense: str, sentence: Sentence, word: int) -> None:
    """Of a finite verb, or of the auxiliary that carries a word's tense. Conjoined verbs follow."""
    for verb in list(_with_conjoined(sentence, word)):
        if sentence.features(verb).get("Tense") != tense:
            conjugate(sentence, verb, tense, _shown_agreement(sentence, verb))


def set_verb_form(features: Mapping[str, str], sentence: Sentence, word: int) -> None:
    if sentence.tags[word] in ("VERB", "AUX") and not _is_modal(sentence, word):
        inflect(sentence, word, features)


def add_auxiliary(lemma: str, governed: Mapping[str, str], sentence: Sentence, word: int) -> None:
    """It takes over the tense, agreement and place of a finite verb, which gets `governed` form."""
    finite = list(_with_conjoined(sentence, word))
    if not finite or not sentence.has(finite[0]):
        return
    verb, *conjoined = finite
    predicate, old = sentence.predicate(verb), sentence.words[verb]
    present = lemma_of(sentence.tree, verb) if sentence.relation(verb) == "aux" else None
    if present == lemma:
        return
    new = _auxiliary(sentence, lemma, verb)
    sentence.put_before(old, [new])
    if present == "do":  # `did n't open` becomes `had n't opened`.
        sentence.remove([old])
        verb = predicate
    elif behind := _between_auxiliary_and_verb(sentence, verb):
        sentence.remove([old])
        sentence.put_after(behind, [old])
    inflect(sentence, verb, governed)
    if sentence.starts_with_a_capital(old.owner):
        new.form = new.form.capitalize()
        old.form = old.form.lower()
    _spell_negation(sentence, new)
    for each in conjoined:
        if sentence.predicate(each) == each and predicate == old.owner:
            inflect(sentence, each, governed)


def conjugate(sentence: Sentence, verb: int, tense: str, agreement: Agreement) -> None:
    inflect(sentence, verb, _finite_features(tense, agreement))
    _spell_negation(sentence, sentence.words[verb])


def is_finite(sentence: Sentence, word: int) -> bool:
    """Whether it is a verb that shows a tense."""
    features = sentence.features(word)
    is_tensed = features.get("VerbForm", "Fin") == "Fin" and "Tense" in features
    return is_tensed and not _is_modal(sentence, word)


def _finite_verb(sentence: Sentence, word: int) -> int | None:
    first = [*sentence.dependents(word, "aux", "cop"), word]
    for verb in first:
        if _is_modal(sentence, verb):
            return None
        if is_finite(sentence, verb):
            return verb
    return None


def _with_conjoined(sentence: Sentence, word: int) -> Iterator[int]:
    """The word's finite verb, then those of its conjuncts that share its subject and its tense."""
    if (first := _finite_verb(sentence, word)) is None:
        return
    yield first
    waiting = sentence.dependents(sentence.predicate(first), "conj")
    for conjunct in waiting:
        if not sentence.dependents(conjunct, "nsubj", "csubj", "expl"):
            waiting += sentence.dependents(conjunct, "conj")
            verb = _finite_verb(sentence, conjunct)
            tense = sentence.features(first).get("Tense")
            if verb is not None and sentence.features(verb).get("Tense") == tense:
                yield verb


def _is_modal(sentence: Sentence, word: int) -> bool:
    is_auxiliary = sentence.tags[word] == "AUX"
    return is_auxiliary and lemma_of(sentence.tree, word).lower() not in _INFLECTING_AUXILIARIES


def _shown_agreement(sentence: Sentence, verb: int) -> Agreement:
    """That of its subject, unless its own form says otherwise, as in `the team are`."""
    agreement, form = sentence.agreement(verb), sentence.words[verb].form.lower()
    is_present = sentence.features(verb).get("Tense") == "Pres"
    if (is_present and form.endswith("s") and form != lemma_of(sentence.tree, verb)) or (
        form == "was" and agreement == THIRD_PLURAL
    ):
        return THIRD_SINGULAR
    is_plural = form in ("are", "'re", "were") and sentence.features(verb).get("Mood") != "Sub"
    return THIRD_PLURAL if is_plural and agreement == THIRD_SINGULAR else agreement


def _finite_features(tense: str, agreement: Agreement) -> dict[str, str]:
    number, person = agreement
    return {"Mood": "Ind", "Number": number, "Person": person, "Tense": tense, "VerbForm": "Fin"}


def _auxiliary(sentence: Sentence, lemma: str, verb: int) -> Token:
    features = {"VerbForm": "Fin"}
    if lemma in _INFLECTING_AUXILIARIES:
        tense = sentence.features(verb)["Tense"]
        features = _finite_features(tense, _shown_agreement(sentence, verb))
    form, xpos, features = Inflector.english().analyze(lemma, "AUX", features)
    return Token(form, None, verb, "aux", lemma, "AUX", xpos, features)


def _between_auxiliary_and_verb(sentence: Sentence, verb: int) -> Token | None:
    """The last of the words after a verb that follow a first auxiliary: `is n't he`."""
    last, predicate = verb, sentence.predicate(verb)
    subjects = [n for n in sentence.dependents(predicate, "nsubj", "expl") if n > verb]
    is_inverted = subjects and subjects == sentence.dependents(predicate, "nsubj", "expl")
    if verb + 1 < len(sentence.tree) and sentence.lower(verb + 1) in _NEGATIONS:
        last += 1
    if is_inverted and predicate != verb and predicate > subjects[0]:
        last = max(last, *sentence.subtree(subjects[0]))
    return sentence.words[last] if last != verb and sentence.has(last) else None


def _spell_negation(sentence: Sentence, verb: Token) -> None:
    """There is no `am n't`."""
    if verb.form.lower() == "am" and verb in sentence.tokens[:-1]:
        after = sentence.tokens[sentence.tokens.index(verb) + 1]
        if after.source is not None and sentence.lower(after.source) in _NEGATIONS:
            respell(sentence, after.source, "not")
