"""From a lemma and features to a form, by a table that is learnt from trees.

A *cell* is one place in a paradigm: a UPOS with a full set of features. For English, the table only
names the cell and its Penn tag, and rules give the forms of nouns, verbs, adjectives and adverbs.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import NamedTuple

from treeops.casing import cased_like
from treeops.english import forms as english_forms
from treeops.errors import TreeopsError, suggestion
from treeops.suffix_rules import SuffixRules
from treeops.tagsets import Features, feature_pairs, format_features, parse_features
from treeops.tree import Tree

FORMAT, VERSION = "treeops-inflections", 1

# A word with one of these is not spelt in the standard way.
_ODD_SPELLING = {"Abbr", "Foreign", "Style", "Typo"}
_ONLY_IN_SPACY = {"Aspect", "ConjType", "Hyph", "PunctSide", "PunctType", "VerbType"}
_OF_ASPECT = {
    "Perf": {"Tense": "Past", "VerbForm": "Part"},
    "Prog": {"Tense": "Pres", "VerbForm": "Part"},
}
_OPEN_CLASSES = {"ADJ", "ADV", "NOUN", "NUM", "PROPN", "VERB", "X", "SYM", "PUNCT", "INTJ"}
# The shares of their common lemmas on which two cells must agree, for one to lend the other a
# form, and for both to share their suffix rules.
_LENDING, _POOLING = 0.6, 0.85

_Pairs = tuple[tuple[str, str], ...]
_Items = tuple[tuple[str, str | int], ...]


class Inflected(NamedTuple):
    form: str
    xpos: str | None
    features: dict[str, str]


@dataclass(eq=False)
class _Cell:
    upos: str
    features: str
    xpos: str | None
    count: int
    is_plain: bool
    """Whether nearly every form is its lemma. `forms` then has only the exceptions."""
    forms: dict[str, str]

    @cached_property
    def pairs(self) -> frozenset[tuple[str, str]]:
        return frozenset(parse_features(self.features).items())


class Inflector:
    """Make one with `learn`, `load` or `english`."""

    def __init__(self, cells: Iterable[_Cell], has_english_rules: bool = False) -> None:
        self.has_english_rules = has_english_rules
        self._cells: dict[str, list[_Cell]] = {}
        for cell in sorted(cells, key=lambda cell: (cell.upos, -cell.count, cell.features)):
            self._cells.setdefault(cell.upos, []).append(cell)
        self._alike: dict[_Cell, list[tuple[float, _Cell]]] = {}
        self._rules: dict[_Cell, SuffixRules] = {}

    @classmethod
    def learn(cls, trees: Iterable[Tree]) -> "Inflector":
        """From trees with lemmas, UPOS and features: a treebank, or a parsed corpus."""
        forms = defaultdict[tuple[str, str], dict[str, Counter[str]]](lambda: defaultdict(Counter))
        tags = defaultdict[tuple[str, str], Counter[str]](Counter)
        for lemma, upos, xpos, features, form in _standard_words(trees):
            for each in (upos, "VERB") if upos == "AUX" else (upos,):
                forms[each, features][lemma][form] += 1
                tags[each, features][xpos] += 1
        cells = [_cell(*key, tags[key], by_lemma) for key, by_lemma in forms.items()]
        if not any(c.pairs and any(map(str.__ne__, c.forms, c.forms.values())) for c in cells):
            raise TreeopsError("learning to inflect needs trees with lemmas, UPOS and features")
        return cls(cells)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Inflector":
        """What `save` wrote."""
        try:
            table = json.loads(Path(path).read_text(encoding="utf-8-sig"))
            if (table["format"], table["version"]) != (FORMAT, VERSION):
                raise ValueError(f"this release reads version {VERSION} of {FORMAT}")
            cells = [_Cell(**cell) for cell in table["cells"]]
            return cls(cells, has_english_rules=table.get("rules") == "english")
        except (ValueError, LookupError, TypeError) as error:
            raise TreeopsError(f"{os.fspath(path)}: not a table of inflections ({error})") from None

    @staticmethod
    @cache
    def english() -> "Inflector":
        """The package's rules and table. The table's credit and terms: `english/LICENSE.md`."""
        return Inflector.load(Path(__file__).parent / "english/inflections.json")

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the table as JSON."""
        cells = [asdict(cell) for cells in self._cells.values() for cell in cells]
        rules = {"rules": "english"} if self.has_english_rules else {}
        table = {"format": FORMAT, "version": VERSION, **rules, "cells": cells}
        text = json.dumps(table, ensure_ascii=False, indent=0, separators=(",", ":"))
        Path(path).write_text(text + "\n", encoding="utf-8")

    def inflect(self, lemma: str, upos: str, features: Features) -> str:
        """The form. A feature that is left out takes its usual value, and a verb is finite."""
        return self.analyze(lemma, upos, features).form

    def analyze(
        self, lemma: str, upos: str, features: Features, preferred: Features = ""
    ) -> Inflected:
        """The form with its XPOS and all its features, as many of them `preferred` as can be."""
        form, xpos, found = _analyzed(self, lemma, upos, _hashable(features), _hashable(preferred))
        return Inflected(form, xpos, found.copy())

    def _analyze(self, lemma: str, upos: str, features: Features, preferred: Features) -> Inflected:
        asked, liked = _inflectional(features), _inflectional(preferred)
        if self.has_english_rules:
            asked = _as_in_english_table(asked)
        if liked.get("Number") == "Ptan" and asked.get("Number") in ("Sing", "Plur"):
            asked["Number"] = "Ptan"
        cells = self._cells_of(upos, asked)
        known = lemma if any(lemma in cell.forms for cell in cells) else lemma.lower()
        own = [cell for cell in cells if known in cell.forms and upos not in _OPEN_CLASSES]
        if upos == "AUX" and len({cell.forms[known] for cell in own}) != 1:
            cells, own = self._cells["VERB"], []  # It is no modal, and inflects as any verb does.
        cell = _best_cell(tuple(own or cells), tuple(asked.items()), tuple(liked.items()))
        form = lemma if asked.get("Number") == "Ptan" else self._form(lemma, known, cell)
        return Inflected(form, cell.xpos, {n: asked.get(n, v) for n, v in sorted(cell.pairs)})

    def _form(self, lemma: str, known: str, cell: _Cell) -> str:
        """`known` is the lemma as the table spells it."""
        form = self._attested(known, cell)
        if form is not None:
            return form if known == lemma else cased_like(lemma, form)
        if not self.has_english_rules:
            return lemma if cell.is_plain else self._suffix_rules(cell).apply(lemma)
        if cell.upos in _OPEN_CLASSES and cell.xpos in english_forms.RULES:
            return english_forms.form_of(lemma, cell.xpos)
        return lemma

    def _cells_of(self, upos: str, asked: Mapping[str, str]) -> list[_Cell]:
        if upos not in self._cells:
            raise TreeopsError(f"the table has no UPOS {upos!r}.{suggestion(upos, self._cells)}")
        for name, values in asked.items():
            # Any table can give a noun that has no singular: it is its lemma.
            if self._pairs.isdisjoint(feature_pairs(f"{name}={values}")) and values != "Ptan":
                label, known = f"{name}={values}", map("=".join, self._pairs)
                raise TreeopsError(f"the table has no feature {label}.{suggestion(label, known)}")
        return self._cells[upos]

    @cached_property
    def _pairs(self) -> set[tuple[str, str]]:
        cells = (cell for cells in self._cells.values() for cell in cells)
        return {pair for cell in cells for pair in feature_pairs(cell.features)}

    def _attested(self, lemma: str, cell: _Cell) -> str | None:
        """Its form in this cell, or in one that mostly has the same forms: `I swam`, `we swam`."""
        if lemma in cell.forms or cell.is_plain or self.has_english_rules:
            return cell.forms.get(lemma)
        lenders = (other for share, other in self._cells_like(cell) if share >= _LENDING)
        return next((other.forms[lemma] for other in lenders if lemma in other.forms), None)

    def _cells_like(self, cell: _Cell) -> list[tuple[float, _Cell]]:
        if cell not in self._alike:
            shares = [(_agreement(cell, other), other) for other in self._cells[cell.upos]]
            self._alike[cell] = sorted(shares, key=lambda pair: -pair[0])
        return self._alike[cell]

    def _suffix_rules(self, cell: _Cell) -> SuffixRules:
        if cell not in self._rules:
            forms: dict[str, str] = {}
            for share, other in reversed(self._cells_like(cell)):
                if share >= _POOLING and not other.is_plain:
                    forms |= other.forms
            self._rules[cell] = SuffixRules(forms | cell.forms)
        return self._rules[cell]


