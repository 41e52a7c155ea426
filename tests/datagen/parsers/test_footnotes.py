import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from step_datagen.parsers.footnotes import with_marks, without_marks
from step_datagen.parsers.spelling import spaceless
from tests.datagen.parsers.contract import spelt_back
from treeops import Tree

FIRST, SECOND = "The mill was built of stone.", "It ground wheat for the valley."
MARKS = [
    "[7]",
    "[7][8][21]",
    " [7]",
    " [7], [8]",
    "[7,8]",
    " [7\u20139]",
    "[b]",
    " [note 3]",
    "[^2]",
    "[citation needed]",
    " [better source needed]",
    "[by whom?]",
    "[7]: 112",
    "[7]:12-14[8]",
    "(7)",
    "\u30107\u3011",
    "\u00b9\u00b2",
    "7,8",
]


@pytest.mark.parametrize("mark", MARKS)
def test_a_mark_stays_with_the_sentence_before_it(embedded, mark):
    plain = list(embedded.parse([f"{FIRST} {SECOND}"]))
    before, trees, after = embedded.parse_paragraphs(["Yes", f"{FIRST}{mark} {SECOND}{mark}", "No"])
    assert [tree.text for tree in (*before, *trees, *after)] == [
        "Yes",
        FIRST + mark,
        SECOND + mark,
        "No",
    ]
    for tree, own in zip(trees, plain, strict=True):
        assert tree.heads[: len(own)] == own.heads and tree.features[: len(own)] == own.features
        assert "".join(tree.forms[len(own) :]) == spaceless(mark)


@pytest.mark.parametrize(
    "sentences",
    [
        ['They called it "the mill."[4] ', "It stands."],
        ["Who built it?[4]", "Nobody knows."],
        ["Was it built here?[1] ", "[He] never said so."],
    ],
)
def test_marks_after_other_endings(embedded, sentences):
    assert [t.text for t in embedded.parse(["".join(sentences)])] == [*map(str.strip, sentences)]


@pytest.mark.parametrize(
    "text",
    [
        "It works. [3] shows why.",
        "[1] Lund, Mills, 1990. [2] Berg, Wheat, 1994.",
        "Read on.[The mill](https://example.org)",
        "We laughed. [Applause] Thank you.",
        "See vol.2 Chapter 3, or Fig.4 Below",
        "It is shown in [6].",
        "It costs 3.50 Euros.",
    ],
)
def test_what_only_looks_like_a_mark_is_left_to_the_parser(text):
    assert without_marks(text) == (text, {})


def test_marks_after_words_split_no_sentence(embedded):
    text = (
        "Mayor Lund[4][5] on Tuesday[12][3] named two judges,[citation needed] both from Oslo[6]."
    )
    (tree,) = embedded.parse([text])
    heads = {form: tree.forms[head - 1] for form, head in zip(tree.forms, tree.heads, strict=True)}
    assert (tree.text, heads["4"], heads["12"], heads["6"]) == (text, "Lund", "Tuesday", "Oslo")


def test_a_mark_within_a_sentence_moves_the_words_after_it():
    text = "Lund et al.[2] vont au bal."
    words = ["Lund", "et", "al.", "vont", "à", "le", "bal", "."]
    relations = ["nsubj", "cc", "conj", "root", "case", "det", "obl", "punct"]
    tree = Tree(words, [4, 3, 1, 0, 7, 7, 4, 4], relations, multiwords=[(5, 6, "au")])
    dropped, marked = with_marks(f"No.[1] {text}", without_marks(f"No.[1] {text}"), ["cycle", tree])
    assert dropped == "cycle" and marked.text == text
    assert marked.heads == (7, 3, 1, 5, 3, 5, 0, 10, 10, 7, 7)
    assert marked.multiwords == ((8, 9, "au", "_"),)


@settings(max_examples=60)
@given(st.lists(st.sampled_from(["It", "rains", ".", "?", '"', " ", " ", "[", "]", *MARKS])))
def test_any_mixture_is_spelt_back(embedded, parts):
    text = " ".join("".join(parts).split())
    assert spelt_back(embedded.parse([text])) == text
