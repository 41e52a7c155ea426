"""The study's figures in the docs are those of its records, and the records are of its scales."""

import re
from itertools import combinations, product, takewhile

import pytest
from msgspec.structs import asdict, replace

from step_eval import find_runs, write_report
from step_eval.heads.results import read_heads, read_result
from step_eval.held_out.result import read_held_out
from step_eval.report.benchmarks import benchmark_sections
from step_eval.report.results import results_by_task
from step_eval.report.section import tables_in
from step_eval.report.table_formats import to_markdown
from step_eval.reproduction.scale import read_scale
from step_eval.tasks.catalog import TASKS
from step_trainer import FinetuneSettings, load, plan_finetuning
from tests.conftest import ROOT

RECORDS = ROOT / "docs" / "results"
RUNS = list(find_runs(RECORDS))
HEADS = read_heads(RECORDS / "heads")
HELD_OUT = {own.name: read_held_out(own / "held-out.json") for own in RECORDS.glob("held-out/*")}
LAPTOP, BASE = SCALES = [read_scale(name, data="data") for name in ("laptop", "base")]
PLANNED_MODELS = BASE.models | LAPTOP.models
KINDS = {run.model.name: run.model.kind for _, run in RUNS}
ALL_PAIRS = {run.task: len(run.positions.train) for _, run in RUNS if not run.protocol.shots}
NUMBER = r"-?\d+\.\d+"
FIGURE = re.compile(rf"{NUMBER}(?: ± {NUMBER})? \[{NUMBER}, {NUMBER}\]|{NUMBER} ± {NUMBER}")

# The labels that tell figures apart, each with its spellings in the docs and in the report.
MODELS = {
    "plain": r"plain(?! smol|.(t5-)?base)|t5-small, same recipe",
    "step": r"(?<!simple.)(?<!smol-)step(?!-)",
    "smol": r"(plain )?smol(lm2)?\b(?!-step)",
    "simple-step": "simple.step(?!-)",
    "dep-parse": "dep.parse(?!-)",
    "step-small": "step-small(?!-2)",
    "plain-base": "plain.(t5-)?base",
    "step-base": "step-base(?!-)",
    "short": "(?<!-)short",
} | {name: name for name in ("smol-step", "step-small-2", "long")}
TASK_NAMES = ["chunking", "passivization", "adjective", "verb", "slog", "atis", "iid", "length"]
# A figure that has none of these is a model's own strict exact match.
QUALIFIERS = {
    "difference": "minus|difference",
    "wrong rules": "another instance's rules",
    "the paper's": r"paper's$|\(paper\)",
    "changed": "match, changed",
    "look-up heads": "look-up heads$",
} | {
    name: name
    for name in (
        *("bleu", "ter", "f", "token accuracy", "loss", "lenient", "copying the source"),
        "random heads",
        *("modifiers", "novel gaps", "wh-questions", "recursion"),
    )
}


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    page = tmp_path_factory.mktemp("study") / "report.html"
    text = write_report(RECORDS, page)[1].read_text(encoding="utf-8")
    for baseline in "simple-step", "dep-parse", "step":
        sections = benchmark_sections(results_by_task(RUNS), baseline, tables_only=True)
        text += to_markdown(tables_in(sections))
    return text


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_each_figure_with_an_uncertainty_is_in_the_report(page, tables):
    figures = FIGURE.findall((ROOT / page).read_text(encoding="utf-8"))
    assert len(figures) >= 3
    assert [figure for figure in figures if f" {figure} " not in tables] == []


def labels_in(texts, spellings):
    def has(text, spelling):
        name = text.replace("`", "").partition(", which ")[0]
        return re.search(rf"(?<!\w)({spelling})(?!\w)", name, re.IGNORECASE)

    return {label for label in spellings if any(has(text, spellings[label]) for text in texts)}


def labelled_figures(markdown):
    """Each figure of each table, with the labels of its row, its column and the table's title."""
    models = MODELS | {f"minus {name}": f"minus ({spelt})" for name, spelt in MODELS.items()}
    others = dict(zip(TASK_NAMES, TASK_NAMES, strict=True)) | QUALIFIERS
    for title, table in re.findall(r"(?:^### (.*)\n\n)?((?:^\|.*\n)+)", markdown, re.MULTILINE):
        rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
        header, _, *body = rows
        above = header
        for row in body:
            row = above = [row[0] or above[0], *row[1:]]
            names = [header[0], *takewhile(lambda cell: not FIGURE.search(cell), row[:3])]
            for column, cell in zip(header, row, strict=True):
                for figure in FIGURE.findall(cell):
                    texts = [column, *names]
                    named = labels_in(texts, models) or labels_in([title], models)
                    yield figure, named | labels_in([title, *texts], others)


