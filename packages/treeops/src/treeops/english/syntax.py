"""What a tree says of its English words: their tags, and what each verb agrees with."""

from functools import lru_cache

from treeops.english.misparses import with_auxiliaries_reattached
from treeops.relations import UD_NAMES
from treeops.tagsets import parse_features, word_set
from treeops.tree import Tree

Agreement = tuple[str, str]
"""A number and a person, as in the features."""

THIRD_SINGULAR, THIRD_PLURAL = ("Sing", "3"), ("Plur", "3")

_PRONOUNS = {
    "i": ("Sing", "1"),
    "we": ("Plur", "1"),
    "you": ("Sing", "2"),
    **dict.fromkeys(("he", "she", "it", "this"), THIRD_SINGULAR),
    **dict.fromkeys(("they", "these", "those"), THIRD_PLURAL),
}
_RELATIVE_PRONOUNS = word_set("that which who")
# In `a lot of dogs bark` and `most of the bread is gone`, the verb agrees with the second noun.
_SHARES = word_set("% all any half lot lots majority most none percent plenty rest some")
_FEATURES_OF_TAG = {
    "NN": "Number=Sing",
    "NNP": "Number=Sing",
    "NNS": "Number=Plur",
    "NNPS": "Number=Plur",
    "MD": "VerbForm=Fin",
    "VB": "VerbForm=Inf",
    "VBD": "Tense=Past|VerbForm=Fin",
    "VBG": "VerbForm=Ger",
    "VBN": "Tense=Past|VerbForm=Part",
    "VBP": "Tense=Pres|VerbForm=Fin",
    "VBZ": "Number=Sing|Person=3|Tense=Pres|VerbForm=Fin",
}

_parsed = lru_cache(maxsize=4096)(parse_features)


@lru_cache(maxsize=1024)
def _main_relation(name: str) -> str:
    return UD_NAMES.get(name, name).partition(":")[0]


