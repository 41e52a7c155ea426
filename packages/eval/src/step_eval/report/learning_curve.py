"""One task's headline score by the number of training examples."""

from collections.abc import Iterator, Sequence

from step_eval.metrics.statistics import Summary
from step_eval.report.results import Result
from step_eval.report.score_tables import OVERLAP, overlap_notes, score_name
from step_eval.report.section import Block, Cell, Plot, Table
from step_eval.runs.records import Record


def curve_place(record: Record) -> tuple[str, int]:
    """Orders the points of curves, and leaves all other tasks as they are."""
    return (record.curve, len(record.positions.train)) if record.curve else ("", 0)


def learning_curve(points: Sequence[Sequence[Result]], with_plot: bool) -> Iterator[Block]:
    """`points` has the models' results for each number of examples."""
    points = sorted(points, key=lambda results: curve_place(results[0].first))
    first, sizes = points[0][0].first, [f"{len(p[0].first.positions.train):,}" for p in points]
    name = score_name(points[0][0], first.headline)
    series: dict[str, list[Summary | None]] = {}
    for place, results in enumerate(points):
        for result in results:
            row = series.setdefault(result.label, [None] * len(points))
            row[place] = result.summary(first.headline)
    title = f"{first.curve}: {name} by the number of training examples"
    overlapping = [result for results in points for result in results if result.overlap]
    marked = {result.label: f"{result.label} {OVERLAP}" for result in overlapping}
    rows: list[list[Cell]] = [[marked.get(label, label), *row] for label, row in series.items()]
    yield Table(title, ["Model", *sizes], rows, overlap_notes(overlapping), intervals=False)
    if with_plot:
        from step_eval.report.plots import BARS, line_plot

        plot = line_plot(sizes, series, "Training examples", name)
        yield Plot(plot, f"{title}. {BARS}")