def misplaced_figures(markdown, reported):
    """Those that no cell of the report has under the same labels. The docs may omit a name."""
    return [
        (figure, labels)
        for figure, labels in labelled_figures(markdown)
        if not any(
            whole.startswith(figure) and true & QUALIFIERS.keys() <= labels <= true
            for whole, true in reported
        )
    ]


@pytest.fixture(scope="module")
def reported(tables):
    return list(labelled_figures(tables))


@pytest.mark.parametrize("page", ["README.md", "docs/results.md"])
def test_each_figure_of_a_table_stands_in_its_own_row_and_column(page, reported):
    assert misplaced_figures((ROOT / page).read_text(encoding="utf-8"), reported) == []


def test_any_two_columns_of_figures_that_are_swapped_are_found(reported):
    page, swaps = (ROOT / "docs/results.md").read_text(encoding="utf-8"), 0
    for table in re.findall(r"(?:^\|.*\n)+", page, re.MULTILINE):
        header, rule, *rows = table.splitlines()
        for row, (one, other) in product(rows, combinations(range(header.count("|")), 2)):
            cells = row.split("|")
            if FIGURE.search(cells[one]) and FIGURE.search(cells[other]):
                swapped = list(cells)
                swapped[one], swapped[other] = cells[other], cells[one]
                assert misplaced_figures(f"{header}\n{rule}\n{'|'.join(swapped)}\n", reported)
                swaps += 1
    assert swaps > 10


def agrees(stored, settings, *free):
    asked = {name: value for name, value in asdict(settings).items() if name not in free}
    # A record that lacks a newer setting ran with its default.
    stored = asdict(type(settings)()) | stored
    return asked == {name: stored[name] for name in asked}


def with_todays_recipe(protocol, task, changes):
    adds_much = task in ("chunking", "atis-iid", "atis-length")
    settings = FinetuneSettings(
        recipe="fast", prefix_length=10, blend=changes.blend, learning_rate=changes.learning_rate
    )
    plan = plan_finetuning(settings, protocol.shots or ALL_PAIRS[task], adds_much=adds_much)
    return replace(protocol, **asdict(plan), scored_epochs=1)


def test_the_runs_are_those_of_the_scales():
    planned = {}
    for grid in (*LAPTOP.runs, *BASE.runs):
        for task, model, shots in product(grid.tasks, grid.models, grid.curve or [None]):
            protocol = grid.changes.applied_to(TASKS[task].protocol_for(KINDS[model]))
            if protocol.recipe == "fast":
                protocol = with_todays_recipe(protocol, task, grid.changes)
            folder = f"{task}-{shots}-shots" if shots else task
            # ATIS's records are the first of the three draws in benchmarks/study/protocol.toml.
            asked = 3 if task.startswith("atis") else protocol.draws
            for draw in range(protocol.draws):
                planned[f"benchmarks/{folder}/{model}/draw-{draw:02}"] = replace(
                    protocol, shots=shots or protocol.shots, draws=asked
                )
    found = {str(home.relative_to(RECORDS)): run.protocol for home, run in RUNS}
    assert found == planned


def test_the_other_records_are_those_of_the_scales():
    made = {
        name: scale.held_out
        for scale in SCALES
        for name, model in scale.models.items()
        if model.pretraining or model.max_mb
    }
    assert HELD_OUT.keys() == made.keys()
    assert all(agrees(own.settings, made[name], "device") for name, own in HELD_OUT.items())
    with_curves = [name for name, own in HELD_OUT.items() if own.curve]
    assert "long" in with_curves
    for name in with_curves:
        own, pretraining = HELD_OUT[name], PLANNED_MODELS[name].pretraining.settings
        assert own.curve[-1].step == pretraining.max_steps
        lengths = "max_steps", "epochs", "eval_every", "eval_instances"
        assert agrees(own.pretraining, pretraining, *lengths)
    assert agrees(HEADS.settings, LAPTOP.find, "device")
    masked = read_result(RECORDS / "heads" / "tasks.heads.json")
    assert agrees(masked.settings, LAPTOP.tasks, "device")
    assert masked.settings["checkpoint"] == HEADS.lineage


def test_a_name_stands_for_one_model_and_a_shipped_name_for_the_shipped_weights():
    weights = {(run.model.name, run.model.fingerprint) for _, run in RUNS}
    weights |= {(name, own.settings["model_weights"]) for name, own in HELD_OUT.items()}
    weights.add((LAPTOP.analysed, HEADS.settings["model_weights"]))
    weights |= {(name, load(name).fingerprint()) for name in ("step-small", "step-small-2")}
    weights.add(("step", load("step-small").fingerprint()))
    assert sorted(name for name, _ in weights) == sorted(PLANNED_MODELS)


def test_the_records_hold_no_text_of_the_benchmarks():
    for _, record in RUNS:
        assert [record.sources, record.golds, record.epochs[0].predictions] == [None] * 3
