"""What a report is made of. Every string is plain text, which each format escapes in its way."""

from collections.abc import Iterable, Sequence

import msgspec

from step_eval.metrics.statistics import Summary, ranged


class PValue(msgspec.Struct, frozen=True):
    p: float


class Threshold(msgspec.Struct, frozen=True):
    probability: float


class Nats(msgspec.Struct, frozen=True):
    """A loss, which needs more decimals than a percentage."""

    nats: Summary


Cell = str | int | float | Summary | PValue | Threshold | Nats | None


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


class Answer(msgspec.Struct, frozen=True):
    source: str
    gold: str
    """The reference that is most like the prediction."""
    prediction: str
    right: bool
    marks: Sequence[str] = ()
    """The reasons to doubt the prediction that are known without the gold answer."""


class Mistakes(msgspec.Struct, frozen=True):
    title: str
    mistakes: Sequence[Answer]
    is_open: bool = False
    """Whether the page shows them without a click."""


class Disagreements(msgspec.Struct, frozen=True):
    title: str
    labels: tuple[str, str]
    pairs: Sequence[tuple[Answer, Answer]]
    is_open: bool = False


Block = str | Table | Plot | Mistakes | Disagreements
"""A string is a paragraph."""


class Section(msgspec.Struct, frozen=True):
    title: str
    blocks: Sequence[Block]


def in_unit(
    measure: str, summaries: Iterable[Summary | None], are_changes: bool = False
) -> list[Cell]:
    """The cells for summaries of a measure: a loss is in nats, and any other in percent."""
    cells = (ranged(summary, measure, are_changes) for summary in summaries)
    return [Nats(cell) if cell and measure == "loss" else cell for cell in cells]


def with_new_notes(table: Table, seen: set[str]) -> Table:
    """The table without the notes that stood under an earlier one. Adds its own to `seen`."""
    notes = [note for note in dict.fromkeys(table.notes) if note not in seen]
    seen.update(notes)
    return msgspec.structs.replace(table, notes=notes)


def tables_in(sections: Sequence[Section]) -> list[Table]:
    return [block for section in sections for block in section.blocks if isinstance(block, Table)]
