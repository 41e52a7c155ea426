"""Which split a sentence belongs to."""

from collections.abc import Sequence
from hashlib import blake2b

from step_datagen.formats.manifest import Split


def split_of(forms: Sequence[str], share: float) -> Split:
    """The split of a sentence, by a hash of its text. Dev and test get `share` of all each.

    Spaces do not count, so a duplicate lands in the same split whatever the seed, the objective
    or the parser's idea of a word.
    """
    text = "".join(forms).replace(" ", "")
    place = int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), "big") / 2**64
    if place < share:
        return "dev"
    return "test" if place >= 1 - share else "train"
