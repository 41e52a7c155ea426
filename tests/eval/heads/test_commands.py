import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import msgspec
import pytest
import torch

import step_trainer
from step_datagen.storage.stored_json import write_json
from step_eval.cli import main
from step_eval.heads.prefix import reading_of
from step_eval.heads.probing import probe
from step_eval.heads.results import SUFFIX, read_heads, read_result
from step_eval.heads.settings import SyntheticSettings
from step_eval.heads.synthetic import draw_tasks, split
from step_eval.runs.grid import run_grid
from step_eval.tasks.protocol import GridOptions, ProtocolChanges
from tests.trainer.hub.test_published import published_layout
from treeops import Tree, to_conllu

FIXTURES = Path(__file__).parent / "fixtures"
RULES = {"obj": "rev", "det": "bracket", "nsubj": "triple"}


@pytest.fixture
def heads(capsys):
    """Runs a command, and returns its output or, if it is to fail, its message."""

    def run(command, *arguments, status=0, **flags):
        for name, value in flags.items():
            for own in value if isinstance(value, list) else [value]:
                arguments += (f"--{name.replace('_', '-')}", *([] if own is True else [own]))
        capsys.readouterr()
        assert main(["heads", command, *map(str, arguments)]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "json" in flags else out

    return run


@pytest.fixture(scope="module")
def two_relations(wired_heads, tmp_path_factory):
    """The wired head, and one that is only said to look up `nsubj`."""
    found, folder = read_heads(wired_heads), tmp_path_factory.mktemp("two")
    claimed = [msgspec.structs.replace(found.heads["det"][0], layer=0, head=1)]
    both = msgspec.structs.replace(found, heads=found.heads | {"nsubj": claimed})
    write_json(folder / f"find{SUFFIX}", both)
    return folder


@pytest.fixture(scope="module")
def known_prefix(wired_step, tmp_path_factory):
    model, folder = step_trainer.load(wired_step), tmp_path_factory.mktemp("tuned")
    vectors = model.rule_vectors(torch.tensor(model.rule_ids(RULES))).detach()
    model.prefix = torch.nn.Parameter(vectors * torch.tensor([[0.01], [1], [300]]))
    model.card = msgspec.structs.replace(model.card, finetuned=True)
    model.save(folder)
    return folder


def figures_in(folder):
    for path in folder.glob("*.svg"):
        ElementTree.parse(path)
    return sorted(path.stem for path in folder.glob("*.svg"))


def interrupt_after(monkeypatch, method, calls):
    """Returns a list that gains an item at each call. Call number `calls` + 1 is interrupted."""
    made, original = [], getattr(probe.Probe, method)

    def counting(*arguments, **options):
        made.append(1)
        if len(made) == calls + 1:
            raise KeyboardInterrupt
        return original(*arguments, **options)

    monkeypatch.setattr(probe.Probe, method, counting)
    return made


def test_find_saves_numbers_and_a_figure(heads, wired_step, wired_heads, corpus):
    printed = heads("find", model=wired_step, trees=corpus, out=wired_heads)
    assert re.search(r"\| det +\| +1 \| +0 \| +\d+ \| +100\.0 \|", printed)
    assert "120 of the 120 instances were not held out" in printed
    assert sorted(path.name for path in wired_heads.iterdir()) == [
        "find-heads.svg",
        "find.heads.json",
    ]


def test_no_look_up_heads_is_said_and_not_drawn(heads, random_step, treebank, tmp_path):
    given = {"model": random_step, "trees": treebank, "out": tmp_path}
    printed = heads("find", limit=5, **given)
    assert "This model has no look-up heads" in printed and "lower --min-cases" in printed
    assert "no look-up heads, so nothing was masked" in heads("mask", heads=tmp_path, **given)
    printed = heads("synthetic", heads=tmp_path, tasks=1, epochs=1, **given)
    assert "This model has no look-up heads, so nothing was masked" in printed
    assert figures_in(tmp_path) == []
    assert main(["report", str(tmp_path), "--out", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text()
    assert page.count("has no look-up heads") == 3 and "<img" not in page


def test_mask_measures_all_none_and_found_heads_alike(heads, wired_step, wired_heads, treebank):
    none, every, found = (
        heads(
            "mask",
            model=wired_step,
            trees=treebank,
            heads=choice,
            limit=8,
            control_draws=0,
            json=True,
        )
        for choice in ("none", "all", wired_heads)
    )
    assert none["coverage"]["instances"] == 8
    assert none["accuracy"] == 0 and 8 < none["loss"] < 14
    assert [len(own["overall"]["heads"]) for own in (none, every, found)] == [0, 4, 1]
    assert len({none["loss"], every["loss"], found["loss"]}) == 3
    for own in every, found:
        assert own["overall"]["unmasked"]["loss"] == pytest.approx(none["loss"])


def test_mask_tests_each_relation_and_resumes(
    heads, wired_step, two_relations, trees, treebank, tmp_path, monkeypatch
):
    monkeypatch.setitem(probe._BATCH_POSITIONS, "cpu", 150)
    given = {"model": wired_step, "trees": treebank, "heads": two_relations, "control_draws": 2}
    calls = interrupt_after(monkeypatch, "score", -1)
    whole, passes = heads("mask", json=True, **given), len(calls)
    det = whole["relations"]["det"]["comparison"]
    assert det["heads"] == [[1, 0]]
    assert det["instances"] == sum("det" in tree.relations for tree in trees)
    assert list(det["changes"]) == ["masked", "other", "random"]
    assert all(change["loss"]["margin"] > 0 for change in det["changes"].values())

    calls = interrupt_after(monkeypatch, "score", passes - 3)
    heads("mask", status=130, out=tmp_path, **given)
    assert "draws was 2 and is now 3" in heads(
        "mask", status=1, out=tmp_path, **given | {"control_draws": 3}
    )
    assert heads("mask", json=True, out=tmp_path, **given) == whole
    assert len(calls) <= passes + 5, "at most one batch is repeated"
    assert figures_in(tmp_path) == ["mask-accuracy", "mask-loss"]
    assert not list(tmp_path.glob("unfinished*"))


def test_find_resumes(heads, wired_step, wired_heads, corpus, tmp_path, monkeypatch):
    monkeypatch.setitem(probe._BATCH_POSITIONS, "cpu", 700)
    given = {"model": wired_step, "trees": corpus, "out": tmp_path}
    calls = interrupt_after(monkeypatch, "watch", 3)
    heads("find", status=130, **given)
    heads("find", **given)
    assert read_heads(tmp_path) == read_heads(wired_heads)
    assert len(calls) <= 7
    assert "limit was 1000 and is now 5" in heads("find", status=1, limit=5, **given)


def test_a_prefix_of_known_rules_reads_back(heads, known_prefix, tmp_path):
    rules = [f"{relation}={operation}" for relation, operation in RULES.items()]
    reading = heads("prefix", model=known_prefix, rule=rules, out=tmp_path, json=True)["reading"]
    assert reading["f1"] == 100
    assert [own["cosine"] for own in reading["nearest"]] == pytest.approx([1, 1, 1])
    assert figures_in(tmp_path) == ["prefix-rules"]
    assert "det=bracket" in heads("prefix", model=known_prefix)


def test_the_f_score_is_over_sets_of_whole_rules(known_prefix):
    model = step_trainer.load(known_prefix)
    model.prefix = torch.nn.Parameter(model.prefix[[0, 0, 1, 2]])
    reading = reading_of(model, {"obj": "rev", "det": "rev"})
    assert (reading.precision, reading.recall, reading.f1) == pytest.approx((100 / 3, 50, 40))


def test_tasks_have_frequent_relations_and_no_concat(model, trees):
    tasks = draw_tasks(trees, model.card, SyntheticSettings(tasks=50, rule_count=2, frequent=3))
    assert {len(task) for task in tasks} == {2}
    assert {relation for task in tasks for relation in task} == {"det", "nsubj", "punct"}
    assert len({name for task in tasks for name in task.values()} - {"concat"}) == 13
    assert all("concat" not in task.values() for task in tasks)


def test_the_test_fifth_prefers_held_out_sentences():
    train, test = split(list(range(100)), held_out=5, seed=0)
    assert sorted(train + test) == list(range(100)) and len(test) == 20
    assert set(range(5)) < set(test) != set(range(20))


def test_synthetic_tasks_mask_their_own_heads_and_resume(
    heads, wired_step, two_relations, corpus, tmp_path, monkeypatch
):
    given = {"model": wired_step, "trees": corpus, "heads": two_relations, "json": True}
    given |= {"tasks": 2, "rule_count": 2, "frequent": 3, "epochs": 1, "control_draws": 1}
    calls = interrupt_after(monkeypatch, "score", -1)
    whole = heads("synthetic", out=tmp_path / "whole", **given)
    assert whole["coverage"]["instances"] == 2, "a fifth of the twelve distinct_masks sentences"
    for task in whole["tasks"]:
        own = read_heads(two_relations).heads_of(*task["reading"]["rules"])
        assert task["comparison"]["heads"] == [list(head) for head in own] != []
        assert len(task["reading"]["nearest"]) == 2
    assert figures_in(tmp_path / "whole") == ["synthetic-accuracy", "synthetic-loss"]

    interrupt_after(monkeypatch, "score", len(calls) - 1)
    heads("synthetic", status=130, out=tmp_path / "cut", **given)
    assert heads("synthetic", out=tmp_path / "cut", **given) == whole


def test_real_tasks_are_masked_in_the_kept_models(
    heads, tiny_t5, wired_step, random_step, wired_heads, trees, tmp_path, caplog
):
    pairs, runs, out = tmp_path / "reverse.tsv", tmp_path / "runs", tmp_path / "out"
    pairs.write_text("".join(f"{' '.join(t.forms)}\t{' '.join(t.forms[::-1])}\n" for t in trees))
    changes = ProtocolChanges(draws=1, epochs=1, shots=8, max_tokens=6)
    run_grid([pairs], [wired_step], runs, changes)
    given = {"heads": wired_heads, "out": out, "control_draws": 2}
    assert "--keep-models" in heads("tasks", runs, status=1, **given)

    published_layout(tiny_t5, tmp_path / "published")
    models = [wired_step, random_step, tmp_path / "published"]
    done = run_grid([pairs], models, runs, changes, GridOptions(keep_models=True))
    (run,) = heads("tasks", runs, decode=True, json=True, **given)["runs"].values()
    assert "1 of another checkpoint" in caplog.text
    assert "1 of the published checkpoint" in caplog.text
    assert run["comparison"]["instances"] == 4
    for measure in "accuracy", "bleu", "ter":
        assert run["comparison"]["unmasked"][measure] == done[0][1].epochs[-1].scores[measure]
    assert list(run["comparison"]["changes"]) == ["masked", "random"]
    assert run["comparison"]["changes"]["masked"]["loss"]["mean"] != 0
    assert heads("prefix", model=done[0][0] / "model", json=True)["model"].endswith("wired/draw-00")
    assert figures_in(out) == ["tasks-accuracy", "tasks-bleu", "tasks-loss", "tasks-ter"]


def test_later_runs_join_those_that_were_masked(heads, wired_step, wired_heads, trees, tmp_path):
    changes = ProtocolChanges(draws=1, epochs=1, shots=8, max_tokens=6)
    for task, step in ("copy", 1), ("reverse", -1):
        pairs = tmp_path / f"{task}.tsv"
        rows = (f"{' '.join(tree.forms)}\t{' '.join(tree.forms[::step])}\n" for tree in trees)
        pairs.write_text("".join(rows))
        run_grid([pairs], [wired_step], tmp_path / task, changes, GridOptions(keep_models=True))
    given = {"heads": wired_heads, "out": tmp_path / "out", "control_draws": 2, "json": True}

    first = heads("tasks", tmp_path / "copy", **given)
    assert heads("tasks", tmp_path / "copy", **given) == first
    earlier, later = heads("tasks", tmp_path / "reverse", **given)["runs"].values()
    assert [earlier] == list(first["runs"].values())
    assert later["task"] == "reverse.tsv"
    assert not (tmp_path / "out" / "unfinished-tasks").exists()


def view_of(page):
    return json.loads(re.search(r'id="view">(.*?)</script>', page.read_text(), re.DOTALL)[1])


def test_the_page_shows_tree_output_and_attention(heads, wired_step, wired_heads, tmp_path):
    page = tmp_path / "inside.html"
    given = {"model": wired_step, "text": "Mary saw the cat", "heads": wired_heads, "out": page}
    shown = heads("show", rule=["obj=rev", "det=bracket"], json=True, **given)
    assert shown["expected"] == "cat ( det the ) Mary saw"
    assert shown["positions"] == ["det=bracket", "obj=rev", "Mary", "saw", "the", "cat", "</s>"]
    assert shown["head"] == [1, 0] and shown["attention"][4][0] > 0.99
    view = view_of(page)
    assert view["relations"] == ["", "", "nsubj", "root", "det", "obj", ""]
    assert view["lookUp"] == {"1 0": ["det"]}
    assert "└─ det: the" in page.read_text() and "://" not in page.read_text()
    assert figures_in(tmp_path) == ["inside-sentence-attention"]
    page.write_text("my notes")
    assert "--overwrite" in heads("show", status=1, rule="obj=rev", **given)
    assert page.read_text() == "my notes"


def test_a_tuned_prefix_is_labelled_and_words_stay_text(heads, known_prefix, tmp_path):
    trees, page = tmp_path / "odd.conllu", tmp_path / "inside.html"
    trees.write_text(to_conllu(Tree(["<b>bold", "</script>$x$"], [0, 1], ["root", "<i>"])))
    heads("show", model=known_prefix, trees=trees, out=page)
    assert view_of(page)["labels"][:3] == ["≈ det=bracket", "≈ nsubj=triple", "≈ obj=rev"]
    text = page.read_text()
    assert "<b>" not in text and "<i>" not in text and text.count("</script>") == 2


def test_mistakes_get_a_message(heads, tiny_t5, random_step, wired_heads, treebank, tmp_path):
    def message(command, **flags):
        return heads(command, status=1, **{"model": random_step} | flags)

    assert "no prefix" in message("find", model=tiny_t5, trees=treebank, out=tmp_path)
    assert "--limit" in message("find", trees=treebank, out=tmp_path, limit=0)
    assert "heads find" in message("mask", trees=treebank, heads=tmp_path)
    assert "found in wired" in message("mask", trees=treebank, heads=wired_heads)
    assert "some: det" in message("mask", trees=treebank, heads=wired_heads, relation="obj")
    assert "no tuned prefix" in message("prefix")
    page = {"trees": treebank, "out": tmp_path / "page.html"}
    assert "no sentence 13" in message("show", sentence=13, rule="obj=rev", **page)
    assert "at least one rule" in message("show", **page)
    assert list(tmp_path.iterdir()) == []


def test_the_report_has_every_analysis_of_format_1(tmp_path, capsys):
    assert main(["report", str(FIXTURES), "--out", str(tmp_path / "report.html")]) == 0
    page = (tmp_path / "report.html").read_text()
    assert len(re.findall("<h2>", page)) == 6
    assert page.count("<img") == 11
    assert re.search(r"-?\d+\.\d <small>\[-?\d+\.\d, -?\d+\.\d\]</small>", page)


def test_a_later_format_is_refused(heads, random_step, treebank, tmp_path):
    path = Path(shutil.copy(FIXTURES / f"find{SUFFIX}", tmp_path))
    write_json(path, msgspec.structs.replace(read_result(path), version=2))
    assert "version 2" in heads("mask", status=1, model=random_step, trees=treebank, heads=tmp_path)


def test_neither_help_nor_the_report_loads_torch():
    code = (
        "import sys, step_eval.cli; assert 'matplotlib' not in sys.modules; "
        "import step_eval.heads.presentation.sections; assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
