"""Each result in words and tables, for the terminal and for the report."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from step_eval.heads.presentation.figures import (
    CONDITIONS,
    INTERVALS,
    MEASURES,
    changes_in,
    figures_of,
)
from step_eval.heads.results import (
    AnyResult,
    Comparison,
    Condition,
    Coverage,
    Evidence,
    FindResult,
    MaskResult,
    PrefixResult,
    ShowResult,
    SyntheticResult,
    TasksResult,
)
from step_eval.heads.settings import FindSettings
from step_eval.metrics.statistics import Summary, summarize
from step_eval.report.section import Block, Cell, Nats, Section, Table, in_unit

_PAPER = FindSettings()
_NEAR_MISSES = 5
_TOO_FEW = "A control is left out where there are too few other look-up heads to draw it from."


def head_sections(results: Iterable[AnyResult]) -> Iterator[Section]:
    """A section for each result, with its figures."""
    for result in sorted(results, key=lambda result: list(_DESCRIPTIONS).index(type(result))):
        section = section_of(result)
        yield Section(section.title, [*section.blocks, *figures_of(result).values()])


def section_of(result: AnyResult) -> Section:
    """A result's text and tables, without its figures."""
    title, describe = _DESCRIPTIONS[type(result)]
    return Section(f"{title}: {result.model}", describe(result))


def _find(found: FindResult) -> list[Block]:
    asked = found.settings
    definition = (
        f"A case is a token from which a head puts at least {100 * asked['focus']:g}% of its "
        "attention on one position. It is a hit if that position is the rule for the token's "
        f"relation. A look-up head has over {100 * asked['share']:g}% hits in {asked['min_cases']} "
        "cases or more."
    )
    if (asked["focus"], asked["share"]) != (_PAPER.focus, _PAPER.share):
        definition += " These are not the paper's thresholds."
    if found.causal:
        definition += (
            " This model has no encoder, so the paper's question is asked of all its layers. A "
            "token sees only the words before it, and may not know its relation yet."
        )
    total = f"{found.layers * found.heads_per_layer}{'' if found.causal else ' encoder'}"
    if found.heads:
        return [
            f"{len(found.all_heads())} of the {total} heads are look-up heads, for "
            f"{len(found.heads)} of the {len(found.tokens)} relations.",
            _coverage(found.coverage),
            _evidence_table(f"Look-up heads of {found.model}", _pairs(found.heads), definition),
        ]
    blocks: list[Block] = [
        f"This model has no look-up heads: none of its {total} heads meets the definition "
        "for any relation.",
        _coverage(found.coverage),
    ]
    if max(found.tokens.values()) < asked["min_cases"]:
        blocks.append(
            f"No relation has {asked['min_cases']} tokens with a rule here, so no head could have "
            "qualified. Use more sentences, or lower --min-cases."
        )
    misses = sorted(
        _pairs(found.near_misses),
        key=lambda pair: -pair[1].hits / max(pair[1].cases, asked["min_cases"]),
    )
    title = f"The nearest misses of {found.model}"
    table = _evidence_table(title, misses[:_NEAR_MISSES], definition)
    return [*blocks, table if misses else definition]


def _mask(result: MaskResult) -> list[Block]:
    overall = result.overall
    rows: list[list[Cell]] = [
        ["None", 0, overall.unmasked["accuracy"], Nats(Summary(overall.unmasked["loss"]))]
    ]
    if overall.heads:
        name = "All" if result.masked == "all" else "Look-up heads"
        rows.append([name, len(overall.heads), result.accuracy, Nats(Summary(result.loss))])
    blocks: list[Block] = [
        _coverage(result.coverage),
        Table(
            f"Random transformations: {result.model}",
            ["Masked", "Heads", "Exact match", "Loss (nats a token)"],
            rows,
        ),
    ]
    if result.masked == "look-up" and not overall.heads:
        blocks.insert(0, "This model has no look-up heads, so nothing was masked.")
    if compared := result.by_relation():
        exposed: list[Cell] = [result.relations[name].coverage.not_held_out for name in compared]
        title = f"Masking each relation's look-up heads in {result.model}"
        draws, more = result.settings["control_draws"], {"Not held out": exposed}
        blocks.append(_change_table(title, "Relation", compared, draws, more))
        blocks.append(_mean_changes(f"Over all relations of {result.model}", "Relations", compared))
    if absent := [name for name in result.relations if name not in compared]:
        blocks.append(f"Not tested, since no usable sentence has them: {', '.join(absent)}.")
    return blocks


