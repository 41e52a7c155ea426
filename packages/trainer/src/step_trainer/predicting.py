"""Greedy and beam decoding for any backbone. Inputs that have finished leave the batch."""

from collections.abc import Iterator, Sequence

import torch

from step_datagen.batches.cutting import Shape, split_to_fit
from step_trainer.backbone import Backbone, Decoder
from step_trainer.hardware import tensor_memory

# Dropping rows copies the cache, so it waits until this share of them has finished.
_FINISHED_SHARE = 0.125
_MOST_ROWS = {"cpu": 128, "cuda": 1024}
_CPU_CACHE_BYTES = 2e9


def cache_bytes(device: torch.device, preset: str, held_bytes: int) -> float:
    """The memory for one batch's cache, beside the `held_bytes` of weights and gradients."""
    if (memory := tensor_memory(device, preset)) is None:
        return _CPU_CACHE_BYTES
    # Dropping finished rows holds the cache twice for a moment.
    return (memory - held_bytes) / 3


def decoding_batches(
    backbone: Backbone,
    device: torch.device,
    lengths: Sequence[tuple[int, int]],
    beams: int,
    room: float,
) -> Iterator[list[int]]:
    """The inputs' indices, longest first, in batches whose cache fits even if none stops early.

    `lengths` has each input's source positions and its length limit.
    """

    def fits(shape: Shape) -> bool:
        few_enough = shape.examples * beams <= _MOST_ROWS[device.type]
        return few_enough and backbone.decoding_bytes(shape, beams) <= room

    order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
    return (batch for batch, _ in split_to_fit(order, lengths.__getitem__, fits))


def greedy(decoder: Decoder, limits: Sequence[int]) -> list[list[int]]:
    """Each input's most likely token at each position, up to its limit."""
    outputs: list[list[int]] = [[] for _ in limits]
    inputs, tokens = list(range(len(limits))), decoder.start
    finished = [False] * len(limits)
    while True:
        tokens = decoder.step(tokens).max(-1).indices
        for n, token in zip(inputs, tokens.tolist(), strict=True):
            if not finished[n]:
                outputs[n].append(token)
                finished[n] = token == decoder.eos_id or len(outputs[n]) == limits[n]
        active = [row for row, n in enumerate(inputs) if not finished[n]]
        if not active:
            return outputs
        if len(active) <= (1 - _FINISHED_SHARE) * len(inputs):
            rows = torch.tensor(active, device=tokens.device)
            decoder.keep(rows, rows)
            inputs, tokens = [inputs[row] for row in active], tokens[rows]


def beam_search(decoder: Decoder, limits: Sequence[int], beams: int) -> list[list[int]]:
    """Each input's best output under beam search, up to its limit."""
    searches = active = [_Search(beams, limit, decoder) for limit in limits]
    tokens, device = decoder.start, decoder.start.device
    while True:
        scores = torch.tensor([search.scores for search in active], device=device)
        totals = decoder.step(tokens).log_softmax(-1, dtype=torch.float32) + scores.view(-1, 1)
        vocabulary = totals.shape[1]
        # Each beam has one way to end, so among twice as many candidates enough go on.
        best = totals.view(len(active), -1).topk(2 * beams)
        kept, rows = [], []
        for n, search in enumerate(active):
            choices = [divmod(index, vocabulary) for index in best.indices[n].tolist()]
            if parents := search.advance(best.values[n].tolist(), choices):
                kept.append(n)
                rows += [n * beams + parent for parent in parents]
        if not kept:
            return [search.ended[0][1] for search in searches]
        inputs = torch.tensor(kept, device=device) if len(kept) < len(active) else None
        decoder.keep(torch.tensor(rows, device=device), inputs)
        active = [active[n] for n in kept]
        tokens = torch.tensor([ids[-1] for s in active for ids in s.running], device=device)


class _Search:
    """One input's beams. Scores and stopping are those of transformers' default beam search."""

    def __init__(self, beams: int, limit: int, decoder: Decoder) -> None:
        self._beams, self._limit, self._eos_id = beams, limit, decoder.eos_id
        self._forced = decoder.forced
        self.running: list[list[int]] = [[] for _ in range(beams)]
        self.scores = [0.0] + [-torch.inf] * (beams - 1)
        self.ended: list[tuple[float, list[int]]] = []

    def advance(self, scores: list[float], choices: list[tuple[int, int]]) -> list[int]:
        """Take the best (beam, token) choices. Returns each new beam's parent; none when done."""
        length = len(self.running[0]) + 1
        active = []
        for rank, (score, (parent, token)) in enumerate(zip(scores, choices, strict=True)):
            ids = [*self.running[parent], token]
            if token != self._eos_id and length < self._limit:
                active.append((score, parent, ids))
            elif rank < self._beams:
                self.ended.append((score / (self._forced + length), ids))
        self.ended = sorted(self.ended, key=lambda ended: -ended[0])[: self._beams]
        full = len(self.ended) == self._beams
        if not active or (full and active[0][0] / (self._forced + length) <= self.ended[-1][0]):
            return []
        del active[self._beams :]
        self.scores = [score for score, _, _ in active]
        self.running = [ids for _, _, ids in active]
        return [parent for _, parent, _ in active]
