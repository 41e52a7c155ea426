"""Which figures each result gets, with their captions."""

from collections.abc import Iterable, Mapping, Sequence

from step_eval.heads.presentation import figures
from step_eval.heads.results import (
    AnyResult,
    Comparison,
    Condition,
    FindResult,
    MaskResult,
    PrefixResult,
    ShowResult,
    SyntheticResult,
    TasksResult,
)
from step_eval.metrics.statistics import ranged
from step_eval.report.plots import dot_plot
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
            return {"heads": Plot(figures.head_map(result), caption)}
        case MaskResult():
            return _change_plots(result.by_relation(), "each relation's")
        case SyntheticResult():
            return _change_plots(result.by_task(), "each task's")
        case PrefixResult():
            caption = "The rule nearest to each vector of the prefix."
            return {"rules": Plot(figures.prefix_bars(result.reading), caption)}
        case TasksResult():
            return _distribution_plots(result.runs_by_task())
        case ShowResult():
            caption = (
                f"Layer {result.head[0]}, head {result.head[1]}, which attends most to "
                f"{'the rules of the tokens' if result.rules else 'the prefix'}. "
                "The prefix is left of the line."
            )
            return {"attention": Plot(figures.attention_map(result), caption)}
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
                figures.distributions(list(shown), drawn, _axis(measure)),
                f"The change in {title} when all look-up heads are masked, and when as many "
                "random heads are. Each dot is a fine-tuned model.",
            )
    return plots
