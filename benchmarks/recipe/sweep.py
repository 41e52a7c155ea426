"""Try ideas for the fine-tuning recipe on the dev tasks.

    python -m benchmarks.recipe.sweep --data ../shared/data

It takes the runs of ideas.toml that records.jsonl lacks, one draw after the other, and reads both
files again after each. Several processes can share the work. A record names every setting that it
ran with, and stays when a default changes: delete it to have it run again.
"""

import argparse
import hashlib
import json
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout

import step_trainer
from benchmarks.recipe import dev_tasks
from step_trainer import FinetuneSettings

FOLDER = Path(__file__).parent
NOT_SETTINGS = "name", "table", "model", "pairs", "tasks", "draws", "against"


def read_ideas(folder=FOLDER):
    return tomllib.loads((folder / "ideas.toml").read_text())["idea"]


def read_records(folder=FOLDER):
    return [json.loads(line) for line in (folder / "records.jsonl").read_text().splitlines()]


def add_record(folder, record):
    with open(folder / "records.jsonl", "a") as records:
        records.write(json.dumps(record, separators=(",", ":")) + "\n")


def execute(idea, task, draw, data):
    train, test = dev_tasks.read_task(data, task)
    train = dev_tasks.in_drawn_order(train, draw)[: idea.get("pairs", 100)]
    given = {name: value for name, value in idea.items() if name not in NOT_SETTINGS}
    name = idea.get("model", "step-small-2")
    model = step_trainer.finetune(name, train, FinetuneSettings(seed=draw, **given))
    return {
        "idea": idea["name"],
        "task": task,
        "draw": draw,
        "model": name,
        "pairs": len(train),
        "settings": model.card.stages[-1].settings,
        "scores": dev_tasks.score(task, model, test),
    }


def execute_next(folder, data):
    """Do one missing run that no other process has taken. Says whether there was one."""
    runs = [
        (idea, task, draw)
        for idea in read_ideas(folder)
        for task in idea.get("tasks", dev_tasks.NAMES)
        for draw in range(idea.get("draws", 1))
    ]
    for idea, task, draw in sorted(runs, key=lambda run: run[2]):
        key = idea["name"], task, draw
        digest = hashlib.sha256(repr(key).encode()).hexdigest()
        with suppress(Timeout), FileLock(Path(tempfile.gettempdir(), f"{digest}.lock"), timeout=0):
            if key not in {(r["idea"], r["task"], r["draw"]) for r in read_records(folder)}:
                add_record(folder, execute(idea, task, draw, data))
                return True
    return False


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--data", type=Path, required=True, help="the folder that has tasks/")
    parser.add_argument("--folder", type=Path, default=FOLDER, help="of both files")
    flags = parser.parse_args()
    while execute_next(flags.folder, flags.data):
        pass


if __name__ == "__main__":
    main()
