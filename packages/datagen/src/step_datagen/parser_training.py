"""`train-parser`: a UD treebank to a parser for `--model`."""

import logging
import os
from collections.abc import Sequence
from hashlib import sha256
from importlib.util import find_spec
from pathlib import Path

import msgspec

from step_datagen.console.flags import validate
from step_datagen.errors import StepError
from step_datagen.parsers import load_parser
from step_datagen.parsers.embedded.model import LEXICON_FILE
from step_datagen.parsers.scoring import score_parser
from step_datagen.parsers.treebank import Sentence, read_treebank
from step_datagen.settings import LONGEST_TRAINED, TrainParserSettings
from step_datagen.storage.ownership import Fingerprint
from step_datagen.storage.paths import Paths, one_or_many
from step_datagen.storage.resuming import ResumableFolder

# Without a dev file, runs of this many sentences are held out, one run in so many.
_HELD_OUT_RUN, _HELD_OUT_EVERY, _MOST_HELD_OUT = 5, 20, 500
_MANY_SPACED = 0.01

logger = logging.getLogger(__name__)


class _StoredSettings(msgspec.Struct):
    treebank: Fingerprint
    english_rules: bool


class _ParserFolder(ResumableFolder):
    marker_types = (_StoredSettings,)


def train_parser(
    train: Paths,
    out: str | os.PathLike[str],
    settings: TrainParserSettings = TrainParserSettings(),
    *,
    dev: str | os.PathLike[str] | None = None,
) -> dict[str, float | None]:
    """Train a parser on CoNLL-U files into the folder `out`. Calling it again resumes.

    Returns its scores from raw text on `dev`, or else on a twentieth that it holds out. Fewer
    than 100 sentences are all trained on, and give no scores.
    """
    settings = validate(settings)
    if not find_spec("torch"):
        raise StepError("train-parser needs PyTorch. Install step-datagen's `train` extra.")
    if "://" in os.fspath(out):
        raise StepError(f"--out {out} must be a local folder")
    sentences = [sentence for path in one_or_many(train) for sentence in read_treebank(path)]
    sentences, held_out = (sentences, read_treebank(dev)) if dev else _hold_out(sentences)
    too_long = sum(len(sentence.tree) > LONGEST_TRAINED for sentence in sentences)
    if too_long == len(sentences) or all(set(s.tree.forms) == {"_"} for s in sentences):
        raise StepError(
            f"the treebank has no sentence with text, of at most {LONGEST_TRAINED} words"
        )
    logger.info(
        "Training on %d sentences, without %d of over %d words. Scoring on %d.",
        *(len(sentences) - too_long, too_long, LONGEST_TRAINED, len(held_out)),
    )
    forms = [form for sentence in sentences for form in sentence.tree.forms]
    if (spaced := sum(" " in form for form in forms) / len(forms)) > _MANY_SPACED:
        logger.warning(f"Warning: {spaced:.0%} of the words have a space, and will be cut there.")
    from step_datagen.parsers.training.run import train as train_network

    folder = _ParserFolder(out)
    treebank = sha256(msgspec.json.encode([sentence[1:] for sentence in sentences])).hexdigest()
    with folder.claim(msgspec.structs.asdict(settings) | {"treebank": treebank}):
        if not Path(out, LEXICON_FILE).exists():
            train_network(sentences, settings, folder.work)
    if not held_out:
        return {}
    return score_parser(load_parser("embedded", os.fspath(out)), held_out).scores._asdict()


def _hold_out(sentences: Sequence[Sentence]) -> tuple[list[Sentence], list[Sentence]]:
    every = max(_HELD_OUT_EVERY, len(sentences) // _MOST_HELD_OUT)
    splits: tuple[list[Sentence], list[Sentence]] = [], []
    for number, sentence in enumerate(sentences):
        splits[number // _HELD_OUT_RUN % every == every - 1].append(sentence)
    return splits