class Syntax:
    """Words are named by their positions. Relations have UD's names, also in spaCy's trees."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree = with_auxiliaries_reattached(tree)
        self.tags = tree.upos or ("_",) * len(tree)
        self._relations = list(map(_main_relation, tree.relations))
        self._dependents: list[list[int]] = [[] for _ in tree.heads]
        for word, head in enumerate(tree.heads):
            if head:
                self._dependents[head - 1].append(word)
        self._features: dict[int, dict[str, str]] = {}
        if "conj" in self._relations:
            self._retag_conjoined_verbs()

    def head(self, word: int) -> int | None:
        return self.tree.heads[word] - 1 if self.tree.heads[word] else None

    def ancestors(self, word: int) -> list[int]:
        """From the nearest to the root."""
        found = []
        while (head := self.head(word)) is not None:
            found.append(word := head)
        return found

    def relation(self, word: int) -> str:
        """Without its subtype."""
        return self._relations[word]

    def subtype(self, word: int) -> str:
        name = self.tree.relations[word]
        return UD_NAMES.get(name, name).partition(":")[2]

    def dependents(self, word: int, *relations: str) -> list[int]:
        """Those with one of the relations, or all."""
        below = self._dependents[word]
        if below and relations:
            return [each for each in below if self._relations[each] in relations]
        return below.copy()

    def subtree(self, word: int) -> set[int]:
        found = [word]
        for each in found:
            found += self._dependents[each]
        return set(found)

    def subtree_sizes(self) -> list[int]:
        heads = self.tree.heads
        from_the_root = [heads.index(0)]
        for word in from_the_root:
            from_the_root += self._dependents[word]
        sizes = [1] * len(heads)
        for word in reversed(from_the_root[1:]):
            sizes[heads[word] - 1] += sizes[word]
        return sizes

    def lower(self, word: int) -> str:
        """Its form in the tree, in lower case and with a straight apostrophe."""
        return self.tree.forms[word].lower().replace("’", "'")

    def features(self, word: int) -> dict[str, str]:
        """The word's own, which edits change. In a tree without any, its Penn tag gives them."""
        if word not in self._features:
            if self.tree.features:
                cell = self.tree.features[word]
            else:
                cell = _FEATURES_OF_TAG.get(self.tree.xpos[word], "") if self.tree.xpos else ""
            self._features[word] = _parsed(cell).copy()
        return self._features[word]

    def predicate(self, verb: int) -> int:
        """The word that an auxiliary serves. Any other verb is its own."""
        head = self.head(verb)
        return head if head is not None and self.relation(verb) in ("aux", "cop") else verb

    def subject(self, verb: int) -> int | None:
        """A conjunct without one shares that of the first."""
        while True:
            if subjects := self.dependents(verb, "nsubj", "csubj"):
                return subjects[-1]
            if self.dependents(verb, "expl") and (subjects := self.dependents(verb, "attr")):
                return subjects[0]
            head = self.head(verb)
            if head is None or self.relation(verb) not in ("aux", "cop", "conj"):
                return None
            if self.relation(verb) == "cop":  # In `the point is that dogs bark` there are two.
                subjects = self.dependents(head, "nsubj", "csubj")
                if outer := [each for each in subjects if self.subtype(each) == "outer"]:
                    return outer[0]
            verb = head

    def controllers(self, verb: int) -> list[int]:
        """The words whose number the verb shows: several if `and` joins them."""
        subject = self.subject(verb)
        if subject is None or self.relation(subject) == "csubj":
            return []
        if (antecedent := self._antecedent(subject)) is not None:
            return [antecedent, *(n for n in self.dependents(antecedent, "conj") if n < subject)]
        conjuncts = [subject]
        for each in conjuncts:
            conjuncts += self.dependents(each, "conj")
        joiners = {self.lower(cc) for each in conjuncts for cc in self.dependents(each, "cc")}
        if joiners & {"or", "nor"} or self.dependents(self.predicate(verb), "expl"):
            return [min(conjuncts, key=lambda each: abs(each - verb))]
        if len(conjuncts) == 1 and self.lower(subject) in _SHARES:
            return self._wholes(subject)[:1] or conjuncts
        return conjuncts

    def agreement(self, verb: int) -> Agreement:
        """The number and person of the verb's subject, or else its own."""
        controllers = self.controllers(verb)
        if len(controllers) > 1:
            return THIRD_PLURAL
        for word in controllers:
            if self.tags[word] != "NOUN" and self.lower(word) in _PRONOUNS:
                return _PRONOUNS[self.lower(word)]
            if "Number" in self.features(word):
                return self.agreement_of(word)
        return self.agreement_of(verb)

    def agreement_of(self, word: int) -> Agreement:
        features = self.features(word)
        is_plural = features.get("Number") in ("Plur", "Ptan")
        return "Plur" if is_plural else "Sing", features.get("Person", "3")

    def _retag_conjoined_verbs(self) -> None:
        """In `she sings and dances`, parsers join `dances` to the verb but tag it as a noun."""
        for word, relation in enumerate(self._relations):
            if relation != "conj" or self.tags[word] != "NOUN" or (verb := self.head(word)) is None:
                continue
            is_bare = self.dependents(word) == self.dependents(word, "cc", "punct", "advmod")
            is_present = self.tags[verb] == "VERB" and self.features(verb).get("Tense") == "Pres"
            has_same_ending = self.lower(verb).endswith("s") == self.lower(word).endswith("s")
            if is_bare and is_present and has_same_ending and not self.dependents(verb, "aux"):
                self.tags = (*self.tags[:word], "VERB", *self.tags[word + 1 :])
                self._features[word] = self.features(verb)

    def _antecedent(self, subject: int) -> int | None:
        """The noun that a relative pronoun stands for."""
        if self.lower(subject) not in _RELATIVE_PRONOUNS:
            return None
        for clause in self.ancestors(subject):
            if self.relation(clause) == "acl" and self.subtype(clause) == "relcl":
                return self.head(clause)
            if self.relation(clause) not in ("ccomp", "conj"):
                break
        return None

    def _wholes(self, share: int) -> list[int]:
        """The nouns after its `of`."""
        in_spacy = [n for of in self.dependents(share, "prep") for n in self.dependents(of, "pobj")]
        return self.dependents(share, "nmod") + in_spacy
