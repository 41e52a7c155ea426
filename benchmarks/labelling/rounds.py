"""From 50 random pairs, label more in several ways, and score the model that each way gives.

    python -m benchmarks.labelling.rounds --data ../shared/data --work FOLDER

It takes the runs that records.jsonl lacks. Several processes can share the work. FOLDER gets what
has the tasks' text: each first model, and each run's pairs and outputs, which marks.py reads.
"""

import argparse
import json
import random
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from filelock import FileLock, Timeout
from msgspec.structs import asdict
from sacrebleu import sentence_chrf

import step_trainer
from benchmarks.labelling.strategies import STRATEGIES, Round, predictions_of
from benchmarks.recipe.dev_tasks import SCORED_BY_CHRF, in_drawn_order, read_task
from step_datagen import read_pairs, same_text
from step_trainer import FinetuneSettings, has_many_new_words, plan_finetuning

MODEL = "step-small-2"
TASKS = "to-future", "drop-pp", "negate", "clauses", "pizza", "split"
FIRST = "none"
FIRST_PAIRS = 50
POOL = 500
RECORDS = Path(__file__).with_name("records.jsonl")


def read_records(file=RECORDS):
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


def plan_for(train, seed):
    return plan_finetuning(
        FinetuneSettings(seed=seed), len(train), many_new_words=has_many_new_words(train)
    )


def tuned(train, seed):
    return step_trainer.finetune(MODEL, train, plan_for(train, seed))


class Draw:
    """One task's first pairs, its pool in random order, and its test pairs."""

    def __init__(self, data, work, task, number):
        self.task, self.number, self.work = task, number, work
        pairs, self.test = read_task(data, task)
        pairs = in_drawn_order(pairs, number)
        self.first = pairs[:FIRST_PAIRS]
        pool = pairs[FIRST_PAIRS:] + read_pairs(data / "tasks" / task / "more.tsv")
        self.pool = random.Random(number).sample(pool, min(POOL, len(pool)))
        self.round = cache(self._round)

    def first_model(self):
        folder = self.work / f"{self.task} {self.number}"
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                tuned(self.first, self.number).save(folder)
        return step_trainer.load(folder)

    def _round(self):
        sources = [source for source, _ in self.pool]
        return Round(self.first_model(), self.first, sources, self.number, self._other_seed)

    def _other_seed(self):
        return tuned(self.first, self.number + 100)

    def run(self, idea):
        """The record, and the same with the texts."""
        chosen = [] if idea == FIRST else sorted(map(int, STRATEGIES[idea](self.round())))
        train = self.first + [self.pool[place] for place in chosen]
        model = tuned(train, self.number) if chosen else self.round().model
        found = predictions_of(model, [source for source, _ in self.test])
        outputs = [
            {"source": source, "gold": gold, "output": best.output, "probability": best.probability}
            for (source, gold), best in zip(self.test, found, strict=True)
        ]
        record = {"idea": idea, "task": self.task, "draw": self.number, "model": MODEL}
        record["settings"] = asdict(plan_for(train, self.number))
        record["chosen"] = chosen
        record["scores"] = [self._score(row["output"], row["gold"]) for row in outputs]
        return record, record | {"train": train, "outputs": outputs}

    def _score(self, output, gold):
        if self.task in SCORED_BY_CHRF:
            return round(sentence_chrf(output, [gold]).score)
        return 100 * same_text(gold, output)


def run_if_missing(draw, idea, records):
    key = idea, draw.task, draw.number
    lock = FileLock(draw.work / f"{idea} {draw.task} {draw.number}.lock", timeout=0)
    with suppress(Timeout), lock:
        if key in {(r["idea"], r["task"], r["draw"]) for r in read_records(records)}:
            return
        began = time.process_time()
        for file, row in zip((records, draw.work / "outputs.jsonl"), draw.run(idea), strict=True):
            with open(file, "a") as lines:
                lines.write(json.dumps(row, separators=(",", ":")) + "\n")
        print(*key, f"took {time.process_time() - began:.0f} CPU seconds", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder that has tasks/")
    parser.add_argument("--work", type=Path, required=True, help="for models and outputs")
    parser.add_argument("--records", type=Path, default=RECORDS)
    parser.add_argument("--tasks", nargs="+", default=TASKS, choices=TASKS)
    parser.add_argument("--draws", nargs="+", default=[0, 1, 2], type=int)
    ideas = [FIRST, *STRATEGIES]
    parser.add_argument("--ideas", nargs="+", default=ideas, choices=ideas)
    flags = parser.parse_args()
    flags.work.mkdir(parents=True, exist_ok=True)
    for number in flags.draws:
        for task in flags.tasks:
            draw = Draw(flags.data, flags.work, task, number)
            for idea in flags.ideas:
                run_if_missing(draw, idea, flags.records)


if __name__ == "__main__":
    main()
