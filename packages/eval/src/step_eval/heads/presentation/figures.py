"""The figures of each result, with their captions."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from step_eval.heads.results import (
    AnyResult,
    Comparison,
    Condition,
    FindResult,
    MaskResult,
    PrefixResult,
    Reading,
    ShowResult,
    SyntheticResult,
    TasksResult,
)
from step_eval.metrics.statistics import ranged
from step_eval.report.plots import COLOURS, dot_plot, figure, svg_of
from step_eval.report.section import Plot

CONDITIONS: dict[Condition, str] = {
    "masked": "Look-up heads",
    "random": "Random heads",
    "other": "Other look-up heads",  # last, so that no colour changes where it is missing
}
MEASURES = {"accuracy": "exact match", "bleu": "BLEU", "ter": "TER", "f1": "F", "loss": "loss"}
INTERVALS = "95% intervals over the instances and, for a control, also over its draws."


def changes_in(compared: Iterable[Comparison], condition: Condition, measure: str) -> list[float]:
    return [change.mean for c in compared if (change := c.change(condition, measure))]


def figures_of(result: AnyResult) -> dict[str, Plot]:
    """A result's figures by name. A result with nothing to draw has none."""
    match result:
        case FindResult() if result.heads:
            caption = "Look-up heads by relation and layer. The numbers are heads, counted from 0."
            return {"heads": Plot(_head_map(result), caption)}
        case MaskResult():
            return _change_plots(result.by_relation(), "each relation's")
        case SyntheticResult():
            return _change_plots(result.by_task(), "each task's")
        case PrefixResult():
            caption = "The rule nearest to each vector of the prefix."
            return {"rules": Plot(_prefix_bars(result.reading), caption)}
        case TasksResult():
            return _distribution_plots(result.runs_by_task())
        case ShowResult():
            caption = (
                f"Layer {result.head[0]}, head {result.head[1]}, which attends most to "
                f"{'the rules of the tokens' if result.rules else 'the prefix'}. "
                "The prefix is left of the line."
            )
            return {"attention": Plot(_attention_map(result), caption)}
    return {}


def _axis(measure: str) -> str:
    unit = "nats a token" if measure == "loss" else "points"
    return f"Change in {MEASURES[measure]} ({unit})"


def _change_plots(compared: Mapping[str, Comparison], whose: str) -> dict[str, Plot]:
    plots = {}
    for measure in ("accuracy", "loss") if compared else ():
        series = {
            name: [
                ranged(each.change(condition, measure), measure, True) for each in compared.values()
            ]
            for condition, name in CONDITIONS.items()
        }
        drawn = {name: values for name, values in series.items() if any(values)}
        all_zero = not any(c.mean or c.margin for changes in drawn.values() for c in changes if c)
        plots[measure] = Plot(
            dot_plot(list(compared), drawn, _axis(measure), (-1, 1) if all_zero else None),
            f"The change in {measure} when {whose} look-up heads lose their attention to the "
            f"prefix, and under the controls. {INTERVALS}",
        )
    return plots


def _distribution_plots(tasks: Mapping[str, Sequence[Comparison]]) -> dict[str, Plot]:
    plots = {}
    for measure, title in MEASURES.items():
        shown = {task: runs for task, runs in tasks.items() if changes_in(runs, "masked", measure)}
        series = {
            name: [changes_in(runs, condition, measure) for runs in shown.values()]
            for condition, name in CONDITIONS.items()
        }
        if drawn := {name: samples for name, samples in series.items() if any(samples)}:
            plots[measure] = Plot(
                _distributions(list(shown), drawn, _axis(measure)),
                f"The change in {title} when all look-up heads are masked, and when as many "
                "random heads are. Each dot is a fine-tuned model.",
            )
    return plots


