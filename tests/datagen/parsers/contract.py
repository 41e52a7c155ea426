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


def spelt_back(trees):
    """The sentences' texts, with a space after each whose last token has one."""
    text = ""
    for tree in trees:
        ends = [token.misc for token in tree.multiwords if token.last == len(tree)]
        text += tree.text + " " * ((ends or tree.misc or "_")[-1] == "_")
    return text.rstrip()


def assert_keeps_text(parser, paragraphs):
    """Each paragraph comes back whole, unless a reason stands in for part of it."""
    trees = 0
    for paragraph in paragraphs:
        items = list(parser.parse([paragraph]))
        assert items, paragraph
        if all(isinstance(item, Tree) for item in items):
            trees += len(items)
            assert spaceless(f for tree in items for f in tree.forms) == spaceless([paragraph])
            assert spelt_back(items) == " ".join(paragraph.split())
            for tree in items:
                assert tree.relations[tree.heads.index(0)] == "root"
                assert tree.relations.count("root") == 1
    assert trees


def assert_keeps_paragraphs_and_marks(parser):
    paragraphs = ["Anna geht.[12]", "Anna sah den Markt."]
    first, second = parser.parse_paragraphs(paragraphs)
    assert [spelt_back(first), spelt_back(second)] == paragraphs
    assert first[-1].forms[-3:] == ("[", "12", "]") and len(first[-1]) > 3


def assert_ignores_history(parser, fresh_parser, paragraphs):
    list(parser.parse(["Earlier words, e.g. these: don't (matter)...", *reversed(paragraphs)]))
    assert list(parser.parse(paragraphs)) == list(fresh_parser.parse(paragraphs))
    assert list(parser.parse([])) == []
