"""The study's records open, and hold no text of the benchmarks."""

from step_eval import find_runs
from tests.conftest import ROOT

RUNS = list(find_runs(ROOT / "docs" / "results"))


def test_the_records_hold_no_text_of_the_benchmarks():
    assert RUNS
    for _, record in RUNS:
        assert [record.sources, record.golds, record.epochs[0].predictions] == [None] * 3
