"""What a report is made of. Every string is plain text, which each format escapes in its way."""

from collections.abc import Iterable, Sequence

import msgspec

from step_eval.metrics.statistics import Summary


class PValue(msgspec.Struct, frozen=True):
    p: float


class Nats(msgspec.Struct, frozen=True):
    """A loss, which needs more decimals than a percentage."""

    nats: Summary


Cell = str | int | float | Summary | PValue | Nats | None


class Table(msgspec.Struct, frozen=True):
    title: str
    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    notes: Sequence[str] = ()
    intervals: bool = True
    """Whether a summary shows its confidence interval after its mean and deviation."""


class Plot(msgspec.Struct, frozen=True):
    svg: str
    caption: str


class Mistake(msgspec.Struct, frozen=True):
    source: str
    gold: str
    prediction: str


class Mistakes(msgspec.Struct, frozen=True):
    title: str
    mistakes: Sequence[Mistake]


Block = str | Table | Plot | Mistakes
"""A string is a paragraph."""


class Section(msgspec.Struct, frozen=True):
    title: str
    blocks: Sequence[Block]


def in_unit(measure: str, summaries: Iterable[Summary | None]) -> list[Cell]:
    """The cells for summaries of a measure: a loss is in nats, and any other in percent."""
    return [Nats(summary) if summary and measure == "loss" else summary for summary in summaries]


def tables_in(sections: Sequence[Section]) -> list[Table]:
    return [block for section in sections for block in section.blocks if isinstance(block, Table)]
