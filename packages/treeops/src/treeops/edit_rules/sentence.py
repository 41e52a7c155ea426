"""A sentence while edit rules change it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from treeops.english.syntax import Syntax
from treeops.output_words import OutputWord
from treeops.tagsets import format_features
from treeops.tree import Tree


@dataclass(eq=False, slots=True)
class Token:
    form: str
    source: int | None
    """The position of the word that it is a form of. An added token has none."""
    owner: int
    """The position of the word with whose phrase it moves."""
    relation: str = "_"
    """That of an added token, in the output's tree."""
    # The columns that an edit has changed.
    lemma: str | None = None
    upos: str | None = None
    xpos: str | None = None
    features: dict[str, str] | None = None


class Sentence(Syntax):
    """The output so far. Words are named by their positions in the tree, which does not change."""

    def __init__(self, tree: Tree) -> None:
        self._start_with(tree.forms)
        super().__init__(tree)

    def to_rearrange(self) -> "Sentence":
        """A copy for edits that only add, drop or move tokens. The two share the tokens."""
        copy = object.__new__(Sentence)
        copy.__dict__ = vars(self) | {"tokens": self.tokens.copy()}
        return copy

    def without_edits(self) -> "Sentence":
        """A new sentence of the same tree. The two share all that is known of its syntax."""
        new = self.to_rearrange()
        new._start_with(self.tree.forms)
        return new

    def _start_with(self, forms: Sequence[str]) -> None:
        positions = range(len(forms))
        self.words = list(map(Token, forms, positions, positions))
        self.tokens = self.words.copy()

    def forms(self) -> list[str]:
        return [token.form for token in self.tokens]

    def features(self, word: int) -> dict[str, str]:
        changed = self.words[word].features
        return super().features(word) if changed is None else changed

    def phrase(self, word: int) -> list[Token]:
        """What is left of the word's subtree, with all that was added to it."""
        owners = self.subtree(word)
        return [token for token in self.tokens if token.owner in owners]

    def has(self, word: int) -> bool:
        """Whether the word is still in the output."""
        return self.words[word] in self.tokens

    def starts_with_a_capital(self, word: int) -> bool:
        """Whether the word is the tree's first, past any punctuation, and has a capital."""
        is_first = not any(map(str.isalnum, "".join(self.tree.forms[:word])))
        return is_first and self.tree.forms[word][0].isupper()

    def remove(self, tokens: Iterable[Token]) -> None:
        gone = set(tokens)
        self.tokens = [token for token in self.tokens if token not in gone]

    def put_before(self, place: Token, tokens: Iterable[Token]) -> None:
        at = self.tokens.index(place)
        self.tokens[at:at] = tokens

    def put_after(self, place: Token, tokens: Iterable[Token]) -> None:
        at = self.tokens.index(place) + 1
        self.tokens[at:at] = tokens

    def arranged(self, source: list[OutputWord]) -> list[OutputWord]:
        """The output, made of the tree's words."""
        return [self._output_word(token, source) for token in self.tokens]

    def _output_word(self, token: Token, source: list[OutputWord]) -> OutputWord:
        if token.source is None:
            owner = self.predicate(token.owner) if token.relation == "aux" else token.owner
            word = OutputWord(token.form, relation=token.relation, head=source[owner])
        else:
            word = source[token.source]
            word.respell(token.form)
            # As the edits saw it, where the parser had it wrong.
            word.head = None if (head := self.head(token.source)) is None else source[head]
            word.relation = self.tree.relations[token.source]
            word.upos = self.tags[token.source]
        word.lemma = token.lemma or word.lemma
        if self.tree.upos:
            word.upos = token.upos or word.upos
        if self.tree.xpos:
            word.xpos = token.xpos or word.xpos
        if self.tree.features and token.features is not None:
            word.features = format_features(token.features)
        return word
