import io
import sys

import pyarrow as pa
import pytest
from pyarrow import parquet

from step_datagen import ParseSettings, StepError, parse
from step_datagen.corpus.streams import as_paths
from step_datagen.storage.folder import Folder

WORD = "1\tGo\tgo\tVERB\t_\t_\t0\troot\t_\t_"


@pytest.mark.parametrize(
    ("piped", "extension"),
    [
        ('We asked for the list.\n{"items": []}\nIt was empty.\n', ".txt"),
        ('{"items": []}\nThat was all.\n', ".txt"),
        (f"A row looks so:\n{WORD}\nIt has ten columns.\n", ".txt"),
        ("# Notes\n\nThe header is\n# global.columns = ID FORM\nin that format.\n", ".txt"),
        ("[1] A footnote.\n", ".txt"),
        ("", ".txt"),
        ('\ufeff\r\n{"text": "One."}\r\n{"text": "Two."}', ".jsonl"),
        ('{"text": "One."}\nbroken\n{"text": "Two."}', ".jsonl"),
        ('[\n  {\n    "text": "One."\n  }\n]', ".jsonl"),
        ('["One.", "Two."]\n', ".jsonl"),
        ('["Quoted" words] start this line.\n', ".txt"),
        (f"# a note\n# another\n{WORD}\n", ".conllu"),
        ("# global.columns = ID FORM HEAD DEPREL\n1\tGo\t0\troot\n", ".conllu"),
    ],
)
def test_no_single_line_decides_the_format_of_a_pipe(tmp_path, monkeypatch, piped, extension):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped.encode())))
    with as_paths("-", ParseSettings(), Folder(tmp_path / "out")) as (path,):
        assert path.endswith(extension)


@pytest.mark.parametrize("named", ["corpus", "corpus/*", "corpus/**", "link", "link/*"])
def test_a_jobs_own_output_is_no_input(tmp_path, named):
    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/a.conllu").write_text(f"{WORD}\n\n")
    (tmp_path / "link").symlink_to(tmp_path / "corpus")
    for _ in range(2):
        assert len(list(parse(tmp_path / named, tmp_path / "corpus/trees"))) == 1


@pytest.mark.parametrize("input_format", [None, "parquet"])
def test_what_spark_keeps_beside_its_parts_is_no_input(tmp_path, caplog, input_format):
    (folder := tmp_path / "corpus.parquet").mkdir()
    parquet.write_table(pa.table({"text": ["Owls hunt."]}), folder / "part-0.snappy.parquet")
    for name in "_SUCCESS", "_committed_12", ".part-0.snappy.parquet.crc":
        (folder / name).touch()
    assert len(list(parse(folder, tmp_path / "out", ParseSettings(input_format=input_format)))) == 1
    assert "Left out" not in caplog.text
    (folder / "_temporary").mkdir()
    (folder / "part-0.snappy.parquet").rename(folder / "_temporary/part-0.snappy.parquet")
    with pytest.raises(StepError, match="still being written"):
        parse(folder, tmp_path / "other")


def test_a_date_that_python_cannot_hold_stops_no_corpus(tmp_path):
    table = pa.table({"text": ["Owls hunt."], "until": pa.array([2**62], pa.timestamp("ms"))})
    parquet.write_table(table, tmp_path / "a.parquet")
    for name, corpus in {"file": tmp_path / "a.parquet", "table": table}.items():
        assert [list(tree.forms) for tree in parse(corpus, tmp_path / name)] == [
            ["Owls", "hunt", "."]
        ]
