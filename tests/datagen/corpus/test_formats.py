"""The same documents from Parquet, standard input and Python's objects."""

import io
import json
import subprocess
import sys

import datasets
import pyarrow as pa
import pytest
from pyarrow import parquet

from step_datagen import Documents, GenerateSettings, ParseSettings, StepError, generate, parse
from step_datagen.cli import main
from step_datagen.jobs import job
from tests.datagen.folders import contents
from treeops import read_conllu


@pytest.fixture(scope="module")
def texts(sample_text):
    lines = sample_text.read_text("utf-8").splitlines()
    return [*lines[:-2], "", "Caf\u0065\u0301 is open.\nSo is\u200b the bar.", *lines[-2:]]


@pytest.fixture(scope="module")
def expected(texts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("expected")
    (folder / "in.jsonl").write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    return list(parse(folder / "in.jsonl", folder / "out"))


def write(path, columns, **options):
    parquet.write_table(pa.table(columns), path, **options)
    return path


@pytest.mark.parametrize("rows_in_a_group", [1, 7, 1000])
def test_parquet_gives_the_same_trees_however_it_is_cut(texts, expected, tmp_path, rows_in_a_group):
    pages = [{"url": "x", "body": {"main": text}} for text in texts]
    columns = {"id": range(len(texts)), "page": pages, "text": pa.array(texts).dictionary_encode()}
    path = write(tmp_path / "in.parquet", columns, row_group_size=rows_in_a_group)
    for field in "text", "page.body.main":
        assert (
            list(parse(path, tmp_path / field, ParseSettings(unit_kb=2, text_field=field)))
            == expected
        )
    assert len(list(tmp_path.glob("text/*.zst"))) > 2
    few = parse(path, tmp_path / "few", ParseSettings(unit_kb=1, max_documents=9))
    assert few.counts.documents == 9 and list(few) == expected[: len(few)]


def test_a_nested_key_of_json_lines(texts, expected, tmp_path):
    (path := tmp_path / "in.jsonl").write_text(
        "\n".join(json.dumps({"a": {"b": t}}) for t in texts)
    )
    assert list(parse(path, tmp_path / "out", ParseSettings(text_field="a.b"))) == expected
    with pytest.raises(StepError, match=r'line 1: no "text" here.* Its keys: a. '):
        parse(path, tmp_path / "other")


def test_remote_parquet_leaves_the_other_columns_unread(
    texts, expected, web, tmp_path, monkeypatch
):
    from step_datagen.storage.network import WebFile

    ballast = [bytes(200_000)] * len(texts)
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    path = write(tmp_path / "in.parquet", {"a": ballast, "text": texts, "b": ballast}, **options)
    web.files["in.parquet"], real, received = path.read_bytes(), WebFile._read, []

    def counting(self, most):
        before = self._received if self._response else self._position
        data = real(self, most)
        received.append(self._received - before)
        return data

    monkeypatch.setattr(WebFile, "_read", counting)
    assert list(parse(f"{web.url}/in.parquet", tmp_path / "out")) == expected
    assert 0 < sum(received) < path.stat().st_size / 10


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [1], "content": ["A cat."]}, "has no column 'text'. It has id, content"),
        ({"text": [1.5], "body": ["A cat."]}, "holds DOUBLE, not text. It has text, body"),
        ({"text": ["A cat.", "A dog.", None]}, "row 3: the column 'text' is null"),
        ({"text": [b"A cat.", b"\xff"]}, "row 2: this is not UTF-8"),
    ],
)
def test_a_faulty_parquet_file_gets_a_message(tmp_path, columns, message):
    path = write(tmp_path / "in.parquet", columns, row_group_size=2)
    with pytest.raises(StepError, match=message):
        parse(path, tmp_path / "out")
    if "row" in message:
        skipping = parse(path, tmp_path / "out", ParseSettings(skip_bad_lines=True))
        assert skipping.counts.skipped == {"document: bad line": 1}
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(StepError, match="cut short"):
        parse(path, tmp_path / "cut")


