"""Random transformations for a whole forest, with the distribution of `treeops.RuleSampler`."""

import numpy as np

from step_datagen.forest.ragged import Array
from treeops import Dialect, RuleSampler

NO_RULE = -1

_HALF = np.uint64(32)
_LAST = np.iinfo(np.uint64).max


def random_rows(seed: int, first_row: int, rows: int, columns: int) -> Array:
    """Part of one endless table of random bits.

    An instance's row follows from its place in the corpus, so it does not matter where units are
    cut. NumPy promises to keep this raw stream, unlike its distributions, from release to release.
    """
    bits: Array = np.random.PCG64(seed).advance(first_row * columns).random_raw((rows, columns))
    return bits


def below(bits: Array, limits: Array | int) -> Array:
    """Uniform whole numbers under `limits`, from the low half of `bits`."""
    scaled = (bits & np.uint64(0xFFFFFFFF)) * np.asarray(limits, np.uint64)
    numbers: Array = (scaled >> _HALF).astype(int)
    return numbers


def columns_needed(relation_count: int) -> int:
    return 2 + 2 * relation_count


def sample_rules(present: Array, bits: Array, operation_count: int, dialect: Dialect) -> Array:
    """For each instance and relation, an operation or `NO_RULE`.

    `present` says which relations each instance's sentence has.
    """
    present_bits, extra_bits = np.split(bits[:, 2:], 2, axis=1)
    available = ~present if dialect == "paper" else np.ones_like(present)
    present_count = 1 + below(bits[:, 0], np.minimum(present.sum(1), RuleSampler.MOST_RULES))
    room = np.minimum(available.sum(1), RuleSampler.MOST_RULES - present_count)
    extra_count = below(bits[:, 1], 1 + room)
    chosen = _choose(present, present_count, present_bits) | _choose(
        available, extra_count, extra_bits
    )
    rules = np.full(present.shape, NO_RULE)
    rules[chosen] = below(present_bits[chosen], operation_count)
    return rules


def _choose(candidates: Array, counts: Array, bits: Array) -> Array:
    """In each row, `counts` of the candidates: those with the least high half of `bits`."""
    columns = np.arange(candidates.shape[1], dtype=np.uint64)  # They break ties.
    keys = np.where(candidates, bits >> _HALF << _HALF | columns, _LAST)
    greatest = np.sort(keys, axis=1)[np.arange(len(keys)), counts - 1]
    chosen: Array = (keys <= greatest[:, None]) & (counts > 0)[:, None]
    return chosen