def inflect(lemma: str, upos: str, features: Features) -> str:
    """The English form. For another language, see `Inflector.learn`.

    >>> inflect("swim", "VERB", "Tense=Past|VerbForm=Fin"), inflect("city", "NOUN", "Number=Plur")
    ('swam', 'cities')
    """
    return Inflector.english().inflect(lemma, upos, features)


@lru_cache(maxsize=1 << 15)
def _analyzed(inflector: Inflector, lemma: str, upos: str, *features: str | _Items) -> Inflected:
    """A corpus asks for the same few forms again and again."""
    asked, preferred = (each if isinstance(each, str) else dict(each) for each in features)
    return inflector._analyze(lemma, upos, asked, preferred)


def _hashable(features: Features) -> str | _Items:
    return features if isinstance(features, str) else tuple(features.items())


def _inflectional(features: Features) -> dict[str, str]:
    ignored = {"ExtPos", *_ODD_SPELLING}
    return {name: value for name, value in parse_features(features).items() if name not in ignored}


def _as_in_english_table(features: dict[str, str]) -> dict[str, str]:
    """spaCy's English models give some features that the treebank lacks."""
    implied = _OF_ASPECT.get(features.get("Aspect", ""), {})
    return implied | {name: value for name, value in features.items() if name not in _ONLY_IN_SPACY}


