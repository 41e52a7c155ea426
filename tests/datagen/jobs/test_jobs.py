"""Resuming, and what must not be resumed."""

import shutil
import subprocess
import sys

import pytest

from step_datagen import ParseSettings, StepError, parse
from step_datagen.formats.manifest import TreesManifest
from step_datagen.jobs import job
from step_datagen.storage.folder import Folder
from tests.datagen.folders import contents


@pytest.fixture
def command(treebank, tmp_path):
    """A job of several units in each of its two stages, without its --out."""
    (tmp_path / "in.conllu").write_bytes(treebank.read_bytes() * 12)
    return "generate", tmp_path / "in.conllu", "--unit-kb", 1, "--out"


@pytest.fixture
def units_done(monkeypatch):
    """The units that were worked on. The job is interrupted after `stop_after` of them."""

    class Record(list):
        stop_after = None

    record, write = Record(), job._ShardWriter.__call__

    def recording(self, unit):
        if len(record) == record.stop_after:
            record.stop_after = None
            raise KeyboardInterrupt
        record.append((type(unit), unit.name))
        return write(self, unit)

    monkeypatch.setattr(job._ShardWriter, "__call__", recording)
    return record


@pytest.mark.parametrize("stop_after", [2, 7])
@pytest.mark.parametrize("limit", [(), ("--max-sentences", 140)])
def test_an_interrupted_job_does_no_unit_twice(
    run, command, units_done, tmp_path, stop_after, limit
):
    run(*command, tmp_path / "unbroken", *limit)
    unbroken, units_done[:] = list(units_done), []
    units_done.stop_after = stop_after
    assert run(*command, tmp_path / "out", *limit).status == 130
    assert "is not finished" in run("show", tmp_path / "out").err
    for _ in range(2):
        assert run(*command, tmp_path / "out", *limit).status == 0
    assert units_done == unbroken
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


def test_a_lost_shard_is_made_again(run, command, units_done, tmp_path):
    units_done.stop_after = 8
    run(*command, tmp_path / "out")
    (tmp_path / "out/00000-00000.msgpack.zst").write_bytes(b"")
    run(*command, tmp_path / "out")
    assert run("verify", tmp_path / "out").status == 0


@pytest.mark.parametrize("stop_after", [2, 7, None])
def test_other_settings_or_input_are_refused_and_damage_nothing(
    run, refused, command, units_done, tmp_path, stop_after
):
    units_done.stop_after = stop_after
    out, source = tmp_path / "out", tmp_path / "in.conllu"
    run(*command, out)
    before, original = contents(out), source.read_bytes()
    assert "seed was 0 and is now 1" in refused(*command, out, "--seed", 1)
    assert "command was 'generate'" in refused("parse", *command[1:], out)
    for changed in original + original[:130], original[::-1].replace(b"hsleW", b"hsirI", 1)[::-1]:
        source.write_bytes(changed)
        assert "the input has changed" in refused(*command, out)
    source.write_bytes(original)
    assert "the input has changed" in refused(*command[:2], *command[1:], out)
    assert contents(out) == before

    # A moved input and the same tokenizer under another name change nothing.
    moved = shutil.move(source, tmp_path / "moved.conllu")
    assert (
        run("generate", moved, *command[2:], out, "--tokenizer", "google-t5/t5-small").status == 0
    )


def test_shards_are_not_reused_beside_other_trees(run, refused, treebank, parsed, tmp_path):
    """Their relation ids would be those of the first corpus."""
    first, damaged = tmp_path / "first", shutil.copytree(parsed, tmp_path / "damaged")
    run("parse", treebank, "--out", first, "--max-sentences", 1)
    next(damaged.glob("*.zst")).unlink()
    assert "is missing" in refused("generate", first, damaged, "--out", tmp_path / "out")
    for others in [], [treebank]:
        assert "has changed" in refused("generate", first, *others, "--out", tmp_path / "out")
    assert run("generate", first, parsed, "--out", tmp_path / "out").status == 0


def test_shards_are_not_reused_when_staged_files_bring_other_relations(
    run, refused, units_done, treebank, tmp_path
):
    run("parse", treebank, "--out", tmp_path / "first", "--max-sentences", 1)
    units_done.stop_after = len(units_done) + 2
    assert run("generate", tmp_path / "first", treebank, "--out", tmp_path / "out").status == 130
    assert "has changed" in refused("generate", tmp_path / "first", "--out", tmp_path / "out")


def test_a_finished_folder_keeps_what_the_user_put_there(run, treebank, tmp_path):
    run("parse", treebank, "--out", tmp_path)
    (tmp_path / "work").mkdir()
    (tmp_path / "work/notes.txt").write_text("mine")
    before = contents(tmp_path)
    assert run("parse", treebank, "--out", tmp_path).status == 0
    assert contents(tmp_path) == before


def test_a_job_that_failed_between_a_shard_and_its_receipt_resumes(
    run, refused, treebank, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch:
        patch.setattr(job, "_RECEIPT", "x" * 300)  # No file system takes such a name.
        refused("parse", treebank, "--out", tmp_path)
    assert list(tmp_path.glob("*.zst"))
    assert run("parse", treebank, "--out", tmp_path).status == 0


def test_a_second_job_on_the_folder_is_refused(refused, treebank, tmp_path):
    with job.open_job(Folder(tmp_path), TreesManifest(settings=ParseSettings())):
        before = contents(tmp_path)
        assert "another job is writing" in refused("parse", treebank, "--out", tmp_path)
        assert contents(tmp_path) == before


@pytest.mark.parametrize("name", ["notes.txt", "work/notes.txt", "manifest.json"])
def test_a_folder_with_other_files_is_left_alone(refused, treebank, tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("{}")
    message = refused("parse", treebank, "--out", tmp_path)
    assert "holds other files" in message or "another program's" in message
    assert contents(tmp_path) == {name: b"{}"}


def test_a_full_disk_damages_nothing(run, command, tmp_path):
    """The system refuses to let a file grow: the shards fit, the vocabulary does not."""
    run(*command, tmp_path / "unbroken")
    script = (
        "import resource, sys; from step_datagen.cli import main;"
        "resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000)); sys.exit(main())"
    )
    arguments = map(str, (*command, tmp_path / "out"))
    done = subprocess.run(
        [sys.executable, "-Bc", script, *arguments], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "the disk is full" in done.stderr
    assert "Traceback" not in done.stderr
    assert not list(tmp_path.rglob("*.partial"))
    assert not (tmp_path / "out/manifest.json").exists()
    run(*command, tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "unbroken")


def test_settings_from_python_are_checked(treebank, tmp_path):

    with pytest.raises(StepError, match="--unit-kb"):
        parse(treebank, tmp_path, ParseSettings(unit_kb=0))
