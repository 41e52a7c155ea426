"""From output words to a tree, with its spacing and its text."""

from collections.abc import Iterable, Sequence

from treeops.output_words import OutputWord, new_word_id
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
    heads = _heads(words)
    comments = [line for line in comments if not TEXT_COMMENT.fullmatch(line)]
    result = Tree(
        [word.form for word in words],
        heads,
        map(_relation, words, heads),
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
    object.__setattr__(result, "_word_ids", tuple(word.id or new_word_id() for word in words))
    return result


def _heads(words: Sequence[OutputWord]) -> list[int]:
    """A word whose head is gone takes the next one up, and an added one the word that follows."""
    numbers = {word: number for number, word in enumerate(words, 1)}
    above: dict[OutputWord, OutputWord | None] = {}
    for word in words:
        passed, head = [word], word.head
        while head is not None and head not in numbers and head not in above:
            passed.append(head)
            head = head.head
        above.update(
            dict.fromkeys(passed, head if head is None or head in numbers else above[head])
        )
    kept = [word for word in words if word.id is not None] or [words[0]]
    tops = [word for word in kept if above[word] is None]
    root = min(tops, key=lambda word: (word.head is not None, word.relation == "punct"))
    heads, following = [], kept[-1]
    for word in reversed(words):
        if word.id is not None:
            following = word
        head = above[word] or (following if word.id is None else root)
        heads.append(0 if word is root else numbers[head])
    return heads[::-1]


def _relation(word: OutputWord, head: int) -> str:
    if not head and (word.head is not None or word.id is None):
        return "root"
    if word.relation == "_":
        return "dep" if any(map(str.isalnum, word.form)) else "punct"
    return word.relation


def _with_spacing(misc: str, space_after: bool) -> str:
    others = [item for item in misc.split("|") if item != "_" and not item.startswith(_SPACING)]
    return "|".join(others + [NO_SPACE] * (not space_after)) or "_"
