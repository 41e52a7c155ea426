"""Tables as Markdown and LaTeX."""

import re
from collections.abc import Sequence

from tabulate import tabulate

from step_eval.metrics.statistics import Ranged, Summary, interval_of
from step_eval.report.section import Cell, Nats, PValue, Table, Threshold, with_new_notes

_MARKDOWN_SPECIAL = re.compile(r"[\\`*_<>|~$&]|\](?=[(\[])")
_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",  # after a row's end, LaTeX would take these two for its options
        "*": "{*}",
        "±": r"$\pm$",
        "†": r"\dag{}",
        "‡": r"\ddag{}",
        "§": r"\S{}",
        "↑": r"$\uparrow$",
        "↓": r"$\downarrow$",
        "–": "--",
    }
)


def cell_parts(cell: Cell, interval: bool = True) -> tuple[str, str, str]:
    """A cell's value, deviation and confidence interval as text; the last two may be empty."""
    digits = 1
    if isinstance(cell, Nats):
        cell = cell.nats
        digits = 3
    if isinstance(cell, Summary):
        low, high = interval_of(cell)
        if isinstance(cell, Ranged):
            digits = max(digits, cell.digits)
        has_interval = interval and cell.margin is not None
        return (
            f"{cell.mean:z.{digits}f}",
            "" if cell.deviation is None else f"± {cell.deviation:.{digits}f}",
            f"[{low:z.{digits}f}, {high:z.{digits}f}]" if has_interval else "",
        )
    if isinstance(cell, PValue):
        text = "< 0.001" if cell.p < 0.001 else f"{cell.p:.3f}"
    elif isinstance(cell, Threshold):
        text = f"{cell.probability:g}"
    elif isinstance(cell, float):
        text = f"{cell:z.1f}"
    elif isinstance(cell, int):
        text = f"{cell:,}"
    else:
        text = "–" if cell is None else cell
    return text, "", ""


def is_text_column(table: Table, column: int) -> bool:
    return any(isinstance(row[column], str) for row in table.rows)


def to_markdown(tables: Sequence[Table]) -> str:
    seen: set[str] = set()
    return "\n".join(_markdown(with_new_notes(table, seen)) for table in tables)


def to_latex(tables: Sequence[Table]) -> str:
    return "% Needs the packages booktabs and adjustbox.\n\n" + "\n".join(map(_latex, tables))


def _texts(table: Table) -> list[list[str]]:
    cells = [[" ".join(cell_parts(cell, table.intervals)) for cell in row] for row in table.rows]
    return [[" ".join(text.split()) for text in row] for row in (table.columns, *cells)]


def escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL.sub(r"\\\g<0>", " ".join(text.split()))


def _markdown(table: Table) -> str:
    header, *cells = (list(map(escape_markdown, row)) for row in _texts(table))
    sides = ["left" if is_text_column(table, n) else "right" for n in range(len(header))]
    parts = [
        f"### {escape_markdown(table.title)}",
        tabulate(cells, header, "pipe", disable_numparse=True, colalign=sides if cells else None),
    ]
    if table.notes:
        parts.append("\n".join(f"- {escape_markdown(note)}" for note in table.notes))
    return "\n\n".join(parts) + "\n"


def _latex(table: Table) -> str:
    header, *rows = (" & ".join(c.translate(_LATEX) for c in row) + r" \\" for row in _texts(table))
    alignment = "".join("l" if is_text_column(table, n) else "r" for n in range(len(table.columns)))
    caption = " ".join(" ".join([f"{table.title}.", *table.notes]).split()).translate(_LATEX)
    lines = [
        r"\begin{table*}",
        r"\centering",
        r"\begin{adjustbox}{max width=\linewidth, max totalheight=0.7\textheight}",
        rf"\begin{{tabular}}{{{alignment}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{adjustbox}",
        rf"\caption{{{caption}}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
