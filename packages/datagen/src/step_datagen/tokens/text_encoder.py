"""Token ids from SentencePiece or byte-level BPE, in which each word starts with its space."""

import json
import os
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain

import tokenizers

from step_datagen.errors import StepError
from step_datagen.tokens.tokenizer_files import (
    end_of_sequence,
    load_tokenizer,
    named_end,
    read_settings,
    without_merges_into,
)
from step_datagen.tokens.vocabulary import MISTAKEN_END, Vocabulary

_PROBE = "The cat , of the U.S. , did n't see 12 ( a ) über nmod:poss ."
_DEP_PARSE = "dependencies"


class TextEncoder:
    """Turns text into token ids and back, given a tokenizer's Hugging Face name, folder or file.

    `eos_id` is for a model that was trained with another end-of-sequence than the tokenizer's.
    """

    def __init__(self, name: str | os.PathLike[str], eos_id: int | None = None) -> None:
        self.name = os.fspath(name)
        backend = load_tokenizer(self.name)
        if eos_id is not None and backend.id_to_token(eos_id) == MISTAKEN_END:
            backend = without_merges_into(backend, MISTAKEN_END)
        self._backend = backend
        backend.no_padding()
        backend.no_truncation()
        ids = backend.get_vocab()
        pieces = [""] * (max(ids.values(), default=0) + 1)
        for piece, token_id in ids.items():
            pieces[token_id] = piece
        if eos_id is None:
            is_like_t5 = "</s>" in ids and ("<extra_id_0>" in ids or "▁<extra_id_0>" in ids)
            eos_id = ids["</s>"] if is_like_t5 else end_of_sequence(self.name, ids)
        if eos_id is None or not 0 <= eos_id < len(pieces):
            raise self._refusal("it has no end-of-sequence token")
        self.eos_id: int = eos_id
        self.vocabulary = vocabulary = Vocabulary(pieces, eos_id)
        self.sentinel_ids = vocabulary.sentinel_ids
        self.mask_id: int | None = ids.get("<mask>")
        self.unknown_id: int | None = None if vocabulary.is_byte_level else ids.get("<unk>")

        added = backend.get_added_tokens_decoder()
        special = {token_id for token_id, token in added.items() if token.special}
        reserved = {ids.get("<pad>", eos_id), eos_id, *self.sentinel_ids}
        self._control_ids = (special | reserved) - {self.unknown_id}
        self._is_t5 = bool(self.sentinel_ids) and not vocabulary.is_byte_level
        self.added_tokens: dict[str, int] = {
            token.content: token_id
            for token_id, token in added.items()
            if token_id not in reserved and token_id != self.unknown_id and self._is_t5
        }
        """The ids of the tokens that the owner of a T5 has added, such as `<hl>`."""
        self.control_starts = {pieces[n].lstrip("▁")[:1] for n in reserved}
        """Text without these characters spells no control token."""
        if not self._is_t5:
            backend.encode_special_tokens = True
            # Byte-level BPE then writes a control token's name in pieces, as any other text.
            names = () if vocabulary.is_byte_level else self._control_ids
            self.control_starts = {pieces[n][:1] for n in names}

        first = backend.encode("a", add_special_tokens=False).tokens[:1]
        self.leading_space = "" if first and first[0].startswith(vocabulary.word_start) else " "
        """What stands before a text, so that its first word has the ids of any other."""
        plain = self._ids("a a")
        is_spelt = self.decode(plain) == "a a" or self.unknown_id in plain
        if not (is_spelt and any(piece.startswith(vocabulary.word_start) for piece in pieces)):
            raise self._refusal("its tokens do not spell a text with its spaces")
        self.by_word = self._stops_at_spaces() and self._ids(_PROBE) == [
            *chain.from_iterable(self.encode_each(_PROBE.split()))
        ]
        """Whether a text's ids are always those of its words, one after the other."""

    @property
    def fingerprint(self) -> str:
        """A hash of the vocabulary. All sizes of T5 share it."""
        return self.vocabulary.fingerprint

    @property
    def embeddings_needed(self) -> int:
        """How many a model must have. Gemma 3 has none for its last token, which no text gives."""
        unused = self._control_ids - {self.eos_id, *self.sentinel_ids, *self.added_tokens.values()}
        return 1 + next(n for n in reversed(range(len(self.vocabulary.pieces))) if n not in unused)

    def is_for_encoder_decoder(self) -> bool:
        """What the model's config.json says. Without one, whether its sources end in a token."""
        if config := read_settings(self.name, "config.json"):
            return bool(config.get("is_encoder_decoder"))
        return bool(self.sentinel_ids) or self._backend.encode("a").ids[-1] == self.eos_id

    def first_release_eos_id(self) -> int:
        """The end-of-sequence of a model whose card records none."""
        mistaken: int | None = self._backend.token_to_id(MISTAKEN_END)
        if mistaken is None or self.sentinel_ids or named_end(self.name):
            return self.eos_id
        return mistaken

    def encode(self, text: str) -> list[int]:
        """The ids of `text`, without end-of-sequence. Refuses one that spells a control token."""
        ids = self._ids(text)
        if self.is_control(text, ids):
            raise StepError(f"{text[:60]!r} spells one of the tokenizer's control tokens")
        return ids

    def encode_words(self, words: Sequence[str]) -> list[list[int]]:
        """The ids of one text, by the word in which each ends. See also `is_control`."""
        if self.by_word:
            return self.encode_each(words)
        text = self.leading_space + " ".join(words)
        encoding = self._backend.encode(text, add_special_tokens=False)
        ends = [*accumulate((1 + len(word) for word in words), initial=len(self.leading_space) - 1)]
        encoded: list[list[int]] = [[] for _ in words]
        for (_, end), token_id in zip(encoding.offsets, encoding.ids, strict=True):
            encoded[bisect_left(ends, end, 1, len(words)) - 1].append(token_id)
        return encoded

    def encode_each(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each word or text by itself, control tokens included."""
        spaced = [self.leading_space + text for text in texts] if self.leading_space else texts
        encoding = self._backend.encode(spaced, is_pretokenized=True, add_special_tokens=False)
        encoded: list[list[int]] = [[] for _ in texts]
        for number, token_id in zip(encoding.word_ids, encoding.ids, strict=True):
            assert number is not None
            encoded[number].append(token_id)
        return encoded

    def task_ids(self, number: int = 0, name: str = _DEP_PARSE) -> list[int]:
        """What starts a baseline's source: a sentinel, or else the task's name and a colon."""
        return [self.sentinel_ids[number]] if self.sentinel_ids else self.encode(f"{name} :")

    def is_control(self, text: str, ids: Iterable[int]) -> bool:
        # The ids decide, since normalisation turns other spellings into control tokens too.
        spells_unknown = self.unknown_id is not None and "<unk>" in text
        return spells_unknown or not self._control_ids.isdisjoint(ids)

    def decode(self, ids: Iterable[int]) -> str:
        """The words that `ids` spell, with single spaces and no other clean-up."""
        return self.vocabulary.decode(ids)

    def to_json(self) -> str:
        """The tokenizer as the `tokenizers` library stores it."""
        return str(self._backend.to_str())

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state)
        self._backend.encode_special_tokens = not self._is_t5  # tokenizers does not pickle it.

    def _ids(self, text: str) -> list[int]:
        spaced = text and self.leading_space + text
        ids: list[int] = self._backend.encode(spaced, add_special_tokens=False).ids
        return ids

    def _stops_at_spaces(self) -> bool:
        """Whether its make-up rules out that a word's tokens depend on its neighbours."""
        backend = self._backend
        start = self.vocabulary.word_start
        if any(" " in token.content for token in backend.get_added_tokens_decoder().values()):
            return False
        stored = json.loads(backend.pre_tokenizer.__getstate__()) if backend.pre_tokenizer else {}
        steps = stored.get("pretokenizers", [stored] if stored else [])
        kinds = {step["type"] for step in steps}
        if not kinds <= {"ByteLevel", "Metaspace", "WhitespaceSplit", "Digits"}:
            return False
        if "WhitespaceSplit" in kinds or any(s.get("use_regex") or s.get("split") for s in steps):
            return True
        # Nothing splits the text, but BPE cannot merge across a space if no piece holds one.
        crossing = (start in piece.lstrip(start) for piece in self.vocabulary.pieces)
        return isinstance(backend.model, tokenizers.models.BPE) and not any(crossing)

    def _refusal(self, cause: str) -> StepError:
        return StepError(
            f"the tokenizer {self.name} cannot be used: {cause}. "
            "Use SentencePiece or byte-level BPE, as T5, GPT-2, Llama and BART do."
        )
