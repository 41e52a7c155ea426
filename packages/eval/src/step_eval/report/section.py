"""What a report is made of. Every string is plain text, which each format escapes in its way."""

from collections.abc import Sequence

import msgspec

from step_eval.metrics.statistics import Summary


class PValue(msgspec.Struct, frozen=True):
    p: float


Cell = str | int | float | Summary | PValue | None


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


def tables_in(sections: Sequence[Section]) -> list[Table]:
    return [block for section in sections for block in section.blocks if isinstance(block, Table)]
