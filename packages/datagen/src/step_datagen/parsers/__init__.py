"""Parsers turn paragraphs into trees. Each back end imports its library only when it is used."""

import importlib
import os
from collections.abc import Iterator, Sequence
from typing import Protocol, cast, get_args

from step_datagen.errors import StepError
from step_datagen.settings import ParserName
from treeops import Tree

PARSERS = get_args(ParserName)


class Parser(Protocol):
    def parse(self, paragraphs: Sequence[str]) -> Iterator[Tree | str]:
        """One item for each sentence, in order: its tree, or the reason why it was dropped.

        Paragraphs are not blank, and have single spaces and no control characters. No sentence
        spans two of them. The result depends on this list alone, never on earlier calls.
        """
        ...


class _BackEnd(Protocol):
    """What the module of a back end defines."""

    def prepare(self, model: str | None) -> str: ...

    def load(self, model: str | None, gpu: bool) -> Parser: ...


def prepare_parser(name: str, model: str | None) -> str:
    """Check or download what the parser needs, and return a fingerprint of its model.

    Call it once, before any worker loads the parser. The fingerprint ignores the model's path.
    """
    return _back_end(name, model).prepare(model)


def load_parser(name: str, model: str | None, *, gpu: bool = False) -> Parser:
    """Load a parser that uses one thread. `spacy` without a model is the embedded parser."""
    return _back_end(name, model).load(model, gpu)


def _back_end(name: str, model: str | None) -> _BackEnd:
    if name not in PARSERS:
        raise StepError(f"There is no parser {name!r}. Choose one of {', '.join(PARSERS)}.")
    is_ours = name == "spacy" and (model is None or os.path.isfile(f"{model}/lexicon.json"))
    if name == "spacy" and not is_ours and os.path.isfile(f"{model}/settings.json"):
        raise StepError(f"{model} is not finished. Run the command that started it again.")
    module = "embedded.back_end" if is_ours else f"{name}_back_end"
    return cast(_BackEnd, importlib.import_module(f"{__name__}.{module}"))
