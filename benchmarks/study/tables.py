"""Write the manual's tables of scores from the records.

    python -m benchmarks.study.tables

A table starts at `<!-- table: KIND ARGUMENT... -->` in a page, and ends at `<!-- end of table -->`.
"""

import re
from functools import cache
from pathlib import Path

from benchmarks.labelling.tables import labelling_table, marks_table, strategies_table
from benchmarks.recipe.tables import dev_table
from step_eval import find_runs
from step_eval.heads.presentation.figures import CONDITIONS, changes_in
from step_eval.heads.results import SUFFIX, read_result
from step_eval.held_out.result import read_held_out
from step_eval.metrics.statistics import ranged, summarize
from step_eval.report.paper import MODEL_OF_KIND, published
from step_eval.report.results import results_by_task
from step_eval.report.table_formats import cell_parts

ROOT = Path(__file__).parents[2]
RECORDS = ROOT / "docs" / "results"
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
TABLE = re.compile(r"(<!-- table: (.*?) -->\n).*?(<!-- end of table -->)", re.DOTALL)

ROWS = {
    "Passivization": ("passivization", "accuracy"),
    "Chunking": ("chunking", "accuracy"),
    "Chunking, F": ("chunking", "f1"),
    "Adjective emphasis": ("adjective-emphasis", "accuracy"),
    "Verb emphasis": ("verb-emphasis", "accuracy"),
    "ATIS, iid": ("atis-iid", "accuracy"),
    "ATIS, length": ("atis-length", "accuracy"),
    "SLOG": ("slog", "accuracy"),
    "SLOG, lenient": ("slog", "lenient_accuracy"),
}
TITLES = {
    "plain": "Plain t5-small",
    "plain-base": "Plain t5-base",
    "step": "STEP",
    "simple-step": "Simple STEP",
    "dep-parse": "Dep Parse",
    "smol": "Plain SmolLM2",
}


@cache
def results():
    by_task = results_by_task(find_runs(RECORDS))
    return {(task, result.label): result for task in by_task for result in by_task[task]}


def text(cell, interval=True):
    return " ".join(filter(None, cell_parts(cell, interval)))


def mean_and_interval(cell):
    mean, _, interval = cell_parts(cell)
    return f"{mean} {interval}"


def title(model):
    return TITLES.get(model, f"`{model}`")


def score_text(result, score):
    """With its deviation over the draws or, if there is only one, with its interval."""
    return text(result.summary(score), interval=result.draws == 1)


def papers(task, score, kind):
    summary = published(task, score.removeprefix("lenient_")).get(MODEL_OF_KIND[kind])
    return f"{summary.mean:.1f}" if summary else ""


def shared_rows(models):
    """The rows of the tasks that all these models have run by one recipe."""
    for name, (task, score) in ROWS.items():
        found = [results().get((task, model)) for model in models]
        if all(found) and len({result.first.protocol.recipe for result in found}) == 1:
            yield name, task, score


def leads(*models):
    """The models' scores, and the last one's lead over each of the others."""
    *baselines, last = models
    headers = [f"Lead over {title(model).replace('Plain', 'plain')}" for model in baselines]
    yield ["Task", "Draws", *map(title, models), *headers]
    for name, task, score in shared_rows(models):
        ours = results()[task, last]
        yield [
            name,
            str(ours.draws),
            *(score_text(results()[task, model], score) for model in models),
            *(lead_text(ours, results()[task, model], score) for model in baselines),
        ]


def comparison(*models):
    """The table of leads, with the paper's scores beside it."""
    header, *rows = leads(*models)
    yield [*header, "The paper's T5", "The paper's STEP"]
    for row, (_, task, score) in zip(rows, shared_rows(models), strict=True):
        yield [*row, *(papers(task, score, kind) for kind in ("plain", "step"))]


def lead_text(ours, theirs, score):
    return mean_and_interval(ours.against(theirs, score)[0])


def headline(*models):
    """The means on the two tasks for which the paper reports most."""
    tasks = "passivization", "chunking"
    yield ["From 100 examples", *(task.capitalize() for task in tasks)]
    for model in models:
        means = (results()[task, model].summary("accuracy").mean for task in tasks)
        yield [title(model), *(f"{mean:.1f}" for mean in means)]
    for kind, name in ("plain", "The paper's plain t5-base"), ("step", "The paper's STEP"):
        yield [name, *(papers(task, "accuracy", kind) for task in tasks)]


def exact_match(scores):
    return text(ranged(scores["exact_match"], "accuracy", False)) if scores else ""


def held_out(*models):
    yield ["Model", "Exact match", "With another instance's rules", "Copying the source"]
    for model in models:
        scores = read_held_out(RECORDS / "held-out" / model / "held-out.json").scores
        conditions = (scores.get(condition) for condition in ("own", "other", "copy"))
        yield [title(model), *(exact_match(found) for found in conditions)]


def masking():
    """The mean change in exact match, with its interval over the relations, tasks or draws."""
    mask, synthetic, tasks = (
        read_result(RECORDS / "heads" / f"{name}{SUFFIX}")
        for name in ("mask", "synthetic", "tasks")
    )
    rows = {
        ("One rule, without fine-tuning", "relations"): list(mask.by_relation().values()),
        ("Synthetic tasks", "tasks"): list(synthetic.by_task().values()),
        **{(task, "draws"): runs for task, runs in tasks.runs_by_task().items()},
    }
    yield ["", "Over", "Unmasked", CONDITIONS["masked"], CONDITIONS["random"]]
    for (name, unit), compared in rows.items():
        unmasked = summarize(each.unmasked["accuracy"] for each in compared)
        changes = (mean_change(compared, condition) for condition in ("masked", "random"))
        yield [name, f"{len(compared)} {unit}", f"{unmasked.mean:.1f}", *changes]


def mean_change(compared, condition):
    change = summarize(changes_in(compared, condition, "accuracy"))
    return mean_and_interval(ranged(change, "accuracy", is_change=True))


KINDS = {
    "comparison": comparison,
    "leads": leads,
    "headline": headline,
    "held-out": held_out,
    "masking": masking,
    "dev": dev_table,
    "labelling": labelling_table,
    "labelling-strategies": strategies_table,
    "marks": marks_table,
}


def with_tables(page):
    """The page's text, with each table as the records have it."""

    def table(match):
        kind, *arguments = match[2].split()
        header, *rows = KINDS[kind](*arguments)
        if not rows:
            raise ValueError(f"the records have no row for the table {match[2]}")
        lines = (f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])
        return f"{match[1]}\n{''.join(lines)}\n{match[3]}"

    return TABLE.sub(table, page.read_text(encoding="utf-8"))


if __name__ == "__main__":
    for path in PAGES:
        path.write_text(with_tables(path), encoding="utf-8")