def _synthetic(result: SyntheticResult) -> list[Block]:
    readings = [task.reading for task in result.tasks]
    scores = summarize(reading.f1 or 0.0 for reading in readings)
    blocks: list[Block] = [
        f"The rules read from the tuned prefixes agree with the true ones at a mean F of "
        f"{scores.mean:.1f} (the paper's t5-base: about 77).",
        _coverage(result.coverage, "test sentences"),
        Table(
            f"Synthetic tasks of {result.model}",
            ["Task", "Rules", "Read from the prefix", "F", "Exact match"],
            [
                [
                    str(number),
                    _rules(task.reading.rules),
                    ", ".join(map(str, task.reading.nearest)),
                    task.reading.f1,
                    task.comparison.unmasked["accuracy"],
                ]
                for number, task in enumerate(result.tasks, 1)
            ],
            [
                f"Sentences: at most {result.settings['limit']:,} (the paper has 5,000). "
                f"Epochs of fine-tuning: {result.settings['epochs']}."
            ],
        ),
    ]
    compared = result.by_task()
    if not compared:
        subject = (
            "The relations of these tasks have" if result.settings["heads"] else "This model has"
        )
        return [*blocks, f"{subject} no look-up heads, so nothing was masked."]
    title = f"Masking each synthetic task's look-up heads in {result.model}"
    return [
        *blocks,
        f"The relations of {len(compared)} of the {len(readings)} tasks have look-up heads. In the "
        "paper, masking them costs 30 points, and masking other look-up heads under 1.",
        _mean_changes(f"Over all tasks of {result.model}", "Tasks", compared),
        _change_table(title, "Task", compared, result.settings["control_draws"], {}),
    ]


def _prefix(result: PrefixResult) -> list[Block]:
    reading = result.reading
    rows: list[list[Cell]] = [
        [number, str(first), 100 * first.cosine, str(second), 100 * second.cosine]
        for number, (first, second) in enumerate(
            zip(reading.nearest, reading.second, strict=True), 1
        )
    ]
    columns = ["Vector", "Nearest rule", "Cosine (%)", "Second nearest", "Cosine (%)"]
    table = Table(f"The prefix of {result.model}", columns, rows)
    if reading.f1 is None:
        return [table]
    return [
        f"Against {_rules(reading.rules)}: precision {reading.precision:.1f}, "
        f"recall {reading.recall:.1f}, F {reading.f1:.1f}.",
        table,
    ]


def _tasks(result: TasksResult) -> list[Block]:
    conditions: list[Condition] = ["masked", "random"]
    rows: list[list[Cell]] = []
    for task, runs in result.runs_by_task().items():
        for measure in (measure for measure in MEASURES if measure in runs[0].unmasked):
            unmasked = summarize(run.unmasked[measure] for run in runs)
            changes = (changes_in(runs, condition, measure) for condition in conditions)
            summaries = (summarize(values) if values else None for values in changes)
            rows.append(
                [
                    task,
                    len(runs),
                    MEASURES[measure],
                    *in_unit(measure, [unmasked]),
                    *in_unit(measure, summaries, True),
                ]
            )
    heads = len(result.settings["heads"])
    accuracy = "the task's own" if result.settings["decode"] else "teacher-forced"
    return [
        f"All {heads} look-up heads are masked, against as many random heads."
        if heads
        else "This model has no look-up heads, so nothing was masked.",
        Table(
            f"Masking the fine-tuned models of {result.model}",
            ["Task", "Runs", "Measure", "Unmasked", *(CONDITIONS[c] for c in conditions)],
            rows,
            [
                "The last two columns are the change when those heads are masked. Mean ± standard "
                "deviation [95% interval] over the runs. Loss is in nats a token. "
                f"Exact match is {accuracy}."
            ],
        ),
    ]


