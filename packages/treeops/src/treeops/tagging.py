"""Carrying BIO tags over from a sentence to what edits have made of it."""

from collections.abc import Iterator, Sequence

from treeops.edited import Alignment, Edited
from treeops.errors import TreeopsError
from treeops.tree import Tree


def move_tags(tags: Sequence[str], rewritten: Edited, source: Tree | None = None) -> list[str]:
    """The BIO tags of an edit's `words`. An added word gets O, and a torn span becomes several.

    After several edits, the tags may be those of any tree on the way. If their number does not
    settle which, name it as `source`.
    """
    if not isinstance(rewritten, Edited):
        raise TreeopsError("move_tags needs the result of an edit, which has an alignment")
    span_of = _spans(tags)
    earlier = [pair for pair in _earlier_trees(rewritten) if source is None or pair[0] == source]
    if not earlier:
        raise TreeopsError("`source` is none of the trees that this one was made from")
    fitting = [alignment for tree, alignment in earlier if len(tree) == len(tags)]
    if not fitting:
        raise TreeopsError(f"got {len(tags)} tags for {len(earlier[-1][0])} words")
    moved, *others = (_moved(tags, span_of, alignment) for alignment in fitting)
    if any(other != moved for other in others):
        raise TreeopsError(
            f"several trees in this series of edits have {len(tags)} words; "
            "pass the one that the tags belong to as `source`"
        )
    return moved


def _earlier_trees(edited: Edited) -> Iterator[tuple[Tree, Alignment]]:
    """From the last to the first, each with the alignment of the edited words to it."""
    tree, alignment = edited.source, edited.alignment
    yield tree, alignment
    while isinstance(tree, Edited):
        step = tree.tree.alignment
        alignment = [None if at is None else step[at] for at in alignment]
        if len(tree.words) != len(tree):  # Tags that were moved to its unrepaired words.
            places = {origin: at for at, origin in enumerate(tree.alignment) if origin is not None}
            yield tree.to_tree(), [None if at is None else places[at] for at in alignment]
        tree = tree.source
        yield tree, alignment


def _spans(tags: Sequence[str]) -> list[int]:
    """For each tag, the position at which its span starts."""
    starts: list[int] = []
    for position, tag in enumerate(tags):
        if tag != "O" and tag.partition("-")[0] not in ("B", "I"):
            raise TreeopsError(
                f"tag {position + 1} is {tag!r}; BIO tags are O, B-LABEL and I-LABEL"
            )
        goes_on = position > 0 and tag[0] == "I" and tags[position - 1] in (tag, f"B{tag[1:]}")
        starts.append(starts[-1] if goes_on else position)
    return starts


def _moved(tags: Sequence[str], span_of: Sequence[int], alignment: Alignment) -> list[str]:
    moved, before = [], None
    for origin in alignment:
        if origin is None or tags[origin] == "O":
            moved.append("O")
        else:
            moved.append(("I" if span_of[origin] == before else "B") + tags[origin][1:])
        before = None if origin is None else span_of[origin]
    return moved
