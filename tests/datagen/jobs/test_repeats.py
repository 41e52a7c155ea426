"""The search for repeats, with parts so small that it takes several rounds."""

import random

import pytest

from step_datagen import ParseSettings, parse
from step_datagen.corpus.inputs import find_inputs
from step_datagen.corpus.units import cut_trees
from step_datagen.jobs import repeats
from step_datagen.jobs.workers import InProcess
from step_datagen.storage.folder import Folder
from tests.datagen.folders import flat, write_trees

SENTENCES, AT_ONCE = 6400, 100


@pytest.fixture(scope="module")
def words():
    """A third are one and the same, which must not flood its bucket."""
    chance = random.Random(0)
    return [f"w{chance.randrange(SENTENCES)}" if n % 3 else "spam" for n in range(SENTENCES)]


@pytest.fixture(scope="module")
def trees(words, tmp_path_factory):
    folder = tmp_path_factory.mktemp("repeats")
    treebank = write_trees(folder / "in.conllu", [flat("a", word, "b", "c") for word in words])
    parse(treebank, folder / "trees", ParseSettings(unit_kb=1), workers=1)
    return find_inputs(folder / "trees", None)[0]


@pytest.fixture
def search(trees, monkeypatch):
    monkeypatch.setattr(repeats, "_AT_ONCE", AT_ONCE)

    def search(work, sentences=None):
        units = repeats.mark_repeats(list(cut_trees(trees, sentences)), InProcess(), Folder(work))
        return [bit for unit in units for bit in unit.is_repeat(unit.shard.count)]

    return search


@pytest.mark.parametrize("buckets", [2, 5, 64])
def test_every_later_copy_is_marked(search, words, monkeypatch, buckets):
    monkeypatch.setattr(repeats, "_MOST_BUCKETS", buckets)
    firsts = {}
    expected = [firsts.setdefault(word, n) != n for n, word in enumerate(words)]
    assert search("memory://repeats") == expected
    assert not Folder("memory://repeats").sizes()


def test_the_files_grow_with_the_corpus_and_a_part_does_not(search, tmp_path, monkeypatch):
    files, parts, write, is_repeat = [], [], Folder.write, repeats._is_repeat
    monkeypatch.setattr(Folder, "write", lambda *file: files.append(file[1]) or write(*file))
    monkeypatch.setattr(
        repeats, "_is_repeat", lambda part: parts.append(len(part)) or is_repeat(part)
    )
    for sentences in SENTENCES // 8, SENTENCES:
        files.clear()
        search(tmp_path, sentences)
        assert 1 < len(files) <= sentences / AT_ONCE
    monkeypatch.setattr(repeats, "_MOST_BUCKETS", 4)
    search(tmp_path)
    assert max(parts) <= 2 * AT_ONCE
