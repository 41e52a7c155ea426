"""Held-out results as tables and figures."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from step_datagen.storage import write_file, write_json
from step_eval.held_out.result import RESULT_FILE, Condition, HeldOutResult, RuleScores
from step_eval.metrics.statistics import T_INTERVALS, Summary, interval_of
from step_eval.report.costs import duration
from step_eval.report.plots import COLOURS, figure, svg_of
from step_eval.report.section import Block, Cell, Plot, Section, Table, in_unit
from step_eval.runs.records import StageCost

_CONDITIONS: dict[Condition, str] = {
    "own": "The model",
    "other": "With another instance's rules",
    "copy": "Copying the source",
}
_BY_RULE_NOTE = (
    "A row has the instances in which some rule names that operation or relation. Most rows score "
    "somewhat below the other instances, which have fewer rules. What was not learnt has the "
    "widest gap, but seldom scores 0: a rule for a relation that the sentence lacks is idle."
)
_MEASURES = {
    "exact_match": "Exact match",
    "changed_exact_match": "Exact match, changed",
    "token_accuracy": "Token accuracy",
    "loss": "Loss (nats a token)",
}


def held_out_sections(results: Iterable[HeldOutResult]) -> Iterator[Section]:
    """STEP models share a section and a plot. Results on the same instances share a table."""
    for group in _grouped(results, lambda r: "other" in r.scores or r.settings.get("data")):
        blocks: list[Block] = []
        for alike in _grouped(group, _test_set):
            blocks += tables_of(*alike)
        if plot := _curves(group):
            blocks.append(plot)
        yield Section(f"Pre-training: {_names(group)}", blocks)


def held_out_verdicts(results: Iterable[HeldOutResult]) -> Iterator[str]:
    """Who is best, for each test set that several models were scored on."""
    for alike in (group for group in _grouped(results, _test_set) if len(group) > 1):
        best, second, *_ = sorted(alike, key=lambda r: -r.scores["own"]["exact_match"].mean)
        ours, theirs = (r.scores["own"]["exact_match"] for r in (best, second))
        start = f"Exact match on {best.instances:,} held-out instances: {best.model}"
        if ours.mean == theirs.mean:
            yield f"{start} and {second.model} tie at {ours.mean:.1f}."
            continue
        apart = ours.margin is not None and interval_of(ours)[0] > interval_of(theirs)[1]
        overlap = "do not overlap" if apart else "overlap"
        yield (
            f"{start} is best with {ours.mean:.1f}, {ours.mean - theirs.mean:.1f} ahead of "
            f"{second.model}. Their 95% intervals {overlap}, and cover no seeds."
        )


def save(result: HeldOutResult, folder: Path) -> None:
    if plot := _curves([result]):
        write_file(folder / "held-out-curve.svg", plot.svg.encode())
    write_json(folder / RESULT_FILE, result)


def tables_of(*results: HeldOutResult) -> list[Table]:
    """The scores of one or more models on the same instances: of all, and by their rules."""
    tables = [
        _overall_table(results),
        _table_by_rule("Operation", {result.model: result.by_operation for result in results}),
        _table_by_rule("Relation", {result.model: result.by_relation for result in results}),
    ]
    return [table for table in tables if table.rows]


def _overall_table(results: Sequence[HeldOutResult]) -> Table:
    first = results[0]
    rows: list[list[Cell]] = []
    for condition, name in _CONDITIONS.items():
        for result in [first] if condition == "copy" else results:
            if len(results) > 1 and condition == "own":
                name = result.model
            elif len(results) > 1 and condition == "other":
                name = f"{result.model} with another instance's rules"
            if scores := result.scores.get(condition):
                rows.append([name, *_cells(scores, _MEASURES)])
    notes = [
        f"{first.instances:,} test instances of {first.sentences:,} sentences, with 95% "
        f"intervals over the sentences. Changed: the {first.changed:,} instances whose target "
        "differs from their source.",
        T_INTERVALS,
    ]
    if "other" in first.scores:
        notes.append("A model that reads its rules does worse with another instance's.")
    notes += filter(None, map(_cost_note, results))
    title = f"Held-out instances: {_names(results)}"
    return Table(title, ["Output", *_MEASURES.values()], rows, notes)


def _cost_note(result: HeldOutResult) -> str | None:
    if len(result.stages) > 1:
        stages = "; ".join(map(_describe_stage, result.stages))
        note = f"{result.model} was pre-trained in stages: {stages}."
        return f"{note} Its curve is of the last." if result.curve else note
    if not result.curve:
        return None
    last = result.curve[-1]
    # An early result does not say whether its model went on from another.
    subject = "Pre-training" if result.stages else "The last stage of"
    return (
        f"{subject} {result.model} took {last.step:,} steps on {last.trained_instances:,} "
        f"instances, in {duration(last.seconds)}."
    )


def _describe_stage(stage: StageCost) -> str:
    name = stage.name or "an unnamed one"
    if stage.instances is None or stage.seconds is None:
        return name
    return f"{name}, {stage.instances:,} instances in {duration(stage.seconds)}"


def _table_by_rule(kind: str, by_model: Mapping[str, Mapping[str, RuleScores]]) -> Table:
    """A row for each operation or relation, and each model. The first model's worst come first."""
    first = next(iter(by_model.values()))
    measures = ("exact_match", "changed_exact_match", "token_accuracy")
    rows: list[list[Cell]] = []
    for name in sorted(first, key=lambda name: first[name].scores["exact_match"].mean):
        for model, by_name in by_model.items():
            if own := by_name.get(name):
                labels = [name, model] if len(by_model) > 1 else [name]
                others = _cells(own.others, ["exact_match"])
                rows.append([*labels, own.instances, *_cells(own.scores, measures), *others])
    columns = [kind, "Model"] if len(by_model) > 1 else [kind]
    columns += ["Instances", *map(_MEASURES.__getitem__, measures), "Exact match, the others"]
    title = f"Held-out instances by {kind.lower()}: {', '.join(by_model)}"
    return Table(title, columns, rows, [_BY_RULE_NOTE])


