"""From output words to a tree, with its spacing and its text."""

from collections.abc import Iterable, Sequence

from treeops.output_words import OutputWord
from treeops.spacing import spaced_tokens, text_of
from treeops.tree import NO_SPACE, TEXT_COMMENT, Multiword, Tree

_SPACING = ("SpaceAfter=", "SpacesAfter=", "SpacesBefore=")


def assemble(
    words: Sequence[OutputWord], source: Sequence[OutputWord], tree: Tree, comments: Iterable[str]
) -> Tree:
    """`source` has the words of `tree`, whose document and tagset the new tree shares."""
    tokens = spaced_tokens(words, source)
    misc, multiwords = [_with_spacing(word.misc, True) for word in words], []
    for start, end, form, space in tokens:
        if end - start > 1 and (token := words[start].token):
            multiwords.append(Multiword(start + 1, end, form, _with_spacing(token.misc, space)))
        else:
            misc[start] = _with_spacing(misc[start], space)
    numbers = {word: number for number, word in enumerate(words, 1)}
    comments = [line for line in comments if not TEXT_COMMENT.fullmatch(line)]
    result = Tree(
        [word.form for word in words],
        [numbers[word.head] if word.head else 0 for word in words],
        [word.relation for word in words],
        [word.lemma for word in words],
        upos=[word.upos for word in words],
        xpos=[word.xpos for word in words],
        features=[word.features for word in words],
        misc=misc,
        multiwords=multiwords,
        comments=[*comments, f"# text = {text_of(tokens)}"],
        document=tree.document,
        tagset=tree.tagset,
    )
    object.__setattr__(result, "_word_ids", tuple(word.id for word in words))
    return result


def _with_spacing(misc: str, space_after: bool) -> str:
    others = [item for item in misc.split("|") if item != "_" and not item.startswith(_SPACING)]
    return "|".join(others + [NO_SPACE] * (not space_after)) or "_"
