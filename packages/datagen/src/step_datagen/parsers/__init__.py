"""Parsers turn paragraphs into trees. Each back end imports its library only when it is used."""

import hashlib
import importlib
import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from types import ModuleType
from typing import Protocol, TypeVar, cast, get_args

from step_datagen.errors import StepError
from step_datagen.settings import ParserName
from treeops import Tree

PARSERS = get_args(ParserName)

Label = TypeVar("Label")


class Parser(Protocol):
    def parse_paragraphs(self, paragraphs: Sequence[str]) -> Iterator[list[Tree | str]]:
        """Each paragraph's sentences, in order: a tree, or the reason why one was dropped.

        Paragraphs are not blank, and have single spaces and no control characters. No sentence
        spans two of them. The result depends on this list alone, never on earlier calls.
        """
        ...

    def parse(self, paragraphs: Sequence[str]) -> Iterator[Tree | str]:
        """The sentences of all the paragraphs."""
        return chain.from_iterable(self.parse_paragraphs(paragraphs))


def choose_parser(name: str | None, model: str | None) -> ParserName:
    """The parser that runs `model`. spaCy's default is our pipeline, which needs no spaCy."""
    if name is not None and name not in PARSERS:
        raise StepError(f"There is no parser {name!r}. Choose one of {', '.join(PARSERS)}.")
    if name in ("udpipe", "trankit"):
        return cast(ParserName, name)
    if model is None or os.path.isfile(f"{model}/lexicon.json"):
        return "embedded"
    if os.path.isfile(f"{model}/settings.json"):
        raise StepError(f"{model} is not finished. Run the command that started it again.")
    if name == "embedded":
        raise StepError(f"{model} is no folder of train-parser. For spaCy's, pass --parser spacy.")
    return "spacy"


def prepare_parser(name: str | None, model: str | None) -> str:
    """Check or download what the parser needs, and return a fingerprint of its model.

    Call it once, before any worker loads the parser. The fingerprint ignores the model's path.
    """
    return str(_back_end(name, model).prepare(model))


def load_parser(name: str | None, model: str | None, *, gpu: bool = False) -> Parser:
    """Load a parser that uses one thread."""
    return cast(Parser, _back_end(name, model).load(model, gpu))


def fingerprint(*paths: Path) -> str:
    """A hash of the files at or under `paths`, and of their names within a folder."""
    total = hashlib.sha256()
    for path in paths:
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            name = file.relative_to(path)
            if file.is_file() and not any(p.startswith((".", "__pycache__")) for p in name.parts):
                with file.open("rb") as content:
                    total.update(name.as_posix().encode() + b"\0")
                    total.update(hashlib.file_digest(content, "sha256").digest())
    return total.hexdigest()[:32]


def portions(
    labelled: Iterable[tuple[Label, str]], characters: int
) -> Iterator[tuple[list[Label], list[str]]]:
    """Labels and their paragraphs, each time that there are so many characters."""
    labels, paragraphs, size = list[Label](), list[str](), 0
    for label, paragraph in labelled:
        labels.append(label)
        paragraphs.append(paragraph)
        size += len(paragraph)
        if size >= characters:
            yield labels, paragraphs
            labels, paragraphs, size = [], [], 0
    if paragraphs:
        yield labels, paragraphs


def _back_end(name: str | None, model: str | None) -> ModuleType:
    """A module that defines `prepare(model)` and `load(model, gpu)`."""
    name = choose_parser(name, model)
    module = "embedded.back_end" if name == "embedded" else f"{name}_back_end"
    return importlib.import_module(f"{__name__}.{module}")
