"""Try ideas for the fine-tuning recipe on the dev tasks, and print what each buys.

    python -m benchmarks.recipe.sweep --data ../shared/data [--table]

It takes the runs of ideas.toml that records.jsonl lacks, one draw after the other, and reads both
files again after each. Several processes can share the work.
"""

import argparse
import hashlib
import json
import random
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np
from filelock import FileLock, Timeout
from msgspec.structs import asdict
from sacrebleu import sentence_chrf

import step_trainer
from step_datagen import read_pairs, same_text
from step_eval.metrics.bootstrap import RunScores, bootstrap
from step_trainer import FinetuneSettings, plan_finetuning
from step_trainer.data.pairs import adds_much

TASKS = "to-future", "pp-to-back", "drop-pp", "entities", "pizza", "split"
SCORED_BY_CHRF = {"split"}
ADDING_MUCH = {"pizza"}  # Known ahead, so that the table needs no data.
NOT_SETTINGS = "name", "model", "pairs", "tasks", "draws", "against"


def read_ideas(folder):
    return tomllib.loads((folder / "ideas.toml").read_text())["idea"]


def runs_of(idea):
    """A run names every setting, so its record outlives a change of the recipe's defaults."""
    pairs, given = idea.get("pairs", 100), {k: v for k, v in idea.items() if k not in NOT_SETTINGS}
    settings = FinetuneSettings(**{"recipe": "fast"} | given)
    plans = {t: plan_finetuning(settings, pairs, adds_much=t in ADDING_MUCH) for t in TASKS}
    return [
        {"model": idea.get("model", "step-small-2"), "task": task, "pairs": pairs}
        | {"settings": asdict(plans[task]) | {"seed": draw}}
        for draw in range(idea.get("draws", 1))
        for task in idea.get("tasks", TASKS)
    ]


def key_of(run):
    return hashlib.sha256(json.dumps(run, sort_keys=True).encode()).hexdigest()


def read_records(folder):
    with open(folder / "records.jsonl") as lines:
        return {key_of(record["run"]): record for record in map(json.loads, lines)}


def scores_of(task, outputs, golds):
    """In whole percent, for each test pair."""
    pairs = zip(outputs, golds, strict=True)
    if task in SCORED_BY_CHRF:
        return [round(sentence_chrf(output, [gold]).score) for output, gold in pairs]
    return [100 * same_text(gold, output) for output, gold in pairs]


def execute(run, data):
    train, test = (read_pairs(data / "tasks" / run["task"] / f"{n}.tsv") for n in ("train", "test"))
    train = random.Random(run["settings"]["seed"]).sample(train, run["pairs"])
    assert adds_much(train) == (run["task"] in ADDING_MUCH)
    model = step_trainer.finetune(run["model"], train, FinetuneSettings(**run["settings"]))
    sources, golds = zip(*test, strict=True)
    outputs = model.predict(sources, max_tokens=model.card.longest_target + 40)
    return {"run": run, "scores": scores_of(run["task"], outputs, golds)}


def execute_next(folder, data):
    """Do one missing run that no other process has taken. Says whether there was one."""
    runs = [run for idea in read_ideas(folder) for run in runs_of(idea)]
    for run in sorted(runs, key=lambda run: run["settings"]["seed"]):
        lock = FileLock(Path(tempfile.gettempdir(), f"recipe-{key_of(run)}.lock"), timeout=0)
        with suppress(Timeout), lock:
            if key_of(run) not in read_records(folder):
                line = json.dumps(execute(run, data), separators=(",", ":"))
                with open(folder / "records.jsonl", "a") as records:
                    records.write(line + "\n")
                return True
    return False


def scores_by_task(idea, records):
    """For each task, the test pairs' scores in each finished draw."""
    found = {}
    for run in runs_of(idea):
        if record := records.get(key_of(run)):
            draws = found.setdefault(run["task"], {})
            draws[run["settings"]["seed"]] = np.array(record["scores"], float)
    return found


def difference(ours, theirs):
    """Over the tasks that both have, and the draws that both have on all of those."""
    tasks = [task for task in ours if task in theirs]
    draws = sorted(
        set.intersection(*(ours[t].keys() & theirs[t].keys() for t in tasks), {*range(99)})
    )
    if not (tasks and draws):
        return ""
    gains = [np.concatenate([ours[t][n] - theirs[t][n] for t in tasks]) for n in draws]
    low, high, _ = bootstrap([RunScores(np.arange(len(gain)), gain) for gain in gains], (-100, 100))
    return f"{np.mean(gains):+.1f} [{low:.1f}, {high:.1f}]"


def table(folder):
    ideas, records = read_ideas(folder), read_records(folder)
    scores = {idea["name"]: scores_by_task(idea, records) for idea in ideas}
    rows = [["", "Draws", *(f"`{task}`" for task in TASKS), "Against", "Difference"]]
    rows.append(["---"] * len(rows[0]))
    for idea in ideas:
        if own := scores[idea["name"]]:
            means = (
                f"{fmean(map(np.mean, own[t].values())):.1f}" if t in own else "" for t in TASKS
            )
            against = idea.get("against", "")
            gain = difference(own, scores[against]) if against else ""
            rows.append([idea["name"], str(min(map(len, own.values()))), *means, against, gain])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder that has tasks/")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent, help="of both files")
    parser.add_argument("--table", action="store_true", help="print the table, and run nothing")
    flags = parser.parse_args()
    while not flags.table and execute_next(flags.folder, flags.data):
        pass
    print(table(flags.folder), end="")


if __name__ == "__main__":
    main()
