"""A held-out result as a table and a figure."""

from datetime import timedelta
from pathlib import Path

from step_datagen.storage.folder import write_file
from step_datagen.storage.stored_json import write_json
from step_eval.held_out.result import RESULT_FILE, Condition, HeldOutResult
from step_eval.metrics.statistics import T_INTERVALS
from step_eval.report.plots import COLOURS, figure, svg_of
from step_eval.report.section import Block, Cell, Plot, Section, Table, in_unit

_CONDITIONS: dict[Condition, str] = {
    "own": "The model",
    "other": "With another instance's rules",
    "copy": "Copying the source",
}
_MEASURES = {
    "exact_match": "Exact match",
    "changed_exact_match": "Exact match, changed",
    "token_accuracy": "Token accuracy",
    "loss": "Loss (nats a token)",
}


def held_out_section(result: HeldOutResult) -> Section:
    blocks: list[Block] = [table_of(result), *filter(None, [_curve(result)])]
    return Section(f"Pre-training: {result.model}", blocks)


def save(result: HeldOutResult, folder: Path) -> None:
    if plot := _curve(result):
        write_file(folder / "held-out-curve.svg", plot.svg.encode())
    write_json(folder / RESULT_FILE, result)


def table_of(result: HeldOutResult) -> Table:
    rows: list[list[Cell]] = [
        [name, *(cell for m in _MEASURES for cell in in_unit(m, [scores.get(m)]))]
        for condition, name in _CONDITIONS.items()
        if (scores := result.scores.get(condition))
    ]
    notes = [
        f"{result.instances:,} test instances of {result.sentences:,} sentences, with 95% "
        f"intervals over the sentences. Changed: the {result.changed:,} instances whose target "
        f"differs from their source. {T_INTERVALS}"
    ]
    if "other" in result.scores:
        notes.append("A model that reads its rules does worse with another instance's.")
    if result.curve:
        last = result.curve[-1]
        notes.append(
            f"Pre-training took {last.step:,} steps on {last.trained_instances:,} instances, in "
            f"{timedelta(seconds=round(last.seconds))}."
        )
    return Table(
        f"Held-out instances: {result.model}", ["Output", *_MEASURES.values()], rows, notes
    )


def _curve(result: HeldOutResult) -> Plot | None:
    if len(result.curve) < 2:
        return None
    seen = [point.trained_instances for point in result.curve]
    with figure() as drawn:
        panels = {"exact_match": "Exact match (%)", "loss": "Loss (nats a token)"}
        for axes, (measure, label) in zip(drawn.subplots(1, 2), panels.items(), strict=True):
            values = [getattr(point, measure) for point in result.curve]
            axes.plot(seen, values, marker="o", markersize=3, label=_CONDITIONS["own"])
            for colour, (condition, name) in zip(COLOURS, _CONDITIONS.items(), strict=False):
                if condition != "own" and (score := result.scores.get(condition, {}).get(measure)):
                    axes.axhline(score.mean, color=colour, linestyle="--", linewidth=1, label=name)
            top = max(1, 1.05 * axes.get_ylim()[1])
            axes.set(xlabel="Instances trained on", ylabel=label, ylim=(0, top))
            axes.xaxis.set_major_formatter("{x:,.0f}")
            axes.locator_params("x", nbins=4, integer=True)
            axes.grid(axis="y")
        legend = drawn.axes[0].get_legend_handles_labels()
        drawn.legend(*legend, loc="outside upper center", ncols=3)
        caption = "Dev scores during pre-training. The dashed lines are the table's test scores."
        return Plot(svg_of(drawn), caption)