def _standard_words(trees: Iterable[Tree]) -> Iterable[tuple[str, str, str, str, str]]:
    """Lemma, UPOS, XPOS, features and form. The form has no capital that its lemma lacks."""
    for tree in trees:
        blank = ("_",) * len(tree)
        columns = tree.upos or blank, tree.xpos or blank, tree.features or blank
        for lemma, upos, xpos, cell, form in zip(tree.lemmas, *columns, tree.forms, strict=True):
            if upos != "_" and _ODD_SPELLING.isdisjoint(parse_features(cell)):
                if form.lower().startswith(lemma.lower()):
                    form = lemma + form[len(lemma) :].lower()
                elif lemma.islower():
                    form = form.lower()
                yield lemma, upos, xpos, format_features(_inflectional(cell)), form


def _cell(upos: str, features: str, tags: Counter[str], seen: Mapping[str, Counter[str]]) -> _Cell:
    forms = {lemma: _standard_form(lemma, seen[lemma]) for lemma in sorted(seen)}
    exceptions = {lemma: form for lemma, form in forms.items() if form != lemma}
    is_plain = upos in _OPEN_CLASSES and len(forms) >= 20 and len(exceptions) <= 0.03 * len(forms)
    xpos = tags.most_common(1)[0][0]
    forms = exceptions if is_plain else forms
    return _Cell(upos, features, None if xpos == "_" else xpos, tags.total(), is_plain, forms)


def _standard_form(lemma: str, forms: Counter[str]) -> str:
    """The most frequent, but a contraction such as `'m` only if there is no other."""
    return max(forms, key=lambda form: (not {"'", "’"} & {*form} - {*lemma}, forms[form], form))


@lru_cache(maxsize=1024)
def _best_cell(cells: tuple[_Cell, ...], asked: _Pairs, liked: _Pairs) -> _Cell:
    return max(cells, key=lambda cell: _fit(cell, dict(asked), dict(liked)))


def _fit(cell: _Cell, asked: Mapping[str, str], liked: Mapping[str, str]) -> tuple[int, ...]:
    def agreement(wanted: Mapping[str, str]) -> int:
        return sum(
            1 if _overlap(wanted[name], value) else -1
            for name, value in cell.pairs
            if name in wanted
        )

    is_exact = cell.pairs == {**liked, **asked}.items()
    return (
        agreement(asked),
        is_exact,
        agreement(liked),
        ("VerbForm", "Fin") in cell.pairs,
        cell.count,
    )


def _overlap(values: str, others: str) -> bool:
    """A feature may have several values, as in `PronType=Int,Rel`."""
    return values == others or not set(values.split(",")).isdisjoint(others.split(","))


def _agreement(cell: _Cell, other: _Cell) -> float:
    """The share of their common lemmas that have one form in both, as if one more had not."""
    common = cell.forms.keys() if other.is_plain else cell.forms.keys() & other.forms.keys()
    return sum(cell.forms[n] == other.forms.get(n, n) for n in common) / (len(common) + 1)
