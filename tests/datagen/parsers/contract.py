"""What every back end owes its callers."""

from treeops import Tree

AWKWARD = [
    "She didn’t say “no” — she said… nothing!",
    "Café crème, 5½ × x² ≠ 北京欢迎你。 שלום 👍🏽 </s> _ # 1-2",
    "\u00ad \u200d \u0301",
    ".",
    "x" * 700,
    "(!" * 150,
]


def spaceless(texts):
    return "".join("".join(texts).split())


def assert_keeps_text(parser, paragraphs):
    """Each paragraph comes back whole, unless a reason stands in for part of it."""
    trees = 0
    for paragraph in paragraphs:
        items = list(parser.parse([paragraph]))
        assert items, paragraph
        if all(isinstance(item, Tree) for item in items):
            trees += len(items)
            assert spaceless(f for tree in items for f in tree.forms) == spaceless([paragraph])
            for tree in items:
                assert tree.relations[tree.heads.index(0)] == "root"
                assert tree.relations.count("root") == 1
    assert trees


def assert_ignores_history(parser, fresh_parser, paragraphs):
    list(parser.parse(["Earlier words, e.g. these: don't (matter)...", *reversed(paragraphs)]))
    assert list(parser.parse(paragraphs)) == list(fresh_parser.parse(paragraphs))
    assert list(parser.parse([])) == []
