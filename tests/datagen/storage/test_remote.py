"""Inputs and outputs on an S3 server on loopback."""

import gzip

import fsspec
import pytest
import s3fs
import zstandard
from moto.server import ThreadedMotoServer

from step_datagen import Instances, ParseSettings, Trees, generate, parse, verify
from step_datagen.formats.manifest import TreesManifest
from step_datagen.jobs.job import open_job
from step_datagen.storage import locks as lock
from step_datagen.storage.folder import Folder
from tests.datagen.cluster import PATIENCE_SECONDS, driver
from tests.datagen.folders import contents


@pytest.fixture(scope="module")
def s3(corpus):
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_ACCESS_KEY_ID", "dummy")
        patch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        server.start()
        patch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
        files = fsspec.filesystem("s3", use_listings_cache=False)
        files.mkdir("bucket")
        lines = corpus.read_bytes().splitlines(keepends=True)
        files.pipe("bucket/c4/a.json.gz", gzip.compress(b"".join(lines[:10])))
        files.pipe("bucket/c4/b.json.zst", zstandard.compress(b"".join(lines[10:20])))
        files.pipe("bucket/c4/c.json", b"".join(lines[20:]))
        yield files
        files.clear_instance_cache()
        server.stop()


def test_from_s3_to_s3(s3, run, parsed, tmp_path):
    trees = parse("s3://bucket/c4/*.json*", "s3://bucket/trees", ParseSettings(unit_kb=1))
    assert list(trees) == list(Trees(parsed))
    for _ in range(2):
        assert run("generate", "s3://bucket/trees", "--out", "s3://bucket/step").status == 0
    verify("s3://bucket/step")
    assert list(Instances("s3://bucket/step")) == list(generate(parsed, tmp_path))
    assert not s3.glob("bucket/*/work/**")
    run("export", "s3://bucket/step", "--format", "jsonl", "--out", "s3://bucket/step.jsonl")
    assert s3.cat("bucket/step.jsonl").count(b"\n") == 2 * len(trees)


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
def test_an_output_path_is_never_a_glob(s3, run, treebank, name):
    neighbours = {"bucket/run1/work/notes.txt": b"mine", "bucket/run1.jsonl": b"mine too"}
    s3.pipe(neighbours)
    out = f"s3://bucket/{name}"
    assert run("parse", treebank, "--out", out).status == 0
    assert run("export", out, "--format", "jsonl", "--out", f"{out}.jsonl").status == 0
    assert {path: s3.cat_file(path) for path in neighbours} == neighbours
    assert s3.cat_file(f"{out}.jsonl").count(b"\n") == 12
    assert not s3.find(f"{out}/work")
    assert not [path for path in s3.find("bucket") if path.endswith(".partial")]


def test_ray_workers_read_and_write_s3(s3, run, tmp_path):
    job = "generate", "s3://bucket/c4", "--objective", "denoise", "--unit-kb", 1, "--out"
    with driver(*job, "s3://bucket/two", "--workers", 2, log=tmp_path / "log") as process:
        assert process.wait(PATIENCE_SECONDS) == 0, (tmp_path / "log").read_text()
    run(*job, tmp_path / "one", "--workers", 1)
    s3.get("bucket/two", str(tmp_path / "two"), recursive=True)
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


def test_on_s3_a_live_job_keeps_its_folder_and_a_dead_one_loses_it(
    s3, run, refused, treebank, monkeypatch
):
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.2)
    command = "parse", treebank, "--out", "s3://bucket/locked"
    with open_job(Folder("s3://bucket/locked"), TreesManifest(settings=ParseSettings())):
        assert "another job is writing" in refused(*command)
    s3.pipe("bucket/locked/work/lock", b"of a killed job.")
    assert run(*command).status == 0


def test_what_is_not_on_s3(s3, refused, treebank, tmp_path):
    assert "no such file" in refused("parse", "s3://bucket/no.txt", "--out", tmp_path)
    assert "s3://no-bucket/out" in refused("parse", treebank, "--out", "s3://no-bucket/out")


def make_folder_as_the_console_does(s3, key):
    s3.call_s3("put_object", Bucket="bucket", Key=key, Body=b"")


def test_the_key_of_a_folder_is_no_file(s3, run, treebank):
    for key in "empty/", "banks/", "banks/old/":
        make_folder_as_the_console_does(s3, key)
    s3.pipe("bucket/banks/a.conllu", treebank.read_bytes())
    flags = "--input-format", "conllu", "--out", "s3://bucket/empty"
    assert run("parse", "s3://bucket/banks", *flags).status == 0
    assert len(Trees("s3://bucket/empty")) == 12


@pytest.mark.parametrize("code", ["PreconditionFailed", "412", "ConditionalRequestConflict"])
def test_a_lock_is_taken_over_however_the_store_says_that_it_exists(
    s3, run, treebank, monkeypatch, code
):
    translate = s3fs.core.translate_boto_error

    def as_other_stores_say_it(error, *rest, **options):
        if getattr(error, "response", {}).get("Error", {}).get("Code") == "PreconditionFailed":
            error.response["Error"] = {"Code": code}
        return translate(error, *rest, **options)

    monkeypatch.setattr(s3fs.core, "translate_boto_error", as_other_stores_say_it)
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.05)
    s3.pipe(f"bucket/{code}/work/lock", b"of a killed job.")
    assert run("parse", treebank, "--out", f"s3://bucket/{code}").status == 0


def test_a_killed_export_to_s3_leaves_nothing_for_good(s3, run, parsed):
    s3.pipe("bucket/exports/a.jsonl.4711.partial", b"half")
    assert (
        run("export", parsed, "--format", "jsonl", "--out", "s3://bucket/exports/a.jsonl").status
        == 0
    )
    assert s3.find("bucket/exports") == ["bucket/exports/a.jsonl"]
