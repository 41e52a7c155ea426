"""The embedded pipeline's tokenizer and component, which `spacy.load` finds by entry point."""

import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from spacy.language import Language
from spacy.tokens import Doc
from spacy.util import DummyTokenizer, registry
from spacy.vocab import Vocab

from step_datagen.parsers.embedded.back_end import COMPONENT, EMBEDDED_PIPELINE
from step_datagen.parsers.embedded.model import ParserModel
from step_datagen.parsers.embedded.words import spellings


class UDTokenizer(DummyTokenizer):
    """All whitespace counts as one space, so there are no whitespace tokens."""

    def __init__(self, vocab: Vocab) -> None:
        self.vocab = vocab

    def __call__(self, text: str) -> Doc:
        words = [word for run in text.split() for word in spellings(run)]
        spaces = [space for _, space in words]
        if spaces:
            spaces[-1] = text[-1].isspace()
        return Doc(self.vocab, [form for form, _ in words], spaces)


class StepParser:
    """Sets sentences, heads, relations, lemmas, tags and features. A Doc is one paragraph."""

    def __init__(self) -> None:
        self.from_disk(EMBEDDED_PIPELINE / COMPONENT)

    def from_disk(self, path: Path, exclude: object = ()) -> "StepParser":
        self._folder, self._model = path, ParserModel(path)
        return self

    def to_disk(self, path: Path, exclude: object = ()) -> None:
        if path.resolve() != self._folder.resolve():
            shutil.copytree(self._folder, path, dirs_exist_ok=True)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(self._model.lexicon.relations)

    def __call__(self, doc: Doc) -> Doc:
        if not len(doc):
            return doc
        words = [(token.text, bool(token.whitespace_) or token.i + 1 == len(doc)) for token in doc]
        analysis = self._model.analyse(words, [0, len(doc)])
        number = doc.vocab.strings.add
        offsets = (analysis.heads - np.arange(len(doc))).astype(np.uint64)
        relations = [number("ROOT" if name == "root" else name) for name in analysis.relations]
        columns: Any = np.stack([offsets, np.array(relations, np.uint64)], axis=1)
        doc.from_array(["HEAD", "DEP"], columns)
        for token, lemma, tag in zip(doc, analysis.lemmas, analysis.tag_numbers, strict=True):
            token.lemma_ = lemma
            token.pos_, token.tag_, features = analysis.tags[tag]
            token.set_morph(features)  # type: ignore[attr-defined]
        return doc


def make_tokenizer() -> Callable[[Language], UDTokenizer]:
    return lambda nlp: UDTokenizer(nlp.vocab)


registry.tokenizers.register("step_datagen.UDTokenizer.v1", func=make_tokenizer)


@Language.factory(
    COMPONENT,
    assigns=[
        "token.dep",
        "token.head",
        "token.is_sent_start",
        "token.lemma",
        "token.pos",
        "token.tag",
        "token.morph",
    ],
)
def make_parser(nlp: Language, name: str) -> StepParser:
    return StepParser()
