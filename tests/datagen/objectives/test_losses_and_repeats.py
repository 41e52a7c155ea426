"""The length limits, what falls to them, and `--deduplicate`."""

import json
from collections import Counter

import pytest
from msgspec.structs import replace

from step_datagen import GenerateSettings, Sentences, generate
from step_datagen.cli import main
from step_datagen.jobs import repeats
from tests.datagen.folders import write_trees
from treeops import Tree


def sentence(length, word="cat"):
    return Tree([word] * length, [0, *[1] * (length - 1)], ["root", *["obj"] * (length - 1)])


def test_the_limits_are_flags_and_their_losses_are_shown(tiny_t5, tmp_path, capsys, caplog):
    corpus = write_trees(tmp_path / "in.conllu", [sentence(n) for n in (3, 3, 15, 25, 100)])
    flags = f"generate {corpus} --tokenizer {tiny_t5} --operation concat --out"
    assert main([*flags.split(), str(tmp_path / "low"), "--max-target-tokens", "15"]) == 0
    assert "100% of the instances from 21 to 30 words" in capsys.readouterr().out
    assert "40% of the instances fall to the length limits" in caplog.text
    assert main(["stats", str(tmp_path / "low"), "--json", "--html", str(tmp_path / "s.html")]) == 0
    bands = json.loads(capsys.readouterr().out)["lost_by_length"]
    assert [(band["lost"], band["of"]) for band in bands.values()] == [
        (0, 4),
        (0, 2),
        (2, 2),
        (2, 2),
    ]
    assert "--max-target-tokens 15" in (tmp_path / "s.html").read_text()
    caplog.clear()
    assert main([*flags.split(), str(tmp_path / "high"), "--max-source-tokens", "100"]) == 0
    assert "10  instances" in capsys.readouterr().out and "Warning" not in caplog.text


@pytest.mark.parametrize(("at_once", "unit_kb"), [(10**6, 512), (40, 1)])
def test_only_the_first_of_equal_sentences_is_used(
    tiny_t5, tmp_path, monkeypatch, at_once, unit_kb
):
    monkeypatch.setattr(repeats, "_AT_ONCE", at_once)
    trees = [sentence(2 + n % 3, f"w{n * n % 211}") for n in range(900)]
    corpus = write_trees(tmp_path / "in.conllu", trees)
    settings = GenerateSettings(tokenizer=str(tiny_t5), per_sentence=1, unit_kb=unit_kb)
    firsts = {}
    for instance in generate(corpus, tmp_path / "all", settings):
        firsts.setdefault(instance.source, instance)
    settings = replace(settings, deduplicate=True)
    kept = generate(corpus, tmp_path / "kept", settings)
    assert list(kept) == list(firsts.values())
    assert kept.counts.skipped == {"sentence: a repeat": 900 - len(firsts)} and len(firsts) < 400
    sentences = Sentences(corpus, settings, tmp_path / "trees")
    assert sum(sentences.shard_counts("train")) == Counter(i.split for i in kept)["train"]
