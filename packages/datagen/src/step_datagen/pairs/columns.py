"""Which columns hold the source and the target. Where a file leaves that open, we ask."""

import logging
import re
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

from step_datagen.pairs.headers import (
    SOURCE_NAMES,
    TARGET_NAMES,
    is_header,
    may_be_header,
    name_of,
)
from step_datagen.pairs.tables import Row, Unreadable
from step_datagen.settings import PairFormat

_MOST_TITLES = 5

log = logging.getLogger(__name__)


class ColumnChoice(NamedTuple):
    """What the caller needs, and what the flags say."""

    sources: tuple[str, ...]
    target: str | None
    needs_target: bool
    header: bool | None

    @classmethod
    def of(cls, pair_format: PairFormat, needs_target: bool) -> "ColumnChoice":
        given = pair_format.source_column
        sources = (given,) if isinstance(given, str) else tuple(given or ())
        target = pair_format.target_column if needs_target else None
        return cls(sources, target, needs_target, pair_format.header)

    @property
    def names(self) -> list[str]:
        return [*self.sources, self.target] if self.target else list(self.sources)

    @property
    def cure(self) -> str:
        if self.needs_target:
            return "Give --source-column and --target-column"
        return "Give --source-column"


class Columns(NamedTuple):
    sources: list[int]
    target: int | None

    @property
    def used(self) -> list[int]:
        return self.sources if self.target is None else [*self.sources, self.target]


def named_columns(header: Sequence[str], place: str, asked: ColumnChoice) -> Columns | None:
    """The columns that have the names that were asked for, or else names that we know."""
    names = [name_of(cell) for cell in header]
    taken = {name_of(given) for given in asked.names}
    wanted = [{name_of(given)} for given in asked.sources] or [SOURCE_NAMES - taken]
    if asked.needs_target:
        wanted.append({name_of(asked.target)} if asked.target else TARGET_NAMES - taken)
    found = [[n for n, name in enumerate(names) if name in choices] for choices in wanted]
    if not all(found):
        return None
    for columns in found:
        if len(columns) > 1:
            both = " and ".join(header[column] for column in columns)
            raise Unreadable(place, f"{both} could each be meant. {asked.cure}.")
    return _columns([columns[0] for columns in found], asked)


def table_columns(rows: list[Row], asked: ColumnChoice) -> tuple[Columns, Row | None]:
    """The columns to read, and the header if there is one. No row is empty."""
    # A title or a note may stand above the header, in a row with only its leftmost cell.
    leftmost = min(row.filled[0] for row in rows)
    top = next((n for n, row in enumerate(rows) if row.filled != [leftmost]), 0)
    numbered = _numbered_columns(asked)
    # A label in the first row must not pass for the header of the column with that number.
    if asked.header is not False and (asked.needs_target or not numbered):
        first_wide = next((row for row in rows if len(row.filled) > 1), rows[0])
        by_name = asked.sources and not numbered
        first_rows = rows[: _MOST_TITLES + 1] if by_name else rows[:1]
        for row in first_wide, rows[top], *first_rows:
            if columns := named_columns(row.cells, row.place, asked):
                if row is not rows[0]:
                    log.info("skipping what stands above the header, in %s", row.place)
                return columns, row
    if asked.names and not numbered:
        raise Unreadable(
            rows[0].place,
            f"no columns {' and '.join(asked.names)} among {_shown(rows[top])}. {asked.cure}, "
            "all as names or all as numbers.",
        )

    columns = numbered or _only_columns(rows, asked)
    has_header = is_header(rows[top].cells) if asked.header is None else asked.header
    # Of a file with two columns, the numbers 1 and 2 can only say that it has no header.
    is_settled = numbered == Columns([0], 1) and len(rows[0].cells) == 2
    if asked.header is None and not has_header and not is_settled:
        _require_no_header(rows[top:], asked)
    data = rows[top + 1 :] if has_header else rows
    if data and not numbered:
        _require_plain_source(data, columns, asked)
    return columns, rows[top] if has_header else None


