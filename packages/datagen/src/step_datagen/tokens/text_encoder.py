"""A T5-family tokenizer, loaded without transformers."""

import os
from collections.abc import Iterable, Sequence
from importlib import import_module
from pathlib import Path

import tokenizers

from step_datagen.errors import StepError
from step_datagen.tokens.vocabulary import WORD_START, Vocabulary

_FILES = ("tokenizer.json", "spiece.model")
_PROBE = "The cat , of the U.S. , did n't see 12 ( a ) über nmod:poss ."


class ControlTokenError(StepError):
    """Text spells a token such as `</s>`, which the model would not take for text."""


class TextEncoder:
    """Turns text into token ids and back, given a tokenizer's Hugging Face name, folder or file.

    The tokenizer must encode each word by itself, because instances are joined from the ids of
    their words. Any other is refused.
    """

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = os.fspath(name)
        self._backend = _load(_find(self.name))
        self._backend.no_padding()
        self._backend.no_truncation()
        ids = self._backend.get_vocab()
        pieces = [""] * (max(ids.values(), default=0) + 1)
        for piece, token_id in ids.items():
            pieces[token_id] = piece
        self.vocabulary = Vocabulary(pieces)
        self.sentinel_ids = self.vocabulary.sentinel_ids
        if not {"<pad>", "</s>", "<unk>"} <= ids.keys() or not self.sentinel_ids:
            raise self._refusal("it lacks <pad>, </s>, <unk> or <extra_id_0>")
        self.eos_id: int = ids["</s>"]
        self.unknown_id: int = ids["<unk>"]
        added = self._backend.get_added_tokens_decoder()
        special = {token_id for token_id, token in added.items() if token.special}
        self._control_ids = special - {self.unknown_id}
        reserved = {ids["<pad>"], self.eos_id, *self.sentinel_ids}
        self._control_ids |= reserved
        self.added_tokens: dict[str, int] = {
            token.content: token_id
            for token_id, token in added.items()
            if token_id not in reserved and token_id != self.unknown_id
        }
        """The ids of the tokens that the tokenizer's owner has added, such as `<hl>`."""
        if not self._splits_at_spaces(token.content for token in added.values()):
            raise self._refusal("it does not encode each word by itself, as SentencePiece does")

    @property
    def fingerprint(self) -> str:
        """A hash of the vocabulary. All sizes of T5 share it."""
        return self.vocabulary.fingerprint

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, without end-of-sequence. Raises `ControlTokenError`."""
        ids: list[int] = self._backend.encode(text, add_special_tokens=False).ids
        if self.is_control(text, ids):
            raise ControlTokenError(f"{text[:60]!r} spells one of the tokenizer's control tokens")
        return ids

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """The ids of each word, control tokens included; see `is_control`."""
        encoding = self._backend.encode(words, is_pretokenized=True, add_special_tokens=False)
        encoded: list[list[int]] = [[] for _ in words]
        for word, token_id in zip(encoding.word_ids, encoding.ids, strict=True):
            assert word is not None
            encoded[word].append(token_id)
        return encoded

    def is_control(self, text: str, ids: Iterable[int]) -> bool:
        # The ids decide, since normalisation turns other spellings into control tokens too.
        return "<unk>" in text or not self._control_ids.isdisjoint(ids)

    def decode(self, ids: Iterable[int]) -> str:
        """The words that `ids` spell, with single spaces and no other clean-up."""
        return self.vocabulary.decode(ids)

    def _splits_at_spaces(self, added_tokens: Iterable[str]) -> bool:
        words = _PROBE.split()
        splitter = self._backend.pre_tokenizer
        parts = [part for part, _ in splitter.pre_tokenize_str(_PROBE)] if splitter else []
        by_word = [token_id for ids in self.encode_words(words) for token_id in ids]
        return (
            parts == [WORD_START + word for word in words]
            and by_word == self._backend.encode(_PROBE, add_special_tokens=False).ids
            and not any(" " in token for token in added_tokens)
        )

    def _refusal(self, cause: str) -> StepError:
        return StepError(
            f"the tokenizer {self.name} cannot be used: {cause}. "
            "Use a T5-family one, such as google-t5/t5-base or google/mt5-base."
        )


def _find(name: str) -> Path:
    path = Path(name)
    if path.exists():
        for candidate in (path, *(path / file for file in _FILES)):
            if candidate.is_file():
                return candidate
        raise StepError(f"{name} has no {' or '.join(_FILES)}, so it holds no T5-family tokenizer")

    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    problem = ""
    for fetch in (try_to_load_from_cache, hf_hub_download):  # A cached file costs no request.
        for file in _FILES:
            try:
                if isinstance(found := fetch(name, file), str):
                    return Path(found)
            except Exception as error:  # The hub's errors share no base class.
                problem = str(error).strip().split("\n")[0]
    raise StepError(
        f"cannot load the tokenizer {name}: it is no folder, and the Hugging Face Hub gave no "
        f"{' or '.join(_FILES)} for it ({problem})"
    )


def _load(path: Path) -> tokenizers.Tokenizer:
    try:
        if path.suffix == ".model":
            return _from_sentencepiece(path.read_bytes())
        return tokenizers.Tokenizer.from_file(str(path))
    except Exception as error:  # tokenizers raises a bare Exception.
        raise StepError(f"{path} is no T5-family tokenizer: {error}") from None


def _from_sentencepiece(data: bytes) -> tokenizers.Tokenizer:
    """mT5 and some others are published as a SentencePiece model only."""
    from tokenizers import models, normalizers, pre_tokenizers

    model = import_module("sentencepiece.sentencepiece_model_pb2").ModelProto.FromString(data)
    training, normalizing = model.trainer_spec, model.normalizer_spec
    if training.model_type != training.UNIGRAM:
        raise ValueError("it is no unigram model")
    if not training.split_by_whitespace or not normalizing.add_dummy_prefix:
        raise ValueError("it does not encode each word by itself")
    pieces = [(piece.piece, piece.score) for piece in model.pieces]
    if not Vocabulary([piece for piece, _ in pieces]).sentinel_ids:
        pieces += [(f"<extra_id_{number}>", 0.0) for number in reversed(range(100))]
    tokenizer = tokenizers.Tokenizer(
        models.Unigram(pieces, training.unk_id, byte_fallback=training.byte_fallback)
    )
    if normalizing.precompiled_charsmap:
        tokenizer.normalizer = normalizers.Precompiled(normalizing.precompiled_charsmap)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()]
    )
    return tokenizer
