"""Masks: which heads lose their attention to which positions. The treatment and its controls."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from step_eval.heads.results import Condition, Head


class Mask(NamedTuple):
    heads: tuple[Head, ...] = ()
    scatter: str | None = None
    """The seed of random positions, which are masked in the place of the prefix."""

    def positions(self, instance: int, prefix_length: int, length: int) -> Sequence[int]:
        """The masked positions of an instance whose `length` includes its prefix."""
        if self.scatter is None:
            return range(prefix_length)
        return Random(f"{self.scatter} {instance}").sample(range(length - 1), prefix_length)


NO_MASK = Mask()

Masks = dict[Condition, list[Mask]]


def draw_masks(
    heads: Sequence[Head], look_up: Sequence[Head], every: Sequence[Head], draws: int, seed: str
) -> Masks:
    """The mask of `heads`, and controls of as many heads out of `look_up` and out of `every`."""
    if not heads:
        return {}
    masks: Masks = {"masked": [Mask(tuple(heads))]}
    pools: dict[Condition, Sequence[Head]] = {
        "other": sorted(set(look_up) - set(heads)),
        "random": every,
    }
    for condition, pool in pools.items():
        for draw in range(draws if len(pool) >= len(heads) else 0):
            own_seed = f"{seed} {condition} {draw}"
            chosen = tuple(sorted(Random(own_seed).sample(pool, len(heads))))
            scatter = own_seed if condition == "random" else None
            masks.setdefault(condition, []).append(Mask(chosen, scatter))
    return masks
