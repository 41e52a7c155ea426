"""The words of a changed sentence, each of which remembers how it stood in its own tree."""

from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from random import SystemRandom

from treeops.english.auxiliaries import Auxiliary, short_auxiliaries
from treeops.english.marks import Leaning, usual_leanings
from treeops.tree import Tree


@dataclass(slots=True, eq=False)
class SourceToken:
    """A multiword token of the source."""

    form: str
    misc: str
    parts: tuple[str, ...]


@dataclass(slots=True, eq=False)
class OutputWord:
    form: str
    lemma: str = "_"
    upos: str = "_"
    xpos: str = "_"
    features: str = "_"
    misc: str = "_"
    relation: str = "_"
    head: "OutputWord | None" = field(default=None, repr=False)
    id: int | None = None
    """Its entry of `Tree.word_ids`. None if an operation added it."""
    is_respelt: bool = False

    # As it stood in the source.
    source_spelling: str = ""
    """Its form, or its token's if it starts one."""
    previous: "OutputWord | None" = field(default=None, repr=False)
    joined_left: bool | None = None
    joined_right: bool | None = None
    """Whether no space stood on that side. None if the tree does not say."""
    usual_leaning: Leaning | None = None
    """In their place, for a mark such as `'`."""
    closes_quote: bool = False
    auxiliary: Auxiliary | None = None
    """What it stands for, if it is an English `'s`, `'d` or `ai`."""
    token: SourceToken | None = None
    place_in_token: int = 0
    precedes_head: bool = False
    was_last: bool = False

    # What repair noted in the source.
    has_sentence_capital: bool = False
    was_stranded: bool = False
    was_setting_off: bool = False

    @property
    def main_relation(self) -> str:
        return self.relation.partition(":")[0]

    def still_follows(self, other: "OutputWord | None") -> bool:
        """Whether the two stood like this in the source, with these forms. None is the start."""
        return self.previous is other and not (self.is_respelt or (other and other.is_respelt))

    def still_precedes(self, other: "OutputWord | None") -> bool:
        return other.still_follows(self) if other else self.was_last

    def respell(self, form: str) -> None:
        if form != self.form:
            self.form = form
            self.is_respelt = True
            self.auxiliary = None
            self.usual_leaning = None


def new_word_id() -> int:
    """Unlike that of any word, deleted ones too."""
    return SystemRandom().getrandbits(96)


def output_words(tree: Tree) -> list[OutputWord]:
    blank = ("_",) * len(tree)
    columns = (column or blank for column in (tree.upos, tree.xpos, tree.features, tree.misc))
    words = list(map(OutputWord, tree.forms, tree.lemmas, *columns, tree.relations))
    joined, is_in_quote = _joins(tree), False
    for position, (word, word_id) in enumerate(zip(words, tree.word_ids, strict=True)):
        head = tree.heads[position] - 1
        word.id, word.precedes_head = word_id, position < head
        word.source_spelling = word.form
        word.head = words[head] if head >= 0 else None
        if joined is not None:
            word.joined_left, word.joined_right = joined[position : position + 2]
        if word.form == '"':
            word.closes_quote, is_in_quote = is_in_quote, not is_in_quote
    for before, word in pairwise(words):
        word.previous = before
    words[-1].was_last = True
    for position, leaning in usual_leanings(tree).items() if joined is None else ():
        words[position].usual_leaning = leaning
    for position, auxiliary in short_auxiliaries(tree).items():
        words[position].auxiliary = auxiliary
    for first, last, form, misc in tree.multiwords:
        token = SourceToken(form, misc, tree.forms[first - 1 : last])
        words[first - 1].source_spelling = form or words[first - 1].form
        for place, word in enumerate(words[first - 1 : last]):
            word.token, word.place_in_token = token, place
    return words


def _joins(tree: Tree) -> list[bool] | None:
    """Whether each word is joined to the one before it. None if the tree does not say."""
    tokens, text = list(tree.tokens()), tree.text
    spaces = [space for *_, space in tokens]
    if all(spaces):
        # Some treebanks keep their spacing only in the comment.
        forms = ["".join(form.split()) for _, _, form, _ in tokens]
        if text is None or "".join(text.split()) != "".join(forms):
            return None
        before_space = set(accumulate(map(len, text.split())))
        spaces = [end in before_space for end in accumulate(map(len, forms))]
    joined = [False] * (len(tree) + 1)
    for (start, end, form, _), space in zip(tokens, spaces, strict=True):
        joined[end] = not space and end < len(tree)
        # `do` and `n't` are joined, and `de` and `le` of `du` are not.
        joined[start + 1 : end] = ["".join(tree.forms[start:end]) == form] * (end - start - 1)
    return joined
