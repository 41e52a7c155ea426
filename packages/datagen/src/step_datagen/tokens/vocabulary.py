"""A tokenizer's pieces: enough to show ids as text, so a folder of instances keeps a copy."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from hashlib import sha256
from typing import Any

import msgspec
import numpy as np
import zstandard

from step_datagen.errors import StepError
from step_datagen.storage.folder import Folder

VOCABULARY = "vocabulary.json.zst"
WORD_START = "▁"
USUAL_ENDS = ("</s>", "<|endoftext|>", "<eos>")
MISTAKEN_END = "None"
"""The word that the first release took for end-of-sequence, where a tokenizer named none."""

_SENTINEL = re.compile(WORD_START + r"?<extra_id_([0-9]+)>")
_BYTE = re.compile("<0x([0-9A-F]{2})>")

# Byte-level BPE writes a printable byte as that character, and the others as those from 256 on.
_PRINTABLE = [byte for byte in range(33, 256) if not 127 <= byte <= 160 and byte != 173]
_BYTE_OF = {chr(byte): byte for byte in _PRINTABLE} | {
    chr(256 + number): byte for number, byte in enumerate(sorted({*range(256)} - {*_PRINTABLE}))
}
_BYTE_LEVEL_SPACE, _BYTE_LEVEL_NEWLINE = chr(256 + ord(" ")), chr(256 + ord("\n"))


def id_type(id_bytes: int) -> np.dtype[Any]:
    """How token ids of this size are stored."""
    return np.dtype(f"<u{id_bytes}")


class Vocabulary:
    def __init__(self, pieces: Sequence[str], eos_id: int | None = None) -> None:
        self.pieces = pieces
        self.eos_id = eos_id

    @cached_property
    def word_start(self) -> str:
        """The character that stands for a space."""
        firsts = Counter(piece[:1] for piece in self.pieces)
        return _BYTE_LEVEL_SPACE if firsts[_BYTE_LEVEL_SPACE] > firsts[WORD_START] else WORD_START

    @property
    def is_byte_level(self) -> bool:
        return self.word_start == _BYTE_LEVEL_SPACE

    @cached_property
    def newline_id(self) -> int | None:
        spelling = _BYTE_LEVEL_NEWLINE if self.is_byte_level else "<0x0A>"
        return next((n for n, piece in enumerate(self.pieces) if piece in (spelling, "\n")), None)

    @cached_property
    def fingerprint(self) -> str:
        return sha256(msgspec.json.encode(self.pieces)).hexdigest()

    @cached_property
    def sentinel_ids(self) -> tuple[int, ...]:
        """The ids of `<extra_id_0>`, `<extra_id_1>` and so on."""
        matches = enumerate(map(_SENTINEL.fullmatch, self.pieces))
        return tuple(n for _, n in sorted((int(match[1]), n) for n, match in matches if match))

    def decode(self, ids: Iterable[int]) -> str:
        """The words that `ids` spell, with single spaces. Padding and end-of-sequence vanish."""
        texts = self._texts
        size = len(self.pieces)
        # A model has spare rows past the vocabulary, and can predict them.
        text = "".join([texts[i] if i < size else "<unk>" for i in ids])
        if not text.isascii():  # Joins the bytes of byte pieces.
            text = text.encode(errors="surrogateescape").decode(errors="replace")
        return " ".join(text.split())

    @cached_property
    def _texts(self) -> list[str]:
        silent = {"<pad>", "<s>", "</s>", "" if self.eos_id is None else self.pieces[self.eos_id]}

        def text(piece: str) -> str:
            if piece in silent:
                return ""
            if self.is_byte_level and all(character in _BYTE_OF for character in piece):
                piece = bytes(map(_BYTE_OF.__getitem__, piece)).decode("ascii", "surrogateescape")
                return f" {piece}" if piece.startswith(("<extra_id_", "<mask>")) else piece
            if byte := _BYTE.fullmatch(piece):
                return bytes.fromhex(byte[1]).decode("ascii", "surrogateescape")
            piece = piece.replace(WORD_START, " ")
            return f" {piece}" if piece.startswith("<extra_id_") else piece

        # What follows the sentinels was added to the tokenizer later, and stands as a word.
        end = max(self.sentinel_ids, default=len(self.pieces)) + 1
        if any(piece.startswith(self.word_start) for piece in self.pieces[end:]):
            end = len(self.pieces)
        return [*map(text, self.pieces[:end]), *(f" {piece} " for piece in self.pieces[end:])]

    def write(self, folder: Folder) -> None:
        folder.write(VOCABULARY, zstandard.compress(msgspec.json.encode(self.pieces), 6))

    @classmethod
    def read(cls, folder: Folder, fingerprint: str, eos_id: int | None = None) -> "Vocabulary":
        try:
            data = zstandard.decompress(folder.read(VOCABULARY))
        except (FileNotFoundError, zstandard.ZstdError):
            data = b""
        if sha256(data).hexdigest() != fingerprint:
            raise StepError(
                f"{folder}/{VOCABULARY} is missing or damaged. "
                "Run the command that made the folder again."
            )
        pieces = msgspec.json.decode(data, type=list[str])
        if eos_id is not None and pieces[eos_id : eos_id + 1] == [MISTAKEN_END]:
            eos_id = next((pieces.index(end) for end in USUAL_ENDS if end in pieces), eos_id)
        return cls(pieces, eos_id)
