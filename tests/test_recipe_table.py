import re

from benchmarks.recipe.sweep import table
from step_eval import find_runs, write_report
from step_trainer import load
from tests.conftest import ROOT


def test_the_table_in_the_docs_is_that_of_the_records():
    made = table(ROOT / "benchmarks/recipe")
    assert made.count("\n") > 3 and f"\n\n{made}\n" in (ROOT / "docs/recipe.md").read_text("utf-8")


def test_the_scores_on_the_benchmarks_are_those_of_the_model_that_ships(tmp_path):
    records = ROOT / "benchmarks/recipe/test-sets"
    weights = {run.model.fingerprint for _, run in find_runs(records)}
    assert weights == {load("step-small-2").fingerprint()}
    report = write_report(records, tmp_path / "report.html")[1].read_text("utf-8")
    page = (ROOT / "docs/recipe.md").read_text("utf-8")
    for task in "Passivization", "Chunking":
        score, interval = re.search(rf"\| {task} \| (\S+) (\[.*?\])", page).groups()
        assert (
            f"{task}, by exact match: step-small-2 scores {score} (95% interval {interval})"
            in report
        )
