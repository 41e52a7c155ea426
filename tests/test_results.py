"""The study's figures in the docs are those of its records, and the records are of its scale."""

import re
from itertools import product

import pytest
from msgspec.structs import asdict, replace

from step_eval import find_runs, write_report
from step_eval.heads.results import read_heads, read_result
from step_eval.held_out.result import read_held_out
from step_eval.report.benchmarks import benchmark_sections
from step_eval.report.section import tables_in
from step_eval.report.table_formats import to_markdown
from step_eval.reproduction.scale import read_scale
from step_eval.tasks.catalog import TASKS
from step_trainer import load
from tests.conftest import ROOT

RECORDS = ROOT / "docs" / "results"
RUNS = list(find_runs(RECORDS))
CHECKS = list(find_runs(ROOT / "docs" / "checks"))
HEADS = read_heads(RECORDS / "heads")
HELD_OUT = {own.name: read_held_out(own / "held-out.json") for own in RECORDS.glob("held-out/*")}
SCALE = read_scale("laptop", data="data")
KINDS = {run.model.name: run.model.kind for _, run in RUNS}
FIGURE = re.compile(r"-?\d+\.\d(?: ± \d+\.\d)? \[-?\d+\.\d, -?\d+\.\d\]|-?\d+\.\d ± \d+\.\d")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    page = tmp_path_factory.mktemp("study") / "report.html"
    text = write_report(RECORDS, page)[1].read_text(encoding="utf-8")
    for baseline in "simple-step", "dep-parse":
        text += to_markdown(tables_in(benchmark_sections(RUNS, baseline, tables_only=True)))
    for baseline in "plain", "short", "plain-1e-3":
        sections = benchmark_sections(RUNS + CHECKS, baseline, tables_only=True)
        text += to_markdown(tables_in(sections))
    return text


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_each_figure_with_an_uncertainty_is_in_the_report(page, tables):
    figures = FIGURE.findall((ROOT / page).read_text(encoding="utf-8"))
    assert len(figures) >= 3
    assert [figure for figure in figures if f" {figure} " not in tables] == []


def agrees(stored, settings, *free):
    asked = {name: value for name, value in asdict(settings).items() if name not in free}
    # A record that lacks a newer setting ran with its default.
    stored = asdict(type(settings)()) | stored
    return asked == {name: stored[name] for name in asked}


def test_the_runs_are_those_of_the_laptop_scale():
    planned = {}
    for grid in SCALE.runs:
        for task, model, shots in product(grid.tasks, grid.models, grid.curve or [None]):
            protocol = grid.changes.applied_to(TASKS[task].protocol_for(KINDS[model]))
            folder = f"{task}-{shots}-shots" if shots else task
            for draw in range(protocol.draws):
                planned[f"benchmarks/{folder}/{model}/draw-{draw:02}"] = replace(
                    protocol, shots=shots or protocol.shots
                )
    found = {str(home.relative_to(RECORDS)): run.protocol for home, run in RUNS}
    assert found == planned


def test_the_other_records_are_those_of_the_laptop_scale():
    assert set(HELD_OUT) == {name for name, model in SCALE.models.items() if model.last_pretrained}
    assert all(agrees(own.settings, SCALE.held_out, "device") for own in HELD_OUT.values())
    with_curves = [name for name, own in HELD_OUT.items() if own.curve]
    assert "long" in with_curves
    for name in with_curves:
        own, pretraining = HELD_OUT[name], SCALE.models[name].pretraining.settings
        assert own.curve[-1].step == pretraining.max_steps
        lengths = "max_steps", "epochs", "eval_every", "eval_instances"
        assert agrees(own.pretraining, pretraining, *lengths)
    assert agrees(HEADS.settings, SCALE.find, "device")
    masked = read_result(RECORDS / "heads" / "tasks.heads.json")
    assert agrees(masked.settings, SCALE.tasks, "device")
    assert masked.settings["checkpoint"] == HEADS.lineage


def test_a_name_stands_for_one_model_and_step_small_for_the_one_that_ships():
    weights = {(run.model.name, run.model.fingerprint) for _, run in RUNS}
    weights |= {(name, own.settings["model_weights"]) for name, own in HELD_OUT.items()}
    weights.add((SCALE.analysed, HEADS.settings["model_weights"]))
    weights.add(("step-small", load("step-small").fingerprint()))
    assert sorted(name for name, _ in weights) == sorted(SCALE.models)


def test_a_check_repeats_a_run_of_the_study_with_only_the_changes_in_its_name():
    study = {(run.task, run.model.name, run.draw): run for _, run in RUNS}
    assert CHECKS
    for _, check in CHECKS:
        model, rate, trained = re.fullmatch(
            r"(.+)-([\d.]+e-\d)(-trained)?", check.model.name
        ).groups()
        run = study[check.task, model, check.draw]
        embeddings = "trained" if trained else run.protocol.embeddings
        assert check.protocol == replace(
            run.protocol, learning_rate=float(rate), embeddings=embeddings
        )
        assert check.model.fingerprint == run.model.fingerprint
        assert check.data_fingerprint == run.data_fingerprint


def test_the_records_hold_no_text_of_the_benchmarks():
    for _, record in RUNS + CHECKS:
        assert [record.sources, record.golds, record.epochs[0].predictions] == [None] * 3