KILLED = """
import os, signal, sys
from step_datagen import cli
from step_datagen.jobs import job
real = job._ShardWriter.__call__
job._ShardWriter.__call__ = lambda self, unit: (
    os.kill(os.getpid(), signal.SIGKILL) if unit.number == 2 else real(self, unit)
)
cli.main(sys.argv[1:])
"""


@pytest.mark.parametrize("piped", [False, True])
def test_a_killed_job_on_parquet_resumes_to_the_same_bytes(texts, tmp_path, monkeypatch, piped):
    path = write(tmp_path / "in.parquet", {"text": texts})
    flags = ["parse", "-" if piped else str(path), "--unit-kb", "1", "--workers", "1", "--out"]
    command = [sys.executable, "-c", KILLED, *flags, tmp_path / "killed"]
    assert subprocess.run(command, input=path.read_bytes()).returncode == -9
    real, done = job._ShardWriter.__call__, []
    monkeypatch.setattr(
        job._ShardWriter, "__call__", lambda s, u: done.append(u.number) or real(s, u)
    )
    for out in "killed", "whole":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
        assert main([*flags, str(tmp_path / out)]) == 0
    assert done[0] == 2 and contents(tmp_path / "killed") == contents(tmp_path / "whole")
    assert {entry.name for entry in tmp_path.iterdir()} == {"in.parquet", "killed", "whole"}


def test_standard_input_may_be_text_json_or_conllu(
    texts, expected, treebank, tmp_path, monkeypatch
):
    cases = {
        "\n".join(texts): expected,
        "\ufeff" + "\r\n".join(json.dumps({"text": text}) for text in texts): expected,
        treebank.read_text("utf-8"): list(read_conllu(treebank)),
    }
    for number, (content, trees) in enumerate(cases.items()):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content.encode())))
        assert list(parse("-", tmp_path / str(number))) == trees


@pytest.mark.parametrize(
    ("content", "message"),
    [(b'": 1}\n{"text": "A cat."}\n', "^standard input, line 1"), (b"\x1f\x8b\x08", "zcat")],
)
def test_a_fault_in_standard_input_names_it(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    with pytest.raises(StepError, match=message):
        parse("-", tmp_path / "out")


def test_pythons_objects(texts, expected, tiny_t5, tmp_path):
    table = datasets.Dataset.from_dict({"id": range(len(texts)), "text": texts})
    given = (
        Documents(iter(texts)),
        table,
        table.to_pandas(),
        Documents(table.data.table),
        table.to_iterable_dataset(),
        iter(expected),
        expected,
    )
    for number, inputs in enumerate(given):
        assert list(parse(inputs, tmp_path / str(number))) == expected
    settings = GenerateSettings(tokenizer=str(tiny_t5))
    direct = generate(Documents(texts), tmp_path / "direct", settings)
    assert list(direct) == list(generate(tmp_path / "0", tmp_path / "later", settings))
    for inputs, message in (
        (Documents(["A cat.", None]), "item 2 of the input is no text"),
        (table.rename_column("text", "body"), "Its keys: id, body"),
        (datasets.DatasetDict(train=table), "name one split"),
        (iter(texts), r"wrap them in Documents"),
        ([1, 2], "no path, tree or record"),
    ):
        with pytest.raises(StepError, match=message):
            parse(inputs, tmp_path / "faulty")


ON_RAY = """
import json, sys
from step_datagen import parse
from step_datagen.jobs.ray_connection import connect
with connect(None, 2):
    import ray.data
    texts = [{"text": text} for text in json.load(sys.stdin)]
    table = ray.data.from_items(texts, override_num_blocks=4).map(lambda row: row)
    parse(table, sys.argv[1], workers=1)
"""


def test_a_ray_dataset(texts, expected, tmp_path):
    from step_datagen import Trees

    command = [sys.executable, "-c", ON_RAY, tmp_path / "out"]
    subprocess.run(command, input=json.dumps(texts), text=True, check=True, timeout=600)
    assert list(Trees(tmp_path / "out")) == expected
