"""A dependency tree in brackets: the target of the Dep Parse baseline."""

from treeops.tree import Tree


def linearize(tree: Tree) -> list[str]:
    """Each head in brackets with its dependents, which stand in sentence order.

    >>> tree = Tree("Mary saw a cat".split(), [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
    >>> " ".join(linearize(tree))
    '( saw nsubj Mary obj ( cat det a ) )'
    """
    dependents = dependents_of(tree)
    words = []
    waiting: list[int | str] = [dependents[0][0]]
    while waiting:
        item = waiting.pop()
        if isinstance(item, str):
            words.append(item)
        elif not dependents[item]:
            words.append(tree.forms[item - 1])
        else:
            words += ("(", tree.forms[item - 1])
            waiting.append(")")
            for dependent in reversed(dependents[item]):
                waiting += (dependent, tree.relations[dependent - 1])
    return words


def dependents_of(tree: Tree) -> list[list[int]]:
    """For each word number, its dependents in sentence order. Number 0 has the root."""
    dependents: list[list[int]] = [[] for _ in range(len(tree) + 1)]
    for word, head in enumerate(tree.heads, 1):
        dependents[head].append(word)
    return dependents
