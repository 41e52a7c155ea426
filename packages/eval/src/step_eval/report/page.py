"""Sections as one HTML page that loads nothing and runs no script."""

import base64
import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import partial
from importlib.resources import files

from markupsafe import Markup

from step_datagen.console import render_template
from step_eval.metrics.words import WORD
from step_eval.report.section import Section, with_new_notes
from step_eval.report.table_formats import cell_parts, is_text_column

GENERATOR = "step-eval report"
STYLE = Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))

_WORD_OR_INDENT = re.compile(rf"(?:\A[ \t]+|\n[ \t]*)|{WORD.pattern}")

Stretches = list[tuple[str, bool]]


def render_page(title: str, sections: Sequence[Section]) -> str:
    return render_template(
        __package__,
        "page.html",
        title=title,
        sections=sections,
        style=STYLE,
        generator=GENERATOR,
        kind_of=lambda block: type(block).__name__,
        base64=lambda svg: base64.b64encode(svg.encode()).decode(),
        cell_parts=cell_parts,
        is_text_column=is_text_column,
        differences=differences,
        with_new_notes=partial(with_new_notes, seen=set()),
    )


def differences(one: str, other: str) -> tuple[Stretches, Stretches]:
    """Two texts in stretches, each with whether the other lacks its words or its indentation."""
    texts = one, other
    parts = [list(_WORD_OR_INDENT.finditer(text)) for text in texts]
    left, right = ([part[0] for part in own] for own in parts)
    stretches: tuple[Stretches, Stretches] = [], []
    ends = [0, 0]
    for kind, *bounds in SequenceMatcher(None, left, right, autojunk=False).get_opcodes():
        for side, text in enumerate(texts):
            if own := parts[side][bounds[2 * side] : bounds[2 * side + 1]]:
                start, end, differs = own[0].start(), own[-1].end(), kind != "equal"
                shown = text[start:end].replace("\n", "↵\n") if differs else text[start:end]
                stretches[side].extend([(text[ends[side] : start], False), (shown, differs)])
                ends[side] = end
    return stretches
