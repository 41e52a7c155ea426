"""Any spaCy pipeline that has a dependency parser."""

import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from threadpoolctl import ThreadpoolController

from step_datagen.errors import StepError
from step_datagen.parsers import fingerprint
from step_datagen.parsers.library_parser import LibraryParser
from treeops import Tree, TreeError

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc

_UD_RELATIONS = """
    acl advcl advmod amod appos aux case cc ccomp clf compound conj cop csubj dep det discourse
    dislocated expl fixed flat goeswith iobj list mark nmod nsubj nummod obj obl orphan parataxis
    punct reparandum root vocative xcomp
"""
_IRRELEVANT_FACTORIES = {"ner", "entity_linker", "spancat", "textcat", "textcat_multilabel"}
_BATCH_SIZE = 256


def prepare(model: str) -> str:
    nlp = _open(model, gpu=False)
    if not nlp("One two three.").has_annotation("DEP"):
        raise StepError(
            f"The spaCy pipeline {model} gives no dependency trees. Choose one with a parser, "
            "or leave out --model for the embedded parser."
        )
    labels = {
        label
        for name, labels in nlp.pipe_labels.items()
        if "token.dep" in nlp.get_pipe_meta(name).assigns
        for label in labels
    }
    known = {"ROOT", *_UD_RELATIONS.split()}
    if foreign := sorted(label for label in labels if label.partition(":")[0] not in known):
        logging.getLogger(__name__).warning(
            "The spaCy pipeline %s has labels that are not UD: %s. Its trees work, but rules "
            "written for UD will not fit them. The embedded parser, udpipe and trankit give UD.",
            model,
            ", ".join(foreign),
        )
    assert nlp.path is not None
    return fingerprint(nlp.path)


def load(model: str, gpu: bool) -> "SpacyParser":
    return SpacyParser(_open(model, gpu))


class SpacyParser(LibraryParser):
    def __init__(self, nlp: "Language") -> None:
        self._nlp = nlp
        self._threads = ThreadpoolController()

    def parse_pieces(self, texts: Sequence[str]) -> list[list[Tree | str]]:
        # Outside a memory zone, the vocabulary keeps every word that it has ever seen.
        with self._threads.limit(limits=1), self._nlp.memory_zone():
            return [list(trees_of(doc)) for doc in self._nlp.pipe(texts, batch_size=_BATCH_SIZE)]


def trees_of(doc: "Doc") -> Iterator[Tree | str]:
    for sentence in doc.sents:
        if not all(token.is_space for token in sentence):
            try:
                yield Tree.from_spacy(sentence)
            except TreeError as error:
                yield error.kind


def _open(model: str, gpu: bool) -> "Language":
    try:
        import spacy
    except ImportError:
        raise StepError(
            "A spaCy pipeline needs spaCy: pip install 'spacy>=3.8,<3.9'. Or leave out --model "
            "for the embedded parser."
        ) from None
    # Registers the embedded pipeline's parts, also where the package is not installed.
    import step_datagen.parsers.embedded.spacy_plugin  # noqa: F401

    if gpu and not spacy.prefer_gpu():  # type: ignore[attr-defined]
        raise StepError("spaCy finds no GPU. Install CuPy for your CUDA, or ask for no GPU.")
    try:
        nlp = spacy.load(model)
    except (OSError, ValueError, ImportError, AttributeError) as error:
        raise StepError(
            f"spaCy cannot load {model}. Give the folder of a pipeline, or the name of one that "
            f"is installed (python -m spacy download NAME). spaCy says: {str(error).strip()}"
        ) from None
    if nlp.path is None:
        raise StepError(f"{model} is no trained pipeline. Give one with a parser.")
    for name in nlp.pipe_names:
        if nlp.get_pipe_meta(name).factory in _IRRELEVANT_FACTORIES:
            nlp.disable_pipe(name)
    return nlp
