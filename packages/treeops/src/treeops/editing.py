"""Editing trees. Each edit gives a new valid tree, repaired and aligned to the old one.

A word is a `Word` from `find`, of this tree or of one that it was made from, or a position.
"""

from collections.abc import Iterable

from treeops.edited import Edited
from treeops.english.misparses import split_compound
from treeops.errors import TreeopsError
from treeops.inflection import Inflector
from treeops.output_words import OutputWord, new_word_id, output_words
from treeops.reinflection import english_inflector_for, lemma_of, reinflected
from treeops.repair import capitals, repair, repairable_words
from treeops.tagsets import Features, format_features
from treeops.tree import Tree
from treeops.words import Word, position_of, positions_of, subtree

Place = Word | int


def take(tree: Tree, word: Place) -> Edited:
    """The word's subtree, as a tree of its own. Its capitals stay as they are."""
    source, top = repairable_words(tree), position_of(tree, word)
    source[top].head, source[top].relation = None, "root"
    taken = [source[position] for position in sorted(subtree(tree, [top]))]
    return Edited.of_words(repair(taken, source, is_sentence=False), source, tree, comments=())


def delete(tree: Tree, words: Place | Iterable[Place]) -> Edited:
    """The tree without these words and their subtrees.

    >>> tree = Tree("An old cat slept".split(), [3, 3, 4, 0], ["det", "amod", "nsubj", "root"])
    >>> delete(tree, 1).text
    'A cat slept'
    """
    source, gone = repairable_words(tree), subtree(tree, positions_of(tree, words))
    if len(gone) == len(tree):
        raise TreeopsError("deleting the root would leave no word; use `replace` or `take`")
    return _finished(tree, source, [w for n, w in enumerate(source) if n not in gone])


def replace(tree: Tree, word: Place, new: Tree | Word | str) -> Edited:
    """The tree with `new` in the place and the relation of the word's subtree.

    `new` is a tree, the subtree of a word, or the form of one word. From now on `word` names its
    root.
    """
    source, top = repairable_words(tree), position_of(tree, word)
    gone, old = subtree(tree, [top]), source[top]
    left = [source[position] for position in range(top) if position not in gone]
    right = [source[position] for position in range(top, len(tree)) if position not in gone]
    piece, root = _piece(new, {old.id, *(w.id for w in left + right)})
    root.head, root.relation, root.id = old.head, old.relation, old.id
    return _finished(tree, source, left + piece + right)


def insert(
    tree: Tree,
    new: Tree | Word | str,
    *,
    head: Place,
    relation: str,
    before: Place | None = None,
    after: Place | None = None,
    lemma: str | None = None,
    upos: str | None = None,
    features: Features | None = None,
) -> Edited:
    """The tree with `new` as a dependent of `head`, `before` or `after` another word's phrase.

    `new` is a tree, the subtree of a word, or the form of one word. `lemma`, `upos` and `features`
    go to its root. Next to its own head, or to a word above that, it stands by that word itself.
    """
    source, parent = repairable_words(tree), position_of(tree, head)
    piece, root = _piece(new, set(tree.word_ids))
    root.head, root.relation = source[parent], relation
    _set_columns(root, lemma=lemma, upos=upos, features=features)
    gap = _gap(tree, before, after, [parent], set())
    return _finished(tree, source, source[:gap] + piece + source[gap:])


def move(
    tree: Tree,
    words: Place | Iterable[Place],
    *,
    before: Place | None = None,
    after: Place | None = None,
) -> Edited:
    """The tree with these words' subtrees `before` or `after` another word's phrase.

    Where one of the two is above the other, the upper one counts without its subtree: an object
    moves next to the verb itself, and a verb moves alone past its subject. Heads stay as they are.
    """
    source, tops = repairable_words(tree), positions_of(tree, words)
    anchor = _anchor(tree, before, after)
    if anchor in tops:
        raise TreeopsError(f"{tree.forms[anchor]!r} cannot move next to itself")
    above_anchor = _with_ancestors(tree, [anchor])
    moving = {*tops, *subtree(tree, [top for top in tops if top not in above_anchor])}
    gap = _gap(tree, before, after, tops, moving)
    order = sorted(range(len(tree)), key=lambda n: 1 if n in moving else 2 * (n >= gap))
    return _finished(tree, source, [source[position] for position in order])


