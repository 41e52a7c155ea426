"""`predict` prints a line for each row, so that its outputs can be pasted beside the inputs."""

import msgspec
import pytest

from step_datagen import PairFormat, StepError, format_of, read_pairs, read_source_records
from step_datagen.storage import read_lines


def records_of(tmp_path, name, text, **flags):
    path = tmp_path / name
    path.write_text(text)
    lines = read_lines(path)
    return list(read_source_records(lines, str(path), format_of(name), PairFormat(**flags)))


def sources_of(tmp_path, name, text, **flags):
    return [record.source for record in records_of(tmp_path, name, text, **flags)]


@pytest.mark.parametrize(
    ("name", "text", "sources"),
    [
        ("a.csv", 'source\nowls\n""\nbats\n', ["owls", "", "bats"]),
        ("a.csv", "source\r\nowls\r\n\r\nbats\r\n\r\n", ["owls", "", "bats"]),
        ("a.csv", '\nsource\n""\nowls\n""\n', ["", "owls", ""]),
        ("a.csv", 'source\n""\n', [""]),
        ("a.tsv", "source\nowls\n \nbats\n", ["owls", "", "bats"]),
        ("a.csv", "id;input\n1;owls\n;\n3;\n4;bats\n;\n;\n", ["owls", "", "", "bats"]),
        ("a.tsv", "source\tnote\nowls\tx\n\t\nbats\ty\n", ["owls", "", "bats"]),
        ("a.csv", "id,source\n\n1,owls\n\n2,bats\n", ["owls", "bats"]),
        ("a.csv", "id,source\n1,owls\n\ufeffid,source\n2,bats\n", ["owls", "", "bats"]),
        ("a.csv", "input\nowls\nInput\ninput\n", ["owls", "Input", "input"]),
        ("a.json", '["owls hunt", "bats fly"]', ["owls hunt", "bats fly"]),
        ("a.json", '[\n"owls",\nnull,\n"",\n1.50\n]\n', ["owls", "", "", "1.50"]),
        ("a.json", '{"data": ["source", "target"]}', ["source", "target"]),
        ("a.json", '[{"src": "owls"}, null, {"src": null}]', ["owls", "", ""]),
        ("a.json", '[["owls hunt"], [""], ["bats fly"], []]', ["owls hunt", "", "bats fly", ""]),
        ("a.json", '["owls hunt", "x"]\n["bats fly", "y"]', ["owls hunt", "bats fly"]),
        ("a.jsonl", '["owls hunt", "x"]', ["owls hunt"]),
        ("a.jsonl", '["owls hunt"]\n[]\n[null]\n["bats fly"]', ["owls hunt", "", "", "bats fly"]),
        ("a.json", '[{"src": "owls"}]\n[]\n[{"src": "bats"}]', ["owls", "bats"]),
    ],
)
def test_each_row_is_one_input(tmp_path, name, text, sources):
    assert sources_of(tmp_path, name, text) == sources


@pytest.mark.parametrize("flags", [{"header": True}, {"source_column": "noun"}])
def test_a_word_list_may_hold_the_word_of_its_header(tmp_path, flags):
    assert sources_of(tmp_path, "a.csv", "noun\nowl\nnoun\n", **flags) == ["owl", "noun"]


def test_a_column_that_is_not_there_gives_no_empty_inputs(tmp_path):
    with pytest.raises(StepError, match="there is no column 3, only 2"):
        sources_of(tmp_path, "a.tsv", "owls hunt\tx\n", source_column="3")


def test_rows_without_data_are_still_no_pairs(tmp_path):
    (path := tmp_path / "a.csv").write_text("source,target\na,b\n,\n\ufeffsource,target\nc,d\n")
    assert read_pairs(path) == [("a", "b"), ("c", "d")]


@pytest.mark.parametrize(
    ("name", "text", "others"),
    [
        ("a.csv", ",n,source,n,\n0,a,owls,b,", b'{"column 1":"0","n":"a","column 4":"b"}'),
        ("a.jsonl", '{"source": "owls", "cut": ["\\ud83d", 1.5]}', b'{"cut":["\\ud83d", 1.5]}'),
    ],
)
def test_every_other_value_is_kept(tmp_path, name, text, others):
    (record,) = records_of(tmp_path, name, text)
    assert msgspec.json.encode(record.others) == others


def test_a_source_comes_also_as_it_was_written(tmp_path):
    (record,) = records_of(tmp_path, "a.jsonl", '{"source": " Zoe\\u0308\\n"}')
    assert (record.source, record.original) == ("Zoë", " Zoe\u0308\n")
