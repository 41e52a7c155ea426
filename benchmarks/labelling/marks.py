"""How often marked and unmarked outputs are wrong, among those that the model is sure of.

    python -m benchmarks.labelling.marks --work FOLDER

It marks the outputs that rounds.py left in FOLDER by today's code, and writes marks.jsonl: for each
run, how many sure outputs have each set of marks, and how many of those are wrong. The counts of
runs that FOLDER lacks stay as they are.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

from benchmarks.labelling.rounds import read_records
from step_datagen import same_text
from step_trainer import ModelCard
from step_trainer.decoding.marks import count_changes, marks_of

SURE = 0.8
COUNTS = Path(__file__).with_name("marks.jsonl")


def counts_of(run):
    card = ModelCard(target_changes=count_changes(run["train"]))
    outputs, wrong = Counter(), Counter()
    for row in run["outputs"]:
        if row["probability"] > SURE:
            kinds = " ".join(mark.kind for mark in marks_of(card, row["source"], row["output"]))
            outputs[kinds] += 1
            wrong[kinds] += not same_text(row["gold"], row["output"])
    groups = [
        {"kinds": kinds.split(), "outputs": outputs[kinds], "wrong": wrong[kinds]}
        for kinds in sorted(outputs)
    ]
    return {key: run[key] for key in ("idea", "task", "draw")} | {"groups": groups}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--work", type=Path, required=True, help="that of rounds.py")
    runs = read_records(parser.parse_args().work / "outputs.jsonl")
    rows = [*read_records(COUNTS), *map(counts_of, runs)]
    newest = {(row["idea"], row["task"], row["draw"]): row for row in rows}
    COUNTS.write_text("".join(json.dumps(row) + "\n" for row in newest.values()))


if __name__ == "__main__":
    main()
