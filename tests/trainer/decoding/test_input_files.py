import pyarrow as pa
import pytest
from pyarrow import parquet

from step_datagen import PairFormat, StepError
from step_trainer.decoding.input_files import read_inputs


@pytest.fixture
def inputs(tmp_path):
    def read(name, content, file_format=None, **flags):
        if content is not None:
            (tmp_path / name).write_text(content, "utf-8")
        batches = read_inputs(str(tmp_path / name), file_format, PairFormat(**flags))
        return [item.source for batch in batches for item in batch]

    return read


TEXTS = ["Owls hunt at night", "They sleep by day"]


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.csv", "key,body\n7,{}\n8,{}\n", {"source_column": "body"}),
        ("a.csv", "nr,satz\n7,{}\n8,{}\n", {"source_column": "2", "header": True}),
        ("a.csv", ",body\n0,{}\n1,{}\n", {"source_column": "body"}),
        ("a.csv", ",body\n0,{}\n1,{}\n", {"source_column": "2", "header": True}),
        ("a.csv", "About birds\n\nsource\n{}\n{}\n", {"source_column": "source"}),
        ("a.tsv", "q7\t{}\nq8\t{}\n", {"source_column": "2"}),
        ("a.tsv", "fact\t{}\nmyth\t{}\n", {"source_column": "2"}),
        ("a.csv", "7,{},x\n8,{},y\n", {"source_column": "2"}),
        ("a.csv", "Utterance\n{}\n{}\n", {"source_column": "utterance"}),
        ("a.tsv", "phrase\n{}\n{}\n", {"header": True}),
        ("a.json", '[["key", "body"], [7, "{}"], [8, "{}"]]', {"source_column": "body"}),
        ("a.jsonl", '{{"body": "{}"}}\n{{"body": "{}"}}', {"source_column": "body"}),
    ],
)
def test_a_source_that_no_header_names_is_asked_for(inputs, name, content, flags):
    with pytest.raises(StepError, match="--source-column"):
        inputs(name, content.format(*TEXTS))
    assert inputs(name, None, **flags) == TEXTS


def test_a_header_gets_no_output_when_its_column_is_given_by_number(inputs):
    with pytest.raises(StepError, match="may be a header"):
        inputs("a.csv", "id,text\n1,Owls hunt\n", source_column="2")


@pytest.mark.parametrize(
    "lines",
    [
        ["At night, owls hunt", "By day, they sleep"],
        ["Owls hunt; mice hide", "Day comes; they sleep"],
        ["We saw 1,200 owls"],
        ["Owls hunt.", "Well,they try."],
        ["Owls, bats, and cats hunt."],
    ],
)
def test_lines_are_not_cut_at_their_commas(inputs, lines):
    with pytest.raises(StepError, match=r"--source-column.*--input-format text"):
        inputs("a.csv", "\n".join(lines))
    assert inputs("a.csv", None, "text") == lines


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "{}\n{}\n"),
        ("a.tsv", "{}\n{}\n"),
        ("a.csv", "{},yes\n{},no\n"),
        ("a.tsv", "{}\tyes\n{}\tno\n"),
        ("a.csv", "id,Input\n1,{}\n2,{}\n"),
        ("a.json", '[["target", "source"], ["", "{}"], ["", "{}"]]'),
    ],
)
def test_plain_files_need_no_flag(inputs, name, content):
    assert inputs(name, content.format(*TEXTS)) == TEXTS


def test_an_instruction_in_any_record_is_not_dropped(inputs):
    with pytest.raises(StepError, match=r"line 2.*--source-column instruction"):
        inputs("a.jsonl", '{"instruction": "", "input": "a"}\n{"instruction": "b", "input": "c"}')


def test_parquet_gives_its_sources(inputs, tmp_path):
    parquet.write_table(pa.table({"id": [1, 2], "source": TEXTS}), tmp_path / "a.parquet")
    assert inputs("a.parquet", None) == TEXTS


def test_a_line_of_prose_does_not_make_a_file_conllu(inputs):
    lines = ["Owls hunt.", "# text = a comment", "They sleep."]
    assert inputs("a.txt", "\n".join(lines)) == lines


def test_a_column_of_a_file_of_lines_is_refused(inputs):
    with pytest.raises(StepError, match="--input-format"):
        inputs("piped", "id\ttext\n1\tOwls hunt\n", source_column="text")


def test_a_header_of_one_name_makes_each_line_one_input(inputs):
    lines = ["At night, owls hunt", "By day, they sleep"]
    assert inputs("a.csv", "\n".join(["source", *lines])) == lines
    assert inputs("a.csv", "\n".join(["line", *lines]), source_column="line") == lines
    assert inputs("a.csv", 'source\n"{}"\n"{}"'.format(*lines)) == lines


def test_a_title_above_nameless_columns_is_no_input(inputs):
    with pytest.raises(StepError, match="may be a title"):
        inputs("a.tsv", "What the birds do\t\nOwls hunt.\tyes\nThey sleep.\tno\n")
