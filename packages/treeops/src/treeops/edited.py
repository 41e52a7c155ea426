"""What every edit gives: a tree that knows where each of its words came from."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from functools import cached_property
from typing import TYPE_CHECKING, Any

from treeops import pictures
from treeops.assembly import assemble
from treeops.output_words import OutputWord
from treeops.repair import repair, repairable_words
from treeops.spacing import text_of
from treeops.tree import Tree

Alignment = list[int | None]
Arrangement = Callable[[list[OutputWord]], list[OutputWord]]
"""From the words of a tree to those of the output, before any repair."""

_COLUMNS = tuple(field.name for field in fields(Tree))


class Edited(Tree):
    """The result of `rewrite`, `apply_edits`, `delete` and every other edit.

    As a `Tree` it is the repaired sentence, which `text` spells. It unpacks as `words, alignment`.
    """

    words: list[str]
    """The forms. From `rewrite` and `apply_edits`, they are as the rules leave them, unrepaired."""
    alignment: Alignment
    """For each of `words`, its position in `source`, counted from 0, or None for an added one."""
    source: Tree
    """The tree that the edit was given."""
    _arrange: Arrangement | None

    def __init__(self, *columns: Any, **others: Any) -> None:
        """For `dataclasses.replace`, whose copy starts afresh."""
        tree = Tree(*columns, **others)
        vars(self).update(vars(_finished(tree, list(range(len(tree))), tree)))

    @classmethod
    def of_words(
        cls,
        words: Sequence[OutputWord],
        source_words: Sequence[OutputWord],
        source: Tree,
        comments: Sequence[str],
    ) -> "Edited":
        """From the words as they are to stand. `source_words` are those of `source`."""
        positions = {word: position for position, word in enumerate(source_words)}
        tree = assemble(words, source_words, source, comments)
        return _finished(tree, [positions.get(word) for word in words], source)

    @classmethod
    def of_rules(
        cls, words: list[str], alignment: Alignment, source: Tree, arrange: Arrangement
    ) -> "Edited":
        """The tree is only made when it is asked for, since many callers need just the words."""
        edited = object.__new__(cls)
        vars(edited).update(words=words, alignment=alignment, source=source, _arrange=arrange)
        return edited

    @cached_property
    def tree(self) -> "Edited":
        """The repaired sentence, with `words` that are its forms, and their `alignment`."""
        return self if self._arrange is None else self._assembled(repaired=True)

    @property
    def text(self) -> str:
        """Natural text. If nothing has changed, it is the sentence's own."""
        return self._plain.text or text_of(list(self.tokens()))

    def to_tree(self, *, repaired: bool = False) -> Tree:
        """A plain tree of `words`. If `repaired`, it spells `text`, and may lack a comma."""
        return (self.tree if repaired or not self._arrange else self._assembled(False))._plain

    def _assembled(self, repaired: bool) -> "Edited":
        source = self.source
        is_unchanged = self.alignment == list(range(len(source))) and self.words == [*source.forms]
        if is_unchanged and (source.text is not None or not repaired):
            return _finished(source, self.alignment, source)
        assert self._arrange is not None
        source_words = repairable_words(source)
        words = self._arrange(source_words)
        if repaired:
            words = repair(words, source_words)
        return Edited.of_words(words, source_words, source, source.comments)

    @cached_property
    def _plain(self) -> Tree:
        return self.tree._plain

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in _COLUMNS:
                raise AttributeError(f"'Edited' object has no attribute {name!r}")
            object.__setattr__(self, name, value := getattr(self._plain, name))
            return value

    def __iter__(self) -> Iterator[Any]:
        return iter((self.words, self.alignment))

    def __repr__(self) -> str:
        return f"Edited(words={self.words!r}, alignment={self.alignment!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Edited,), vars(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)

    def _repr_svg_(self) -> str | None:
        if self._arrange is None:
            return self._plain._repr_svg_()
        return pictures.alignment(self.source.forms, self.words, self.alignment)


def _finished(tree: Tree, alignment: Alignment, source: Tree) -> Edited:
    edited = object.__new__(Edited)
    plain = tree._plain if isinstance(tree, Edited) else tree
    vars(edited).update(
        words=list(tree.forms), alignment=alignment, source=source, _arrange=None, _plain=plain
    )
    return edited