def _show(result: ShowResult) -> list[Block]:
    facts = {
        "Sentence": result.sentence,
        "Rules": _rules(result.rules) or None,
        "The rules give": result.expected,
        "The model gives": result.output,
        "With the look-up heads masked": result.masked_output,
    }
    return [f"{name}: {text}" for name, text in facts.items() if text is not None]


_DESCRIPTIONS: dict[type, tuple[str, Callable[[Any], list[Block]]]] = {
    FindResult: ("Look-up heads", _find),
    MaskResult: ("Masking", _mask),
    SyntheticResult: ("Synthetic tasks", _synthetic),
    TasksResult: ("Masking on real tasks", _tasks),
    PrefixResult: ("Tuned prefix", _prefix),
    ShowResult: ("One sentence", _show),
}


def _coverage(coverage: Coverage, noun: str = "instances") -> str:
    if not coverage.not_held_out:
        return f"All {coverage.instances:,} {noun} were held out from pre-training."
    return (
        f"{coverage.not_held_out:,} of the {coverage.instances:,} {noun} were not held out: they "
        "could have been in pre-training, if its corpus had their sentences."
    )


def _rules(rules: Mapping[str, str]) -> str:
    return ", ".join(f"{relation}={operation}" for relation, operation in rules.items())


def _pairs(heads: Mapping[str, Sequence[Evidence]]) -> list[tuple[str, Evidence]]:
    return [(relation, head) for relation, evidence in heads.items() for head in evidence]


def _evidence_table(title: str, pairs: Iterable[tuple[str, Evidence]], note: str) -> Table:
    rows: list[list[Cell]] = [
        [relation, seen.layer, seen.head, seen.cases, 100 * seen.hits / seen.cases]
        for relation, seen in pairs
    ]
    return Table(title, ["Relation", "Layer", "Head", "Cases", "Hits (%)"], rows, [note])


def _mean_changes(title: str, kind: str, compared: Mapping[str, Comparison]) -> Table:
    rows: list[list[Cell]] = [
        [name, len(changes), *in_unit("accuracy", [summarize(changes)], True)]
        for condition, name in CONDITIONS.items()
        if (changes := changes_in(compared.values(), condition, "accuracy"))
    ]
    note = f"Mean ± standard deviation [95% interval] over the {kind.lower()}."
    return Table(title, ["Masked", kind, "Change in exact match"], rows, [note])


def _change_table(
    title: str,
    kind: str,
    compared: Mapping[str, Comparison],
    draws: int,
    more: Mapping[str, Sequence[Cell]],
) -> Table:
    rows: list[list[Cell]] = [
        [
            *(name, len(each.heads), each.instances),
            *(column[row] for column in more.values()),
            each.unmasked["accuracy"],
            *in_unit("accuracy", (each.change(c, "accuracy") for c in CONDITIONS), True),
        ]
        for row, (name, each) in enumerate(compared.items())
    ]
    changes = CONDITIONS.values()
    notes = [
        "The last three columns are the change in exact match when those heads are masked, with "
        f"{INTERVALS} Draws: {draws}."
    ]
    if any("other" not in each.changes and "random" in each.changes for each in compared.values()):
        notes.append(_TOO_FEW)
    return Table(title, [kind, "Heads", "Instances", *more, "Exact match", *changes], rows, notes)