def _cells(scores: Mapping[str, Summary], measures: Iterable[str]) -> list[Cell]:
    return [cell for measure in measures for cell in in_unit(measure, [scores.get(measure)])]


def _curves(results: Sequence[HeldOutResult]) -> Plot | None:
    controls = results[0].scores if len(results) == 1 else {}
    results = [result for result in results if len(result.curve) > 1]
    if not results:
        return None
    with figure() as drawn:
        panels = {"exact_match": "Exact match (%)", "loss": "Loss (nats a token)"}
        for axes, (measure, label) in zip(drawn.subplots(1, 2), panels.items(), strict=True):
            for result in results:
                seen = [point.trained_instances for point in result.curve]
                axes.plot(
                    seen, [getattr(p, measure) for p in result.curve], marker="o", markersize=3
                )
            for colour, (condition, name) in zip(COLOURS, _CONDITIONS.items(), strict=False):
                if condition != "own" and (score := controls.get(condition, {}).get(measure)):
                    axes.axhline(score.mean, color=colour, linestyle="--", linewidth=1, label=name)
            top = max(1, 1.05 * axes.get_ylim()[1])
            axes.set(xlabel="Instances trained on", ylabel=label, ylim=(0, top))
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.locator_params("x", nbins=4, integer=True)
            axes.grid(axis="y")
        lines = list(drawn.axes[0].lines)
        names = [_CONDITIONS["own"]] if controls else [result.model for result in results]
        names += [str(line.get_label()) for line in lines[len(names) :]]
        drawn.legend(lines, names, loc="outside upper center", ncols=3)
        sources = " and ".join(dict.fromkeys(map(_source_of_curve, results)))
        caption = f"{sources.capitalize()} during pre-training."
        if controls:
            caption += " The dashed lines are the table's test scores."
        return Plot(svg_of(drawn), caption)


def _source_of_curve(result: HeldOutResult) -> str:
    if result.settings.get("checkpoints"):
        return "checkpoints' scores on the table's instances"
    return "each run's own dev scores"


def _grouped(
    results: Iterable[HeldOutResult], key: Callable[[HeldOutResult], object]
) -> list[list[HeldOutResult]]:
    groups: dict[object, list[HeldOutResult]] = {}
    for result in results:
        groups.setdefault(key(result), []).append(result)
    return list(groups.values())


def _test_set(result: HeldOutResult) -> object:
    return result.settings.get("data"), result.instances


def _names(results: Iterable[HeldOutResult]) -> str:
    return ", ".join(result.model for result in results)
