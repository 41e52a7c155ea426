"""A finished folder that has lost a file, and the same command again."""

import pytest

from step_datagen import tree_maker
from tests.datagen.folders import contents

COMMANDS = [
    ("parse",),
    ("parse", "--max-sentences", 100),
    ("generate",),
    ("generate", "--objective", "denoise"),
]


@pytest.mark.parametrize("command", COMMANDS, ids=str)
def test_a_missing_and_a_cut_shard_are_made_again(run, corpus, tmp_path, command):
    job = *command, corpus, "--unit-kb", 1, "--out", tmp_path
    assert run(*job).status == 0
    whole = contents(tmp_path)
    first, sound, *_, last = sorted(tmp_path.glob("*.msgpack.zst"))
    written = sound.stat().st_mtime_ns
    first.unlink()
    last.write_bytes(last.read_bytes()[:-5])
    assert run(*job).status == 0
    assert contents(tmp_path) == whole and sound.stat().st_mtime_ns == written


def test_a_lost_vocabulary_is_written_again(run, parsed, tmp_path):
    run("generate", parsed, "--out", tmp_path)
    whole = contents(tmp_path)
    (tmp_path / "vocabulary.json.zst").write_bytes(b"")
    assert run("generate", parsed, "--out", tmp_path).status == 0
    assert contents(tmp_path) == whole


def test_a_shard_that_comes_out_differently_is_not_mixed_in(
    run, refused, corpus, tmp_path, monkeypatch
):
    job = "parse", corpus, "--unit-kb", 4, "--out", tmp_path
    run(*job)
    whole = contents(tmp_path)
    (lost := min(tmp_path.glob("*.msgpack.zst"))).unlink()
    with monkeypatch.context() as patch:
        patch.setattr(tree_maker, "parser_sized", lambda paragraph, counts: [paragraph.upper()])
        assert "comes out differently" in refused(*job)
    assert not lost.exists()
    assert run(*job).status == 0 and contents(tmp_path) == whole
