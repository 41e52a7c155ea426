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
    ours = list(_WORD_OR_INDENT.finditer(one))
    theirs = list(_WORD_OR_INDENT.finditer(other))
    matcher = SequenceMatcher(None, [w[0] for w in ours], [w[0] for w in theirs], autojunk=False)
    our_groups, their_groups = [], []
    for kind, start, end, other_start, other_end in matcher.get_opcodes():
        our_groups.append((ours[start:end], kind != "equal"))
        their_groups.append((theirs[other_start:other_end], kind != "equal"))
    return _stretches(one, our_groups), _stretches(other, their_groups)


def _stretches(text: str, groups: Sequence[tuple[Sequence[re.Match[str]], bool]]) -> Stretches:
    """`groups` has the text's words in order, and says of each group whether it differs."""
    stretches = []
    done = 0
    for words, differs in groups:
        if words:
            start, end = words[0].start(), words[-1].end()
            shown = text[start:end].replace("\n", "↵\n") if differs else text[start:end]
            stretches += [(text[done:start], False), (shown, differs)]
            done = end
    return stretches
