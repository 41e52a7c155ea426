"""Our readers on any input. `python -m tests.fuzz` searches for longer."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treeops
from step_datagen import PairFormat
from tests.readers import check_conllu, check_pair_file
from tests.treeops.strategies import trees

CONLLU_PIECES = [
    *"\t\n\r #_-.019\ufeff\xa0\x1c\x00é",
    "",
    "\n\n",
    "1-2",
    "# global.columns = ID FORM",
]
PAIR_PIECES = [
    *'\t\n\r ,;"[]{}:1\x00é',
    "a b",
    "source",
    "target",
    '"source"',
    '"target"',
    "null",
    "sep=",
]
FORMATS = [
    PairFormat(),
    PairFormat(quotes="csv"),
    PairFormat(source_column=("1", "3"), target_column="2"),
    PairFormat(source_column="target", target_column="source"),
    PairFormat(header=True),
    PairFormat(header=False),
]


@st.composite
def edited(draw, texts, pieces):
    """A sound text with a few pieces put in, or put in the place of others."""
    text = draw(texts)
    for _ in range(draw(st.integers(0, 3))):
        start = draw(st.integers(0, len(text)))
        text = (
            text[:start] + draw(st.sampled_from(pieces)) + text[start + draw(st.integers(0, 3)) :]
        )
    return text


TREEBANKS = st.lists(trees().map(treeops.to_conllu), min_size=1, max_size=2).map("".join)
PAIR_FILES = st.sampled_from(
    [
        "source\ttarget\na b\tb a\n",
        'a b,"b, a",c\nc,d,e\n',
        '{"source": "a", "target": "b"}\n["c", "d"]\n',
        '[\n{"source": "a", "target": "b", "x": {"y": [1]}}]',
        '[["source", "target"], ["a", ["b", "c"]], [{"d": 1.5}, 2]]',
        "",
    ]
)


@settings(max_examples=300)
@given(edited(TREEBANKS, CONLLU_PIECES) | st.text())
def test_the_two_conllu_readers_agree(text):
    check_conllu(text)


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.json"])
@settings(max_examples=200)
@given(edited(PAIR_FILES, PAIR_PIECES).map(str.encode) | st.binary(), st.sampled_from(FORMATS))
def test_a_pair_file_gives_pairs_or_our_error(tmp_path_factory, name, data, pair_format):
    check_pair_file(tmp_path_factory.getbasetemp() / name, data, pair_format)


def test_predict_cuts_a_table_where_finetune_does(tmp_path):
    """Found by the fuzzer: `source` among the cells between tabs made predict take those."""
    check_pair_file(tmp_path / "a.csv", b",\nource\tsource\t,tagd", PairFormat(quotes="literal"))
    check_pair_file(tmp_path / "a.csv", b"\tsource\tt\target\na b\tb a\n", FORMATS[2])
