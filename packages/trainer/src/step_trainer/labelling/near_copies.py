"""Keys that two texts share if labelling one of them makes the other nearly useless."""

import hashlib
import re
from unicodedata import normalize

_WORDS_OF_PROSE = 3
"""In a text with fewer, such as a date or a formula, the numbers and signs are what matters."""
_WORDS_TO_SPARE_ONE = 7

_WORD = re.compile(r"\w+")
_WORD_OF_LETTERS = re.compile(r"[^\W\d]{2,}")
_NUMBER = re.compile(r"\d+(?:[.,:/]\d+)*")


def skeleton(text: str) -> str:
    """`text` without its case and spacing and, if it is prose, its numbers and signs."""
    text = normalize("NFKC", text).casefold()
    if len(_WORD_OF_LETTERS.findall(text)) < _WORDS_OF_PROSE:
        return " ".join(text.split()).rstrip(".!? ")
    return " ".join(_WORD.findall(_NUMBER.sub("0", text)))


def copy_keys(text: str) -> set[int]:
    """Texts share a key if they have the same skeleton, or are long and differ in one word."""
    words = skeleton(text).split()
    keys = {hash_of(" ".join(words))}
    if len(words) >= _WORDS_TO_SPARE_ONE:
        # A sum stands for all the words, and a subtraction leaves one out in constant time.
        hashes = [hash_of(word) for word in words]
        total = sum(hashes)
        keys.add(total)
        keys.update(total - left_out for left_out in hashes)
    return keys


def hash_of(text: str) -> int:
    """64 bits, which are the same in every process."""
    data = text.encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest())
