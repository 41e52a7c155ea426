import csv
import re

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from step_datagen import PairFormat, read_pairs, read_source_records, write_pairs
from step_datagen.storage import read_lines

FRAGILE = [
    *("=SUM(A1:A2)", "+49 30 1234", "- a point", "@home", "#N/A", "007", "1e5", "3/4", "SEPT2"),
    *("May 5, 2025", "12:30 PM", "50%", "(12)", "true", "Faux", "12345678901234567890"),
]
AWKWARD = ['"Quoted"', '"No," he said.', "a\tb", "a\n  b", "a\r\nb", "'tis", "'=1", "é;ü", "=&#10;"]
TEXTS = [*FRAGILE, *AWKWARD, "A plain sentence."]


def cells_of(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file, delimiter="\t"))


@pytest.fixture
def written(tmp_path):
    path = tmp_path / "suggested.tsv"
    write_pairs(path, [{"source": text, "target": text, "probability": -0.5} for text in TEXTS])
    return path


def test_a_written_file_reads_back_unchanged(written, caplog):
    assert read_pairs(written) == [(text, text) for text in TEXTS]
    assert "quotes" not in caplog.text


def test_what_a_spreadsheet_would_convert_stands_after_an_apostrophe(written):
    header, *rows = cells_of(written)
    assert header[:3] == ["source", "target", "probability"]
    assert [row[1] for row in rows[: len(FRAGILE)]] == ["'" + text for text in FRAGILE]
    assert rows[-1] == ["A plain sentence.", "A plain sentence.", "-0.5", ""]


@pytest.mark.parametrize("name", ["a.tsv", "a.csv"])
@pytest.mark.parametrize("delimiter", ["\t", ",", ";"])
@pytest.mark.parametrize("drops_apostrophes", [False, True])
def test_it_reads_back_after_being_sorted_and_saved(written, name, delimiter, drops_apostrophes):
    header, *rows = cells_of(written)
    if drops_apostrophes:
        rows = [[re.sub("^'(?!#)", "", cell) for cell in row] for row in rows]
    saved = written.with_name(name)
    with saved.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([header, *reversed(rows)])
    assert read_pairs(saved) == [(text, text) for text in reversed(TEXTS)]


def test_an_ordinary_file_keeps_its_apostrophes(tmp_path):
    path = tmp_path / "own.tsv"
    path.write_text("source\ttarget\n'=1\t'007\n")
    assert read_pairs(path) == [("'=1", "'007")]


texts = st.text("a1 =-'\"\t\n\r,;&#é", min_size=1).filter(lambda text: text == text.strip())


@given(st.lists(st.tuples(texts, texts), min_size=1, max_size=4))
def test_any_pairs_read_back_unchanged(tmp_path_factory, pairs):
    path = tmp_path_factory.mktemp("pairs") / "any.tsv"
    write_pairs(path, [{"source": source, "target": target} for source, target in pairs])
    assert read_pairs(path) == pairs


@pytest.mark.parametrize(
    ("file_format", "text", "others"),
    [
        ("json", '{"id": 7, "source": "a", "m": {"v": 1.10}}', b'{"id":7,"m":{"v":1.10}}'),
        ("csv", "id,source,note\n007,a", b'{"id":"007","note":""}'),
        ("tsv", "a\tb", b"{}"),
    ],
)
def test_a_source_comes_with_its_other_columns(tmp_path, file_format, text, others):
    path = tmp_path / "inputs"
    path.write_text(text)
    (record,) = read_source_records(read_lines(path), str(path), file_format, PairFormat())
    assert (record.source, msgspec.json.encode(record.others)) == ("a", others)
