"""Where a tree has no spacing: which way a mark leans that only its context can settle."""

from unicodedata import category

from treeops.tree import Tree

Leaning = tuple[bool, bool]
"""Whether a word joins whatever stands to its left, and to its right."""

LEFT, RIGHT, BOTH, NEITHER = (True, False), (False, True), (True, True), (False, False)

_ALWAYS = {"``": RIGHT, "''": LEFT, "`": RIGHT}
_SECOND_HALVES = {("gon", "na"), ("wan", "na"), ("got", "ta")}
_WITHIN_A_WORD = ("amod", "advmod", "compound", "flat", "goeswith", "nummod", "case", "obl", "nmod")


def usual_leanings(tree: Tree) -> dict[int, Leaning]:
    """By position."""
    leanings = _single_quotes(tree)
    padded = ("", *tree.forms, "")
    for word in range(len(tree)):
        before, form, after = padded[word : word + 3]
        if len(form) > 2:
            continue
        is_between_words = before[-1:].isalnum() and after[:1].isalnum()
        if form in _ALWAYS:
            leanings[word] = _ALWAYS[form]
        elif len(form) == 1 and category(form) == "Sc":
            leanings[word] = RIGHT if after.lstrip(".")[:1].isdigit() else NEITHER
        elif is_between_words and (form == "/" or (form == "-" and _is_hyphen(tree, word))):
            leanings[word] = BOTH
        elif (before.lower(), form.lower()) in _SECOND_HALVES or (form == "nt" and before):
            leanings[word] = LEFT
    return leanings


def _single_quotes(tree: Tree) -> dict[int, Leaning]:
    """One opens a quotation if another follows to close it. The others close, or are possessive."""
    marks = [word for word, form in enumerate(tree.forms) if form in ("'", "`")]
    leanings, is_open = {}, False
    quotes = [word for word in marks if not _is_possessive(tree, word)]
    for word in quotes:
        is_open = not is_open and (word != quotes[-1] or word == 0 or tree.forms[word] == "`")
        leanings[word] = RIGHT if is_open else LEFT
    return dict.fromkeys(marks, LEFT) | leanings


def _is_possessive(tree: Tree, mark: int) -> bool:
    return tree.relations[mark] == "case" or bool(tree.upos and tree.upos[mark] == "PART")


def _is_hyphen(tree: Tree, mark: int) -> bool:
    """As in `well-known`, and not a dash."""
    if tree.xpos:
        return tree.xpos[mark] == "HYPH"
    for word, other in (mark - 1, mark + 1), (mark + 1, mark - 1):
        is_attached = tree.heads[word] in (other + 1, tree.heads[other])
        if is_attached and tree.relations[word].partition(":")[0] in _WITHIN_A_WORD:
            return True
    return False
