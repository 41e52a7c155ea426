"""Held-out results as tables and figures."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from step_datagen.storage import write_file, write_json
from step_eval.held_out.result import RESULT_FILE, Condition, HeldOutResult
from step_eval.metrics.statistics import T_INTERVALS, interval_of
from step_eval.report.plots import COLOURS, figure, svg_of
from step_eval.report.section import Block, Cell, Plot, Section, Table, in_unit

_CONDITIONS: dict[Condition, str] = {
    "own": "The model",
    "other": "With another instance's rules",
    "copy": "Copying the source",
}
_CURVES = "each run's own dev scores", "checkpoints' scores on the table's instances"
_MEASURES = {
    "exact_match": "Exact match",
    "changed_exact_match": "Exact match, changed",
    "token_accuracy": "Token accuracy",
    "loss": "Loss (nats a token)",
}


def held_out_sections(results: Iterable[HeldOutResult]) -> Iterator[Section]:
    """STEP models share a section and a plot. Results on the same instances share a table."""
    for group in _grouped(results, lambda r: "other" in r.scores or r.settings.get("data")):
        tables = [table_of(*alike) for alike in _grouped(group, _test_set)]
        blocks: list[Block] = [*tables, *filter(None, [_curves(group)])]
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
        yield (
            f"{start} is best with {ours.mean:.1f}, {ours.mean - theirs.mean:.1f} ahead of "
            f"{second.model}. Their 95% intervals {'do not ' * apart}overlap, and cover no seeds."
        )


def save(result: HeldOutResult, folder: Path) -> None:
    if plot := _curves([result]):
        write_file(folder / "held-out-curve.svg", plot.svg.encode())
    write_json(folder / RESULT_FILE, result)


def table_of(*results: HeldOutResult) -> Table:
    """The scores of one or more models on the same instances."""
    first, rows = results[0], list[list[Cell]]()
    for condition, name in _CONDITIONS.items():
        for result in results[: 1 if condition == "copy" else None]:
            if len(results) > 1 and condition != "copy":
                name = result.model + (" with another instance's rules" * (condition == "other"))
            if scores := result.scores.get(condition):
                rows.append([name, *(c for m in _MEASURES for c in in_unit(m, [scores.get(m)]))])
    notes = [
        f"{first.instances:,} test instances of {first.sentences:,} sentences, with 95% "
        f"intervals over the sentences. Changed: the {first.changed:,} instances whose target "
        "differs from their source.",
        T_INTERVALS,
    ]
    if "other" in first.scores:
        notes.append("A model that reads its rules does worse with another instance's.")
    notes += [
        f"Pre-training {result.model} took {last.step:,} steps on {last.trained_instances:,} "
        f"instances, in {timedelta(seconds=round(last.seconds))}."
        for result in results
        for last in result.curve[-1:]
    ]
    return Table(
        f"Held-out instances: {_names(results)}", ["Output", *_MEASURES.values()], rows, notes
    )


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
        kinds = {_CURVES[bool(result.settings.get("checkpoints"))]: None for result in results}
        caption = f"{' and '.join(kinds).capitalize()} during pre-training."
        return Plot(
            svg_of(drawn),
            caption + " The dashed lines are the table's test scores." * bool(controls),
        )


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
