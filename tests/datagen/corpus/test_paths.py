"""Inputs and outputs behind links, and with unusual names."""

import logging
import os
import shutil

import pytest

from step_datagen import Trees, read_trees


@pytest.mark.parametrize("name", ["a::b", "what?", "50%#1", "[x]*", os.fsdecode(b"caf\xe9")])
def test_any_name_is_a_name(run, treebank, tmp_path, monkeypatch, name):
    # pytest's workers cannot pass on a captured log that is not UTF-8.
    monkeypatch.setattr(logging.getLogger("step_datagen"), "propagate", False)
    (tmp_path / name).mkdir()
    file = shutil.copy(treebank, tmp_path / name / f"{name}.conllu")
    for number, given in enumerate([file, tmp_path / name]):
        out = tmp_path / f"{name}-{number}"
        assert run("parse", given, "--out", out).status == 0
        assert len(Trees(out)) == 12
    assert run("verify", out).status == 0
    assert run("export", out, "--format", "jsonl", "--out", f"{out}.jsonl").status == 0


@pytest.mark.parametrize(
    "given", ["corpus", "corpus/far", "corpus/*/*.conllu", "corpus/**/*.conllu", "corpus/**"]
)
def test_linked_folders_are_read_once(treebank, tmp_path, given):
    for folder in "corpus", "elsewhere":
        (tmp_path / folder).mkdir()
    shutil.copy(treebank, tmp_path / "elsewhere")
    (tmp_path / "corpus/far").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/again").symlink_to(tmp_path / "elsewhere")
    assert len(list(read_trees(tmp_path / given))) == 12


def test_a_link_that_leads_nowhere_is_named(refused, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").symlink_to("gone.txt")
    assert "a.txt is a link to gone.txt" in refused(
        "parse", tmp_path / "in", "--out", tmp_path / "o"
    )


def test_the_output_may_be_a_link(run, treebank, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "out").symlink_to(tmp_path / "disk")
    for _ in range(2):
        assert run("parse", treebank, "--out", tmp_path / "out").status == 0
    assert len(Trees(tmp_path / "disk")) == 12


def test_a_link_that_leads_nowhere_and_is_no_input_does_no_harm(treebank, tmp_path):
    shutil.copy(treebank, tmp_path)
    (tmp_path / "README").symlink_to("gone")
    assert len(list(read_trees(tmp_path))) == 12
