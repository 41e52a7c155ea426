"""A validated dependency tree."""

import re
from collections.abc import Iterable, Iterator, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import dataclass, field
from operator import index
from typing import Any, NamedTuple
from zlib import crc32

from treeops import other_libraries, pictures
from treeops.errors import TreeError

NO_SPACE = "SpaceAfter=No"
TEXT_COMMENT = re.compile(r"#\s*text\s*=\s*(.*\S)\s*")

Column = tuple[str, ...] | None


class Multiword(NamedTuple):
    """A token that stands for several words, such as `du` for `de le`. Words count from 1."""

    first: int
    last: int
    form: str
    misc: str = "_"


class Token(NamedTuple):
    """What the text has for the words from `start` up to `end`, counted from 0."""

    start: int
    end: int
    form: str
    space_after: bool = True


@dataclass(frozen=True, slots=True, init=False, eq=False)
class Tree:
    """The words of a sentence, each with its head, relation and lemma.

    Heads count from 1, and the root's head is 0. Where a lemma is missing, empty or `_`,
    the form stands in. The other columns of CoNLL-U are optional, and do not count when trees are
    compared. Such a column is None if no word has a value, and otherwise has `_` for a gap.

    >>> Tree(["Mary", "sleeps"], [2, 0], ["nsubj", "root"]).lemmas
    ('Mary', 'sleeps')
    """

    forms: tuple[str, ...]
    heads: tuple[int, ...]
    relations: tuple[str, ...]
    lemmas: tuple[str, ...]
    upos: Column = field(repr=False)
    xpos: Column = field(repr=False)
    features: Column = field(repr=False)
    misc: Column = field(repr=False)
    multiwords: tuple[Multiword, ...] = field(repr=False)
    comments: tuple[str, ...] = field(repr=False)
    """Whole lines, each with its `#`."""
    document: str | None = field(repr=False)
    """The id of the document that the sentence is from."""
    tagset: AbstractSet[str] = field(repr=False)
    """What else its corpus is known to have, such as `Number=Plur`. Patterns may ask for that."""
    _word_ids: Sequence[int] | None = field(repr=False, init=False)

    def __init__(
        self,
        forms: Iterable[str],
        heads: Iterable[int],
        relations: Iterable[str],
        lemmas: Iterable[str | None] | None = None,
        *,
        upos: Iterable[str | None] | None = None,
        xpos: Iterable[str | None] | None = None,
        features: Iterable[str | None] | None = None,
        misc: Iterable[str | None] | None = None,
        multiwords: Iterable[Sequence[Any]] = (),
        comments: Iterable[str] = (),
        document: str | None = None,
        tagset: AbstractSet[str] = frozenset(),
    ) -> None:
        forms, relations = tuple(forms), tuple(relations)
        given: tuple[Any, ...] = forms if lemmas is None else tuple(lemmas)
        try:
            heads = tuple(map(index, heads))
        except TypeError:
            raise TreeError("heads must be whole numbers") from None
        if not len(forms) == len(heads) == len(relations) == len(given):
            raise TreeError(
                f"got {len(forms)} forms, {len(heads)} heads, {len(relations)} relations "
                f"and {len(given)} lemmas; each word needs one of each"
            )
        if "_" in given or not all(given):
            pairs = zip(given, forms, strict=True)
            given = tuple(lemma if lemma and lemma != "_" else form for lemma, form in pairs)
        _check_heads(heads)
        _check_text(forms, relations, given)
        store, length = object.__setattr__, len(forms)
        store(self, "forms", forms)
        store(self, "heads", heads)
        store(self, "relations", relations)
        store(self, "lemmas", given)
        for name, column in ("upos", upos), ("xpos", xpos), ("features", features), ("misc", misc):
            store(self, name, None if column is None else _optional_column(name, column, length))
        store(self, "multiwords", _checked_multiwords(multiwords, length) if multiwords else ())
        store(self, "comments", comments := tuple(comments))
        if comments:
            _check_cells("comments", comments, "\n")
            if not all(line.startswith("#") for line in comments):
                raise TreeError("each comment starts with #")
        store(self, "tagset", tagset)
        store(self, "_word_ids", None)
        store(self, "document", document)
        if document is not None:
            _check_cells("document", (document,), "\n\r")

    def __eq__(self, other: object) -> bool:
        """The result of an edit equals a plain tree with the same words."""
        return self._compared == other._compared if isinstance(other, Tree) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._compared)

    @property
    def _compared(self) -> tuple[tuple[Any, ...], ...]:
        return self.forms, self.heads, self.relations, self.lemmas

    def __len__(self) -> int:
        return len(self.forms)

    @property
    def text(self) -> str | None:
        """The sentence as its `# text` comment has it."""
        return next(
            (match[1] for match in map(TEXT_COMMENT.fullmatch, self.comments) if match), None
        )

    def tokens(self) -> Iterator[Token]:
        """Each multiword token and each other word, with the spacing of the column MISC."""
        multiwords, word = {token.first - 1: token for token in self.multiwords}, 0
        while word < len(self):
            end, form, misc = word + 1, self.forms[word], self.misc[word] if self.misc else ""
            if word in multiwords:
                _, end, form, misc = multiwords[word]
            yield Token(word, end, form, NO_SPACE not in misc)
            word = end

    @property
    def word_ids(self) -> Sequence[int]:
        """A positive number for each word, which it keeps in the trees that edits make of this."""
        if self._word_ids is None:
            first = (crc32(repr((self.forms, self.heads)).encode()) << 24) + 1
            object.__setattr__(self, "_word_ids", range(first, first + len(self)))
        assert self._word_ids is not None
        return self._word_ids

    @classmethod
    def from_spacy(cls, sentence: Iterable[Any]) -> "Tree":
        """The tree of one parsed spaCy sentence, a `Span` or a `Doc`.

        Whitespace tokens are left out, and their dependents go to the next head up.
        """
        return cls(**other_libraries.from_spacy(sentence))

    @classmethod
    def from_stanza(cls, sentence: Any) -> "Tree":
        """The tree of one parsed Stanza `Sentence`."""
        return cls(**other_libraries.from_stanza(sentence))

    @classmethod
    def from_conllu(cls, sentence: Any) -> "Tree":
        """The tree of a `TokenList` of the `conllu` library. For text, see `parse_conllu`."""
        return cls(**other_libraries.from_conllu(sentence))

    @classmethod
    def from_udapi(cls, root: Any) -> "Tree":
        """The tree under a udapi `Root`."""
        return cls(**other_libraries.from_udapi(root))

    def _repr_svg_(self) -> str | None:
        return pictures.arcs(self.forms, self.heads, self.relations, self.upos)