def _head_map(found: FindResult) -> str:
    """A row for each relation and a column for each layer, with the heads' numbers in the cells."""
    cells = [
        [[seen.head for seen in evidence if seen.layer == layer] for layer in range(found.layers)]
        for evidence in found.heads.values()
    ]
    most = max(len(cell) for row in cells for cell in row)
    texts = [[textwrap.fill(", ".join(map(str, cell)), 9) for cell in row] for row in cells]
    lines = 1 + max(text.count("\n") for row in texts for text in row)
    size = max(4.5, 2.0 + 0.55 * found.layers), 1.1 + (0.14 + 0.11 * lines) * max(len(cells), 3)
    with figure(*size) as drawn:
        axes = drawn.subplots()
        counts = [[len(cell) for cell in row] for row in cells]
        mesh = axes.pcolormesh(
            counts, cmap="Blues", vmin=0, vmax=most, edgecolors="white", linewidth=1
        )
        for y, row in enumerate(texts):
            for x, text in enumerate(row):
                colour = "white" if counts[y][x] > 0.6 * most else "black"
                axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=colour, size=7.5)
        axes.set_xticks([x + 0.5 for x in range(found.layers)], map(str, range(found.layers)))
        axes.set_yticks([y + 0.5 for y in range(len(cells))], list(found.heads))
        axes.set(xlabel="Encoder layer", ylim=(len(cells), 0))
        drawn.colorbar(mesh, label="Look-up heads", ticks=MaxNLocator(5, integer=True))
        return svg_of(drawn)


def _distributions(
    labels: Sequence[str], series: Mapping[str, Sequence[Sequence[float]]], axis: str
) -> str:
    """For each label and series, a box with every value as a dot."""
    with figure(width=max(4.5, 1.5 + 1.9 * len(labels))) as drawn:
        axes, width = drawn.subplots(), 0.7 / len(series)
        axes.axhline(0, color="#777777", linewidth=0.8)
        for number, samples in enumerate(series.values()):
            look = {"color": COLOURS[number]}
            places = [place - 0.35 + width * (number + 0.5) for place in range(len(labels))]
            axes.boxplot(
                samples,
                positions=places,
                widths=0.7 * width,
                showfliers=False,
                boxprops=look,
                capprops=look,
                medianprops=look,
                whiskerprops=look,
            )
            for place, values in zip(places, samples, strict=True):
                axes.scatter([place] * len(values), values, 12, COLOURS[number], alpha=0.6)
        axes.set_xticks(range(len(labels)), [textwrap.fill(label, 24) for label in labels])
        axes.set(ylabel=axis, xlim=(-0.5, len(labels) - 0.5))
        axes.grid(axis="y")
        if not any(any(values) for samples in series.values() for values in samples):
            axes.set_ylim(-1, 1)
        handles = [Patch(color=COLOURS[n], label=name) for n, name in enumerate(series)]
        drawn.legend(handles=handles, loc="outside upper center", ncols=len(series))
        return svg_of(drawn)


def _prefix_bars(reading: Reading) -> str:
    """Each vector's cosine with its nearest rule, and with the next."""
    rows = range(len(reading.nearest))
    with figure(height=1.1 + 0.22 * len(rows)) as drawn:
        axes = drawn.subplots()
        axes.barh(rows, [rule.cosine for rule in reading.nearest], 0.6, label="Nearest rule")
        second = [rule.cosine for rule in reading.second]
        axes.scatter(second, rows, 90, "black", marker="|", label="Second nearest")
        axes.set_yticks(rows, [f"{n}: {rule}" for n, rule in enumerate(reading.nearest, 1)])
        axes.set(xlabel="Cosine", xlim=(min(0, *second), 1), ylim=(len(rows) - 0.5, -0.5))
        axes.grid(axis="x")
        drawn.legend(loc="outside upper center", ncols=2, reverse=True)
        return svg_of(drawn)


def _attention_map(shown: ShowResult) -> str:
    side = 2.4 + 0.14 * len(shown.positions)
    with figure(side + 0.7, side) as drawn:
        axes = drawn.subplots()
        image = axes.imshow(shown.attention, cmap="Blues", vmin=0, vmax=1, interpolation="none")
        axes.axvline(shown.prefix_length - 0.5, color=COLOURS[1], linewidth=1)
        axes.set_xticks(range(len(shown.positions)), shown.positions, rotation=90)
        axes.set_yticks(range(len(shown.positions)), shown.positions)
        axes.set(xlabel="To", ylabel="From")
        drawn.colorbar(image, label="Attention", shrink=0.7)
        return svg_of(drawn)