def change(
    tree: Tree,
    word: Place,
    *,
    form: str | None = None,
    lemma: str | None = None,
    upos: str | None = None,
    xpos: str | None = None,
    features: Features | None = None,
    head: Place | None = None,
    relation: str | None = None,
) -> Edited:
    """The tree with other columns for one word, which keeps its place and its dependents."""
    source, position = repairable_words(tree), position_of(tree, word)
    changed = source[position]
    if head is not None:
        if position in _with_ancestors(tree, [parent := position_of(tree, head)]):
            raise TreeopsError(f"{changed.form!r} cannot depend on a word of its own subtree")
        changed.head = source[parent]
    if form is not None:
        changed.has_sentence_capital &= form == changed.form
        if changed.lemma == changed.form and changed.upos in ("_", "PUNCT"):
            changed.lemma = form
        changed.respell(_checked_form(form))
    _set_columns(changed, lemma=lemma, upos=upos, xpos=xpos, features=features, relation=relation)
    return _finished(tree, source, source)


def reinflect(
    tree: Tree, word: Place, features: Features, inflector: Inflector | None = None
) -> Edited:
    """The tree with the word in the form that has these features, and as many of its own as fit.

    The default is the English inflector, which refuses a sentence of another language.
    """
    position = position_of(tree, word)
    if inflector is None and tree.upos and tree.upos[position] == "NOUN":
        _, position = split_compound(tree, position)
    old = Word(tree, position, tree.word_ids[position])
    if old.upos is None:
        raise TreeopsError(f"inflecting {old.form!r} needs its UPOS, which the tree lacks")
    inflector = inflector or english_inflector_for(tree)
    new = reinflected(tree, position, old.upos, features, inflector, preferred=old.features)
    if new.features == old.features:
        return change(tree, position)
    xpos = new.xpos if old.xpos else None
    lemma = lemma_of(tree, position)
    return change(tree, position, form=new.form, lemma=lemma, xpos=xpos, features=new.features)


def _finished(tree: Tree, source: list[OutputWord], words: list[OutputWord]) -> Edited:
    return Edited.of_words(repair(words, source), source, tree, tree.comments)


def _piece(
    new: Tree | Word | str, taken_ids: set[int | None]
) -> tuple[list[OutputWord], OutputWord]:
    """The words to put in, and their root. A word that is already in the tree is a new one here."""
    if isinstance(new, Word):
        new = take(new.tree, new)
    if isinstance(new, Tree):
        words = output_words(new)
        capitals.note(words)
        if len(words) == 1:
            words[0].joined_left = words[0].joined_right = None
    else:
        words = [OutputWord(_checked_form(new), new)]
    for word in words:
        if word.id is None or word.id in taken_ids:
            word.id = new_word_id()
    return words, next(word for word in words if word.head is None)


def _checked_form(form: str) -> str:
    if not isinstance(form, str) or not form.strip():
        raise TreeopsError(f"a word's form must be text that is not blank, not {form!r}")
    return form.strip()


def _set_columns(word: OutputWord, features: Features | None, **columns: str | None) -> None:
    if features is not None:
        word.features = format_features(features)
    for name, value in columns.items():
        if value is not None:
            setattr(word, name, value)


def _anchor(tree: Tree, before: Place | None, after: Place | None) -> int:
    given = [word for word in (before, after) if word is not None]
    if len(given) != 1:
        raise TreeopsError("give one word as either `before` or `after`; did `find` find nothing?")
    return position_of(tree, given[0])


def _gap(
    tree: Tree, before: Place | None, after: Place | None, placed: list[int], moving: set[int]
) -> int:
    """The position that the words go in front of. `placed` are they, or their head."""
    anchor = _anchor(tree, before, after)
    is_above = anchor in _with_ancestors(tree, placed)
    phrase = {anchor} if is_above else subtree(tree, [anchor]) - moving
    return min(phrase) if after is None else max(phrase) + 1


def _with_ancestors(tree: Tree, positions: Iterable[int]) -> set[int]:
    found = set()
    for position in positions:
        while position >= 0 and position not in found:
            found.add(position)
            position = tree.heads[position] - 1
    return found
