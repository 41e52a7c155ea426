"""Sections as one HTML page that loads nothing and runs no script."""

import base64
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import partial
from importlib.resources import files

from markupsafe import Markup

from step_datagen.console.pages import render_template
from step_eval.report.section import Section, with_new_notes
from step_eval.report.table_formats import cell_parts, is_text_column

GENERATOR = "step-eval report"
STYLE = Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))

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
    """Two texts as stretches of words, each with whether the other lacks it."""
    gold, predicted = one.split(), other.split()
    in_gold: Stretches = []
    in_prediction: Stretches = []
    for kind, a, b, c, d in SequenceMatcher(None, gold, predicted, autojunk=False).get_opcodes():
        for stretches, words in ((in_gold, gold[a:b]), (in_prediction, predicted[c:d])):
            if words:
                stretches.append((" ".join(words), kind != "equal"))
    return in_gold, in_prediction
