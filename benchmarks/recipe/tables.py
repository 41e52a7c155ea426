"""The sweep's records as rows of a table."""

from collections import defaultdict
from statistics import fmean

import numpy as np

from benchmarks.recipe import dev_tasks
from benchmarks.recipe.sweep import read_ideas, read_records
from step_eval.metrics.bootstrap import RunScores, bootstrap


def scores_by_idea(records):
    """The test pairs' scores, by idea, task and draw."""
    scores = defaultdict(lambda: defaultdict(dict))
    for record in records:
        scores[record["idea"]][record["task"]][record["draw"]] = np.array(record["scores"], float)
    return scores


def difference(ours, theirs):
    """Over the tasks that both have, and the draws that both have on all of those."""
    tasks = [task for task in ours if task in theirs]
    draws = set.intersection(*(ours[task].keys() & theirs[task].keys() for task in tasks))
    gains = [np.concatenate([ours[t][n] - theirs[t][n] for t in tasks]) for n in sorted(draws)]
    low, high, _ = bootstrap([RunScores(np.arange(len(gain)), gain) for gain in gains], (-100, 100))
    return f"{np.mean(gains):+.1f} [{low:.1f}, {high:.1f}]"


def rows_of(ideas, records):
    """A header, and a row for each idea that has run. Each has a `name`, and may be `against`."""
    scores = scores_by_idea(records)
    ideas = [idea for idea in ideas if idea["name"] in scores]
    tasks = [t for t in dev_tasks.NAMES if any(t in scores[idea["name"]] for idea in ideas)]
    yield ["", "Draws", *(f"`{task}`" for task in tasks), "Against", "Difference"]
    for idea in ideas:
        own = scores[idea["name"]]
        means = [f"{fmean(map(np.mean, own[t].values())):.1f}" if t in own else "" for t in tasks]
        against = idea.get("against", "")
        gain = difference(own, scores[against]) if against in scores else ""
        yield [idea["name"], str(min(map(len, own.values()))), *means, against, gain]


def dev_table(name):
    """The ideas of ideas.toml whose `table` this is."""
    return rows_of([idea for idea in read_ideas() if idea["table"] == name], read_records())