def _columns(used: list[int], asked: ColumnChoice) -> Columns:
    return Columns(used[:-1], used[-1]) if asked.needs_target else Columns(used, None)


def _numbered_columns(asked: ColumnChoice) -> Columns | None:
    is_complete = asked.sources and (asked.target or not asked.needs_target)
    if not is_complete or not all(re.fullmatch(r"[1-9][0-9]{0,3}", n) for n in asked.names):
        return None
    return _columns([int(number) - 1 for number in asked.names], asked)


def _only_columns(rows: Sequence[Row], asked: ColumnChoice) -> Columns:
    """The source and the target of a table that has no other columns."""
    used = sorted({column for row in rows for column in row.filled})
    if len(used) < 2 and asked.needs_target:
        raise Unreadable(
            rows[0].place,
            "one column, where a source and a target are needed. Columns are separated by tabs, "
            "unless the file's name ends in .csv or .jsonl.",
        )
    if len(used) > 2:
        raise Unreadable(
            next((row for row in rows if len(row.filled) > 2), rows[0]).place,
            f"{len(used)} columns, and no header that names them as we do. {asked.cure}, "
            f"or put a cell that holds the separator in quotes.{_or_as_text(asked)}",
        )
    return _columns(used[:2] if asked.needs_target else used[:1], asked)


def _require_no_header(rows: Sequence[Row], asked: ColumnChoice) -> None:
    suspects = [
        row for row in rows[: _MOST_TITLES + 1] if name_of(" ".join(row.cells)) in SOURCE_NAMES
    ]
    if may_be_header([row.cells for row in rows]):
        suspects = [rows[0]]
    if suspects:
        raise Unreadable(
            suspects[0].place,
            f"{_shown(suspects[0])} may be a header or data. {asked.cure} with the header's names, "
            f"or say which it is, with --header or --no-header.{_or_as_text(asked)}",
        )


def _require_plain_source(rows: Sequence[Row], columns: Columns, asked: ColumnChoice) -> None:
    """Refuse a nameless first column that may hold ids, or the first parts of whole lines."""
    source = columns.sources[0]
    pairs = [(row.cells[source], row.cells[row.filled[-1]]) for row in rows if len(row.filled) > 1]
    doubt_about = _doubt_about_pairs if asked.needs_target else _doubt_about_inputs
    if problem := doubt_about(rows, pairs):
        raise Unreadable(rows[0].place, f"{problem}. {asked.cure}, by number.{_or_as_text(asked)}")


def _doubt_about_pairs(rows: Sequence[Row], pairs: Sequence[tuple[str, str]]) -> str | None:
    # Pairs may have a space after their comma too, but then a full stop ends both or neither.
    only_second_ends_a_sentence = all(
        second.rstrip()[-1] in ".?!" and first.rstrip()[-1:].isalnum() for first, second in pairs
    )
    if only_second_ends_a_sentence and all(row.may_be_prose for row in rows):
        return "each line may be one sentence, cut at its comma"
    return None


def _doubt_about_inputs(rows: Sequence[Row], pairs: Sequence[tuple[str, str]]) -> str | None:
    if not pairs:
        return None
    if len(pairs) < len(rows):
        return "some rows have one cell and others two, so one may be a title or a cut line"
    if any(row.may_be_prose for row in rows):
        return "the lines may be whole inputs, or a source and a target each"
    are_single_words = all(len(first.split()) == 1 for first, _ in pairs)
    are_codes = all(any(map(str.isdigit, first)) for first, _ in pairs)
    stand_before_sentences = median(len(second.split()) for _, second in pairs) > 2
    if are_single_words and (are_codes or stand_before_sentences):
        return "the first column may hold the inputs, or their ids or labels"
    return None


def _or_as_text(asked: ColumnChoice) -> str:
    return "" if asked.needs_target else " If each line is one input, pass --input-format text."


def _shown(row: Row) -> str:
    return ", ".join(repr(cell[:30]) for cell in row.cells[:8])
