from benchmarks.recipe.sweep import table
from tests.conftest import ROOT


def test_the_table_in_the_docs_is_that_of_the_records():
    made = table(ROOT / "benchmarks/recipe")
    assert made.count("\n") > 3 and f"\n\n{made}\n" in (ROOT / "docs/recipe.md").read_text("utf-8")
