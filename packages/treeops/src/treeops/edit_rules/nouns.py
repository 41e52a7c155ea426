"""Changing the number of English nouns, and of all that agrees with them."""

import re

from treeops.edit_rules import verbs
from treeops.edit_rules.forms import inflect, respell
from treeops.edit_rules.sentence import Sentence
from treeops.english import nouns
from treeops.english.misparses import split_compound
from treeops.english.spelling import word_pairs
from treeops.tagsets import word_set

_DETERMINERS = {
    "Plur": word_pairs(
        "this:these that:those a:some an:some every:all each:all another:other either:both "
        "neither:no much:many"
    ),
    "Sing": word_pairs("these:this those:that"),
}
# These change only where they are the noun's first word: `all dogs`, but not `all the dogs`.
_FIRST_WORDS = {
    "Plur": word_pairs("one:some"),
    "Sing": word_pairs(
        "all:every both:each other:another many:one several:one few:one numerous:one various:one "
        "multiple:one"
    ),
}
# Elsewhere, a noun with one of these or with a numeral keeps its number.
_COUNTING = {
    "Plur": word_set("half single"),
    "Sing": word_set("all both countless few fewer many multiple numerous several various"),
}
_AMOUNTS = word_set("bit couple dozen few little lot")
_PLURAL_AMOUNTS = word_set("dozens hundreds loads lots millions thousands tons")
_DECADE = re.compile(r"\d0['’]?s$")
_REFLEXIVES = word_set("herself himself itself")
_PERSON = re.compile(
    "(?:er|or|ist|ian|ent|ant|ee|man|child|person|boy|girl|guy|kid|friend|wife|husband|lady)$"
)


def set_number(number: str, sentence: Sentence, words: list[int]) -> None:
    chosen = dict(split_compound(sentence.tree, n) for n in words if sentence.tags[n] == "NOUN")
    changed = {n for n, part in chosen.items() if _set_number_of_phrase(number, sentence, n, part)}
    if not changed:
        return
    for verb, tag in enumerate(sentence.tags):
        if tag in ("VERB", "AUX") and verbs.is_finite(sentence, verb):
            controllers = sentence.controllers(verb)
            if not changed.isdisjoint(controllers) and (len(controllers) == 1 or number == "Plur"):
                _agree(sentence, verb, number, controllers[0])


def _set_number_of_phrase(number: str, sentence: Sentence, noun: int, part: int) -> bool:
    """Whether the noun could change, at this part of it. Its determiners and its `'s` follow."""
    if not _can_take(number, sentence, part):
        return False
    modifiers = [n for n in sentence.dependents(noun, "det", "amod", "nummod", "nmod") if n < noun]
    determiners = _new_determiners(number, sentence, modifiers)
    if determiners is None:
        return False
    inflect(sentence, part, {"Number": number})
    sentence.words[noun].features = sentence.words[part].features
    for word, form in determiners.items():
        if form == "some" and _is_negated(sentence, noun):
            form = "any"
        if form:
            respell(sentence, word, form)
            _retag_determiner(number, sentence, word, form)
        else:
            sentence.remove([sentence.words[word]])
    for mark in sentence.dependents(noun, "case"):
        if mark == noun + 1 and sentence.lower(mark) in ("'", "'s"):
            is_bare = number == "Plur" and sentence.words[noun].form.lower().endswith("s")
            apostrophe = sentence.tree.forms[mark][0]
            sentence.words[mark].form = apostrophe if is_bare else apostrophe + "s"
    return True


def _can_take(number: str, sentence: Sentence, noun: int) -> bool:
    form, lemma = sentence.lower(noun), sentence.tree.lemmas[noun].lower()
    own = sentence.features(noun).get("Number") or ("Sing" if form == lemma else "Plur")
    if nouns.has_one_form(form):  # The parser can only guess the number of `sheep`.
        return True
    if own in (number, "Ptan") or not form[-1].isalnum() or _DECADE.search(form):
        return False
    if form in _PLURAL_AMOUNTS and sentence.dependents(noun, "nmod", "prep"):  # lots of dogs
        return False
    if number == "Sing":
        return form != lemma or nouns.has_both_numbers(lemma) or nouns.singular(lemma) != lemma
    is_amount = form in _AMOUNTS and "a" in map(sentence.lower, sentence.dependents(noun, "det"))
    is_acronym = sentence.tree.forms[noun].isupper()
    return not is_amount and (is_acronym or nouns.has_both_numbers(lemma))


def _new_determiners(
    number: str, sentence: Sentence, modifiers: list[int]
) -> dict[int, str] | None:
    """Their forms, with an empty one for a word that goes. None if one of them fixes the number."""
    new = {}
    for place, word in enumerate(modifiers):
        form, relation = sentence.lower(word), sentence.relation(word)
        others = [each for each in modifiers if each != word and sentence.relation(each) != "amod"]
        is_alone = not (place or others or sentence.dependents(word))
        if is_alone and form in _FIRST_WORDS[number]:
            new[word] = _FIRST_WORDS[number][form]
        elif form in _COUNTING[number] or relation == "nummod":
            return None
        elif place and form in ("a", "an") and number == "Plur":  # such a dog
            new[word] = ""
        elif relation != "nmod" and form in _DETERMINERS[number]:
            new[word] = _DETERMINERS[number][form]
    return new


def _is_negated(sentence: Sentence, noun: int) -> bool:
    """As in `never had a problem`."""
    head = sentence.head(noun)
    earlier = [] if head is None else [word for word in sentence.dependents(head) if word < noun]
    return any(sentence.lower(word) in ("not", "n't", "never", "without") for word in earlier)


def _retag_determiner(number: str, sentence: Sentence, word: int, form: str) -> None:
    token = sentence.words[word]
    if form in ("this", "that", "these", "those"):
        token.features = {"Number": number, "PronType": "Dem"}
    else:
        token.lemma = form
        token.features = {}


def _agree(sentence: Sentence, verb: int, number: str, noun: int) -> None:
    features = sentence.features(verb)
    if features.get("Mood") != "Sub":
        verbs.conjugate(sentence, verb, features["Tense"], (number, "3"))
    for word in sentence.dependents(sentence.predicate(verb), "obj", "iobj", "obl"):
        if number == "Plur" and sentence.lower(word) in _REFLEXIVES:
            respell(sentence, word, "themselves")
        elif number == "Sing" and sentence.lower(word) == "themselves":
            is_person = _PERSON.search(sentence.words[noun].form.lower())
            respell(sentence, word, "themselves" if is_person else "itself")
