"""The manual's tables are made from the records, which hold no text of the benchmarks."""

import pytest

from benchmarks.study.tables import PAGES, with_tables
from step_eval import find_runs
from tests.conftest import ROOT

RUNS = list(find_runs(ROOT / "docs" / "results"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_tables_are_those_that_the_records_give(page):
    """`python -m benchmarks.study.tables` writes them."""
    assert with_tables(page) == page.read_text(encoding="utf-8")


def test_a_table_that_was_changed_is_written_anew(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("<!-- table: headline plain -->\n| 99.9 |\n<!-- end of table -->\n")
    assert "99.9" not in with_tables(page)
    assert "| The paper's STEP | 57.9 | 53.8 |" in with_tables(page)


def test_the_records_hold_no_text_of_the_benchmarks():
    assert RUNS
    for _, record in RUNS:
        assert [record.sources, record.golds, record.epochs[0].predictions] == [None] * 3