def _optional_column(name: str, values: Iterable[str | None], length: int) -> Column:
    column: tuple[Any, ...] = tuple(values)
    if not all(column):
        column = tuple(value or "_" for value in column)
    if len(column) != length:
        raise TreeError(f"got {len(column)} values of {name} for {length} words")
    if column.count("_") == length:
        return None
    _check_cells(name, column)
    return column


def _check_cells(name: str, values: Sequence[Any], separators: str = "\t\n") -> None:
    try:
        text = "".join(values)
    except TypeError:
        raise TreeError(f"every value of {name} must be text") from None
    if any(map(text.__contains__, separators)):
        raise TreeError(f"a value of {name} has a tab or a line break")


def _checked_multiwords(given: Iterable[Sequence[Any]], length: int) -> tuple[Multiword, ...]:
    multiwords, end = tuple(Multiword(*fields) for fields in given), 0
    for first, last, form, misc in multiwords:
        if not end < first < last <= length:
            raise TreeError(f"the multiword token {first}-{last} is out of order or of range")
        _check_cells("multiwords", (form, misc))
        end = last
    return multiwords


def _check_heads(heads: Sequence[int]) -> None:
    count = len(heads)
    if not count:
        raise TreeError("a tree needs at least one word")
    if min(heads) < 0 or max(heads) > count:
        word = next(n for n, head in enumerate(heads, 1) if not 0 <= head <= count)
        raise TreeError(
            f"word {word} has head {heads[word - 1]}, but heads must lie between 0 and {count}",
            word,
        )
    if heads.count(0) != 1:
        roots = [n for n, head in enumerate(heads, 1) if not head]
        if not roots:
            raise TreeError("the sentence has no root; give one word the head 0", 1, "no root")
        raise TreeError(
            f"the sentence has several roots, words {roots[0]} and {roots[1]}; "
            "only one word may have the head 0",
            roots[1],
            "several roots",
        )
    # Each walk to the root stops at the first word that an earlier walk has passed.
    walk_of = [0] * (count + 1)
    walk_of[0] = -1
    for start in range(1, count + 1):
        word = start
        while not walk_of[word]:
            walk_of[word] = start
            word = heads[word - 1]
        if walk_of[word] == start:
            problem = f"word {word} is part of a cycle; its heads must reach the root"
            raise TreeError(problem, word, "cycle")


def _check_text(*columns: tuple[str, ...]) -> None:
    """Every value must be text that a CoNLL-U column can hold."""
    forms, relations, lemmas = columns
    try:
        # One pass over the sentence clears nearly all of them.
        text = "".join(forms + relations + lemmas)
        if text.isprintable() and " " not in text and all(forms) and all(relations):
            return
    except TypeError:
        pass
    for name, column in zip(("form", "relation", "lemma"), columns, strict=True):
        for word, value in enumerate(column, 1):
            if not isinstance(value, str) or not value.strip() or set(value) & set("\t\n\r"):
                raise TreeError(
                    f"the {name} of word {word} is {value!r}; it must be text that is not blank "
                    "and has no tab or line break",
                    word,
                )
