"""UDPipe through spacy-udpipe, by language or by model file.

Trees are read from UDPipe's own sentences. A spaCy Doc in between would only add a vocabulary
that grows, and heads that are reported to go wrong at multiword tokens.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from step_datagen.errors import StepError
from step_datagen.parsers import fingerprint
from step_datagen.parsers.library_parser import LibraryParser, tree_or_reason
from step_datagen.storage.paths import cache_folder
from treeops import Tree

_DEFAULT_LANGUAGE = "en"
_TIMEOUT_SECONDS = 60
# spacy-udpipe's own address of these files leads to a web page.
MODELS_URL = "https://lindat.mff.cuni.cz/repository/server/api/core/bitstreams/handle/11234/1-3131"


def prepare(model: str | None) -> str:
    path = _model_file(model or _DEFAULT_LANGUAGE)
    _open(path)
    return fingerprint(path)


def load(model: str | None, gpu: bool) -> "UDPipeParser":
    if gpu:
        raise StepError("UDPipe runs on the CPU only. Ask for no GPU.")
    return UDPipeParser(_open(_model_file(model or _DEFAULT_LANGUAGE)))


class UDPipeParser(LibraryParser):
    def __init__(self, model: Any) -> None:
        self._model = model

    def parse_pieces(self, texts: Sequence[str]) -> Iterator[list[Tree | str]]:
        return (list(map(_tree_of, self._model(text))) for text in texts)


def _tree_of(sentence: Any) -> Tree | str:
    # The first word is UDPipe's artificial root.
    words = [
        (w.form, w.head, w.deprel, w.lemma, w.upostag, w.xpostag, w.feats)
        for w in sentence.words[1:]
    ]
    return tree_or_reason(words, [(t.idFirst, t.idLast, t.form) for t in sentence.multiwordTokens])


def _library() -> Any:
    try:
        import spacy_udpipe
    except ImportError:
        raise StepError("--parser udpipe needs spacy-udpipe: pip install spacy-udpipe") from None
    return spacy_udpipe


def _open(path: Path) -> Any:
    """spacy-udpipe opens any path without complaint, so the model is tried out here."""
    model = _library().UDPipeModel(lang="xx", path=str(path))
    if model.model is None:
        raise StepError(f"{path} is no UDPipe model, or is cut short. Fetch it again.")
    has_tokenizer = model.model.newTokenizer(model.model.DEFAULT) is not None
    # A sentence must outlive its words, or the bindings read freed memory.
    sentences = model("One two three.") if has_tokenizer else []
    if not sentences or sentences[0].words[1].head < 0:
        raise StepError(f"{path} lacks a tokenizer or a parser. Choose a model that has both.")
    return model


def _model_file(model: str) -> Path:
    published = _library().utils
    if Path(model).is_file():
        return Path(model)
    if model not in published.LANGUAGES:
        raise StepError(
            f"--model {model} is neither a file nor a language of UDPipe. The languages are "
            f"{', '.join(sorted(published.LANGUAGES))}."
        )
    name: str = published.LANGUAGES[model]
    if (installed := Path(published.MODELS_DIR, name)).is_file():
        return installed
    return _download(f"{MODELS_URL}/{name}", name)


def _download(url: str, name: str) -> Path:
    """The file gets its name in the cache only once it has proved to be a model."""
    import pooch

    def fetch_and_open(url: str, file: str, _: object) -> None:
        pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, file, None)
        _open(Path(file))

    try:
        return Path(pooch.retrieve(url, None, name, cache_folder("udpipe"), None, fetch_and_open))
    except (OSError, StepError) as error:
        cause = "what came is no whole model" if isinstance(error, StepError) else error
        raise StepError(
            f"Could not download {url} ({cause}). Try again, or fetch the model yourself and "
            "give its path to --model."
        ) from None
