import datasets
import pytest

from step_datagen import Instances


@pytest.mark.parametrize("file_format", ["parquet", "jsonl"])
def test_an_export_by_split_loads_as_three_splits(run, generated, tmp_path, file_format):
    flags = "--format", file_format, "--by-split", "--out", tmp_path / "table"
    assert run("export", generated, *flags).status == 0
    table = datasets.load_dataset(str(tmp_path / "table"), cache_dir=tmp_path / "cache")
    for theirs, ours in ("train", "train"), ("validation", "dev"), ("test", "test"):
        assert list(table[theirs]["target"]) == [i.target for i in Instances(generated).read(ours)]


def test_one_file_of_several_splits_says_so(run, generated, caplog):
    run("export", generated, "--format", "jsonl", "--split", "dev")
    assert "--by-split" not in caplog.text
    run("export", generated, "--format", "jsonl")
    assert "--by-split" in caplog.text


def test_the_next_export_removes_what_a_killed_one_left(run, parsed, tmp_path):
    (tmp_path / "a.conllu.4711.partial").write_text("half")
    run("export", parsed, "--format", "conllu", "--out", tmp_path / "a.conllu")
    assert [file.name for file in tmp_path.iterdir()] == ["a.conllu"]


def test_an_export_by_split_leaves_no_split_of_an_earlier_one(
    run, refused, parsed, generated, tmp_path
):
    flags = "--format", "jsonl", "--by-split", "--out", tmp_path / "table"
    run("export", generated, *flags)
    run("generate", parsed, "--held-out", 0, "--out", tmp_path / "all")
    assert "--overwrite" in refused("export", tmp_path / "all", *flags)
    run("export", tmp_path / "all", *flags, "--overwrite")
    assert sorted(file.name for file in (tmp_path / "table").iterdir()) == [
        ".step-export-jsonl",
        "train.jsonl",
    ]
