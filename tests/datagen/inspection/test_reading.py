"""show, stats, export, verify, and the stored formats."""

import json
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from fsspec.implementations.local import LocalFileSystem

from step_datagen import GenerateSettings, Instances, StepError, Trees, generate, read_trees, verify
from tests.datagen.folders import flat, write_trees
from treeops import parse_conllu, read_conllu

FIXTURES = Path(__file__).parent / "fixtures"


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def test_show(run, generated):
    rows = json_lines(run("show", generated, "--json").out)
    assert len(rows) == len(Instances(generated))
    assert list(rows[0]) == ["rules", "source", "target", "source_ids", "target_ids", "split"]
    assert rows[0]["source"] == "The harbour wakes early ."
    assert {row["source_ids"][-1] for row in rows} == {row["target_ids"][-1] for row in rows} == {1}
    dev = json_lines(run("show", generated, "--json", "--split", "dev", "--limit", 3).out)
    assert dev == [row for row in rows if row["split"] == "dev"][:3]
    assert run("show", generated).out.count("\nsource  ") == 10


def test_show_into_a_closed_pipe(generated):
    command = f"'{sys.executable}' -m step_datagen show '{generated}' --json | head -1"
    done = subprocess.run(command, shell=True, capture_output=True, text=True)
    assert (len(json_lines(done.stdout)), done.stderr) == (1, "")


def test_stats(run, parsed, generated):
    trees, instances = (json.loads(run("stats", f, "--json").out) for f in (parsed, generated))
    assert trees["sentences"] == instances["sentences"] == len(list(Trees(parsed)))
    assert trees["words"] == sum(map(len, Trees(parsed))) == sum(trees["relations"].values())
    assert instances["instances"] == sum(instances["splits"].values()) == 2 * trees["sentences"]
    assert trees["skipped"] == instances["skipped"] == {}


@pytest.mark.parametrize("objective", [None, "step", "simple-step", "dep-parse", "denoise"])
def test_the_page_stands_alone_and_text_stays_text(run, refused, tmp_path, objective):
    source = write_trees(tmp_path / "in.conllu", [flat("a", "<script>x</script>", "b", "c")])
    job = ("generate", "--objective", objective) if objective else ("parse",)
    run(*job, source, "--out", tmp_path / "out")
    command = "stats", tmp_path / "out", "--html", tmp_path / "page.html"
    assert run(*command).status == 0
    page, tags = (tmp_path / "page.html").read_text("utf-8"), []
    reader = HTMLParser()
    reader.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    reader.feed(page)
    assert not {"script", "src", "href"} & set(tags)
    assert "<h2>Lengths" in page
    assert ("<h2>Operations" in page) == (objective in ("step", "simple-step"))
    if objective != "denoise":
        assert "flat: &lt;script&gt;x" in page
        assert "<h3>centre embedding" in page
    assert "pass --overwrite" in refused(*command)
    assert run(*command, "--overwrite").status == 0


def test_export_conllu(run, refused, parsed, generated):
    exported = run("export", parsed, "--format", "conllu").out
    assert list(parse_conllu(exported)) == list(Trees(parsed))
    assert "holds instances" in refused("export", generated, "--format", "conllu")


@pytest.mark.parametrize("name", ["a.conllu.gz", "a.conllu.zst"])
def test_an_export_is_compressed_as_its_name_says(run, refused, parsed, tmp_path, name):
    command = "export", parsed, "--format", "conllu", "--overwrite", "--out"
    run(*command, tmp_path / name)
    assert list(read_trees(tmp_path / name)) == list(Trees(parsed))
    assert "is a folder" in refused(*command, tmp_path)


