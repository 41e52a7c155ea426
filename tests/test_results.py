"""The study's figures in the docs are those of its records, and the records are of its scale."""

import re

import pytest
from msgspec.structs import asdict

from step_eval import find_runs, write_report
from step_eval.heads.results import read_heads, read_result
from step_eval.held_out.result import read_held_out
from step_eval.reproduction.scale import read_scale
from step_eval.tasks.catalog import TASKS
from tests.conftest import ROOT

RECORDS = ROOT / "docs" / "results"
HELD_OUT = read_held_out(RECORDS / "held-out/step/held-out.json")
SCALE = read_scale("laptop", data="data")
FIGURE = re.compile(r"-?\d+\.\d(?: ± \d+\.\d)? \[-?\d+\.\d, -?\d+\.\d\]|-?\d+\.\d ± \d+\.\d")


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    page = tmp_path_factory.mktemp("study") / "report.html"
    return write_report(RECORDS, page)[1].read_text(encoding="utf-8")


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_each_figure_with_an_uncertainty_is_in_the_report(page, tables):
    figures = FIGURE.findall((ROOT / page).read_text(encoding="utf-8"))
    assert len(figures) >= 3
    assert [figure for figure in figures if f" {figure} " not in tables] == []


def test_the_records_are_those_of_the_laptop_scale():
    def agrees(stored, settings, *free):
        asked = {name: value for name, value in asdict(settings).items() if name not in free}
        # A record that lacks a newer setting ran with its default.
        stored = asdict(type(settings)()) | stored
        return asked == {name: stored[name] for name in asked}

    pretraining, (grid,) = SCALE.pretrainings[0].settings, SCALE.runs
    assert HELD_OUT.curve[-1].step == pretraining.max_steps
    lengths = "max_steps", "epochs", "eval_every", "eval_instances"
    assert agrees(HELD_OUT.pretraining, pretraining, *lengths)
    assert agrees(HELD_OUT.settings, SCALE.held_out, "device")
    found, masked = read_heads(RECORDS / "heads"), read_result(RECORDS / "heads/mask.heads.json")
    assert agrees(found.settings, SCALE.find, "device")
    assert agrees(masked.settings, SCALE.mask, "device", "relation")

    records = [record for _, record in find_runs(RECORDS)]
    assert len(records) == len(grid.tasks) * len(grid.models) * grid.changes.draws
    assert all(r.protocol == grid.changes.applied_to(TASKS[r.task].protocol) for r in records)
    weights = {record.model.fingerprint for record in records if record.model.kind == "step"}
    assert weights == {own.settings["model_weights"] for own in (HELD_OUT, found, masked)}
    assert len(weights) == 1


def test_the_records_hold_no_text_of_the_benchmarks():
    for _, record in find_runs(RECORDS):
        assert [record.sources, record.golds, record.epochs[0].predictions] == [None] * 3
