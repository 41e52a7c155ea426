"""The records of rounds.py and marks.py as rows of the tables in docs/study.md."""

from collections import Counter

from benchmarks.labelling.marks import COUNTS
from benchmarks.labelling.rounds import FIRST, read_records
from benchmarks.labelling.strategies import STRATEGIES
from benchmarks.recipe.tables import rows_of

CHANCE = "50 random"


def labelling_table():
    """`suggest` against chance, in all draws."""
    return rows_of([{"name": CHANCE}, {"name": "suggest", "against": CHANCE}], read_records())


def strategies_table():
    """Every way that has been run, in the first draw."""
    others = [name for name in (FIRST, *STRATEGIES) if name != CHANCE]
    ideas = [{"name": CHANCE}, *({"name": name, "against": CHANCE} for name in others)]
    return rows_of(ideas, [record for record in read_records() if record["draw"] == 0])


def marks_table():
    """The sure outputs that are wrong, by their marks. The kinds were chosen on the first draw."""
    outputs, wrong = Counter(), Counter()
    for run in read_records(COUNTS):
        for group in run["groups"]:
            kinds = [f"`{kind}`" for kind in group["kinds"]]
            for name in ["Any", *kinds] if kinds else ["None"]:
                outputs[name, run["draw"] > 0] += group["outputs"]
                wrong[name, run["draw"] > 0] += group["wrong"]

    def cell(key):
        if not outputs[key]:
            return ""
        return f"{wrong[key]:,} of {outputs[key]:,} ({wrong[key] / outputs[key]:.0%})"

    yield ["Mark", "Wrong in the first draw", "Wrong in the other draws"]
    for name in dict.fromkeys(["None", "Any", *sorted(name for name, _ in outputs)]):
        yield [name, cell((name, False)), cell((name, True))]