@pytest.mark.parametrize("kind", ["jsonl", "parquet"])
def test_datasets_opens_an_export(run, parsed, generated, tmp_path, monkeypatch, kind):
    import datasets

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # Or it reports each load.
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)

    def load(folder):
        path = tmp_path / f"{folder.name}.{kind}"
        assert run("export", folder, "--format", kind, "--out", path).status == 0
        builder = kind.removesuffix("l")
        return datasets.load_dataset(builder, data_files=str(path), cache_dir=str(tmp_path))[
            "train"
        ]

    rows = load(generated).to_list()
    for row in rows:
        row["rules"] = {rule["relation"]: rule["operation"] for rule in row["rules"]}
    assert rows == json_lines(run("show", generated, "--json").out)
    assert load(parsed).to_list() == json_lines(run("show", parsed, "--json").out)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("00000-00000.msgpack.zst", lambda data: data[:-1] + b"?", "differs from its hash"),
        ("00000-00000.msgpack.zst", None, "is missing"),
        ("00009-00000.msgpack.zst", lambda _: b"stray", "not in the manifest"),
        ("vocabulary.json.zst", lambda data: data[:99], "missing or damaged"),
        ("manifest.json", lambda data: data.replace(b'"dev": ', b'"dev": 1'), "counts differ"),
        ("manifest.json", lambda data: data.replace(b'"version": 1', b'"version": 9'), "Upgrade"),
        ("manifest.json", lambda data: data.replace(b'"00000', b'"../00000'), "is damaged"),
        ("manifest.json", lambda data: data[:50], "is damaged"),
        ("manifest.json", None, "has no manifest.json"),
    ],
)
def test_verify_finds_damage(generated, tmp_path, name, damage, message):
    folder = shutil.copytree(generated, tmp_path / "copy")
    verify(folder)
    path = folder / name
    if damage:
        path.write_bytes(damage(path.read_bytes() if path.exists() else b""))
    else:
        path.unlink()
    with pytest.raises(StepError, match=message):
        verify(folder)


def test_trees_of_format_1_open(treebank):
    verify(FIXTURES / "trees-1")
    assert list(Trees(FIXTURES / "trees-1")) == list(read_conllu(treebank))[:3]


@pytest.mark.parametrize("objective", ["step", "simple-step"])
def test_instances_of_format_1_open(run, objective):
    folder = FIXTURES / f"{objective}-1"
    verify(folder)
    expected = (FIXTURES / f"{objective}-1.jsonl").read_text("utf-8")
    assert json_lines(run("show", folder, "--json").out) == json_lines(expected)


def test_the_same_seed_gives_the_rules_that_it_gave_then(tmp_path):
    again = generate(FIXTURES / "trees-1", tmp_path, GenerateSettings())
    stored = Instances(FIXTURES / "step-1")
    assert [(i.rules, i.target) for i in again] == [(i.rules, i.target) for i in stored]


def test_a_sample_is_spread_evenly_over_the_shards(corpus, tmp_path):
    instances = generate(corpus, tmp_path / "step", GenerateSettings(unit_kb=2), workers=1)
    train = list(instances.read("train"))
    assert len(instances.shard_counts()) > 3
    assert instances.sample("train", 7) == [train[n * len(train) // 7] for n in range(7)]
    assert instances.sample("train", len(train) + 5) == train
    assert instances.sample("train", 0) == []


def test_a_sample_of_a_large_folder_reads_few_shards(treebank, tmp_path, monkeypatch):
    instances = generate([treebank] * 24, tmp_path, GenerateSettings(held_out=0), workers=1)
    monkeypatch.setattr("step_datagen.formats.instances._SAMPLED_SHARDS", 3)
    read, read_shard = [], instances.read_shard
    instances.read_shard = lambda index, split: read.append(index) or read_shard(index, split)
    assert len(instances.sample("train", 30)) == 30 and read == [0, 8, 16]
    assert len(instances.sample("train", 500)) == 500


@pytest.mark.parametrize(("failure", "status"), [(KeyboardInterrupt, 130), (PermissionError, 1)])
def test_export_keeps_a_file_that_it_failed_to_look_up(
    run, parsed, tmp_path, monkeypatch, failure, status
):
    out = tmp_path / "mine.conllu"
    out.write_text("mine")
    info = LocalFileSystem.info

    def failing_info(files, path, **options):
        if path == str(out):
            raise failure
        return info(files, path, **options)

    monkeypatch.setattr(LocalFileSystem, "info", failing_info)
    assert run("export", parsed, "--format", "conllu", "--out", out).status == status
    assert out.read_text() == "mine"
