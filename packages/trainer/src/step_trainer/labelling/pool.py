"""The unlabelled texts of `suggest`, from files and folders, and the sentences in them."""

import logging
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from step_datagen import PairFormat, StepError
from step_datagen.storage import extension_of, read_text
from step_trainer.data.pairs import clean_text
from step_trainer.decoding.documents import sentence_spans, sources_of
from step_trainer.decoding.input_files import Input, read_inputs, takes_prose
from step_trainer.formats.model_card import ModelCard

_NOTES = (".txt", ".text", ".md", "")
_RECORDS = (".tsv", ".csv", ".json", ".jsonl", ".ndjson", ".parquet", ".conllu")
_TEXTS_AT_ONCE = 256

log = logging.getLogger(__name__)


class TextFiles:
    """The texts in files and folders. A missing one is refused at once, and they are read later."""

    def __init__(
        self,
        paths: Iterable[str | os.PathLike[str]],
        file_format: str | None = None,
        pair_format: PairFormat = PairFormat(),
    ) -> None:
        self._paths = [os.fspath(path) for path in paths]
        self._file_format = file_format
        self._pair_format = pair_format
        for path in self._paths:
            if path != "-" and "://" not in path and not os.path.exists(path):
                raise StepError(f"{path}: there is no such file or folder")

    def read(self, card: ModelCard, by_sentence: bool) -> Iterator[Input]:
        """For a model that takes whole texts, each text file in a folder is one of them."""
        is_prose = takes_prose(card, by_sentence)
        for path in self._paths:
            if not os.path.isdir(path):
                yield from self._texts_in(path, self._file_format, is_prose)
                continue
            for file in _files_in(path):
                if self._file_format or extension_of(file) not in _NOTES:
                    yield from self._texts_in(file, self._file_format, is_prose)
                elif by_sentence:
                    yield from self._texts_in(file, "wrapped" if is_prose else "text", is_prose)
                else:
                    yield Input(file, read_text(file))

    def _texts_in(self, file: str, file_format: str | None, is_prose: bool) -> Iterator[Input]:
        return chain.from_iterable(read_inputs(file, file_format, self._pair_format, is_prose))


def sentences_of(texts: Iterable[Input], card: ModelCard, by_sentence: bool) -> Iterator[Input]:
    """The pieces that `predict` would give the model, each on one line, or else the whole texts."""
    texts = (_as_in_training(text, card) for text in texts if text.source.strip())
    while batch := list(islice(texts, _TEXTS_AT_ONCE)):
        if not by_sentence:
            yield from (Input(text.place, clean_text(text.source)) for text in batch)
            continue
        spans = sentence_spans([text.source for text in batch], card)
        for text, own in zip(batch, spans, strict=True):
            for start, end in own:
                lines = text.source[start:end].splitlines()
                yield Input(text.place, clean_text(" ".join(map(str.strip, lines))))


def _as_in_training(text: Input, card: ModelCard) -> Input:
    if text.words and sources_of(card).split_words:
        return Input(text.place, " ".join(text.words))
    return text


def _files_in(folder: str) -> list[str]:
    """At any depth, by name. Hidden files are left out."""
    files = []
    unknown = []
    seen = set()
    for parent, folders, names in os.walk(folder, onerror=_refuse, followlinks=True):
        if os.path.realpath(parent) in seen:  # Links may lead in a circle.
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(name for name in names if not name.startswith(".")):
            file = str(Path(parent, name))
            if extension_of(name) in (*_NOTES, *_RECORDS):
                files.append(file)
            else:
                unknown.append(file)
    if unknown:
        log.warning(
            "Warning: left out %d files of unknown kind, such as %s.", len(unknown), unknown[0]
        )
    return files


def _refuse(error: OSError) -> None:
    raise error
