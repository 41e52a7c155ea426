"""Our readers on any input. `python -m tests.fuzz` searches for longer."""

import csv
import io
import json
from unittest import mock

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import treeops
from step_datagen import PairFormat, StepError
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
BOTH_READERS = ["read_pair_records", "read_source_records"]
TEXTS = st.text('ab 1,;"\t\né', min_size=1).map(str.strip).filter(bool)
PAIR_FILES = st.sampled_from(
    [
        "source\ttarget\na b\tb a\n",
        "source,target\na b,b a\nc,c c\n",
        '{"source": "a b", "target": "b a"}\n',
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


@given(st.lists(trees(), min_size=1, max_size=3))
def test_sound_conllu_is_read(sound):
    found = check_conllu("".join(map(treeops.to_conllu, sound)))
    assert [(t.forms, t.heads) for t in found] == [(t.forms, t.heads) for t in sound]


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.json"])
@given(st.lists(st.tuples(TEXTS, TEXTS), min_size=1, max_size=4))
def test_a_file_from_pythons_own_writers_is_read(tmp_path_factory, name, pairs):
    text = io.StringIO()
    if name == "a.json":
        text.writelines(json.dumps({"source": s, "target": t}) + "\n" for s, t in pairs)
    else:
        writer = csv.writer(text, delimiter="," if name == "a.csv" else "\t")
        writer.writerows([("source", "target"), *pairs])
    pair_format = PairFormat(quotes="csv") if name == "a.tsv" else PairFormat()
    path = tmp_path_factory.getbasetemp() / name
    found = check_pair_file(path, text.getvalue().encode(), pair_format)
    assert [(pair.source, *pair.references) for pair in found] == pairs


@pytest.mark.parametrize(
    "refusing", [["read_pair_records"], ["read_source_records"], BOTH_READERS], ids="+".join
)
def test_the_check_fails_for_readers_that_refuse_everything(tmp_path, monkeypatch, refusing):
    sound = b"source,target\na b,b a\n"
    assert check_pair_file(tmp_path / "a.csv", sound)
    for reader in refusing:
        refusal = StepError("a.csv: pass --source-column")
        monkeypatch.setattr(f"tests.readers.{reader}", mock.Mock(side_effect=refusal))
    with pytest.raises(AssertionError):
        check_pair_file(tmp_path / "a.csv", sound)


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.json"])
@settings(max_examples=200)
@given(edited(PAIR_FILES, PAIR_PIECES).map(str.encode) | st.binary(), st.sampled_from(FORMATS))
def test_a_pair_file_gives_pairs_or_our_error(tmp_path_factory, name, data, pair_format):
    check_pair_file(tmp_path_factory.getbasetemp() / name, data, pair_format)


def test_predict_cuts_a_table_where_finetune_does(tmp_path):
    """Found by the fuzzer: `source` among the cells between tabs made predict take those."""
    check_pair_file(tmp_path / "a.csv", b",\nource\tsource\t,tagd", PairFormat(quotes="literal"))
    check_pair_file(tmp_path / "a.csv", b"\tsource\tt\target\na b\tb a\n", FORMATS[2])
