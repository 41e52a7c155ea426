"""Greedy and beam decoding with a cache. Inputs that have finished leave the batch."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from step_trainer.backbones.packed_t5 import Forward, Heads

_CACHE_GROWTH = 32
# Dropping rows copies the cache, so it waits until this share of them has finished.
_FINISHED_SHARE = 0.125
_MOST_ROWS = {"cpu": 128, "cuda": 1024}
_CPU_CACHE_BYTES = 2e9


def batches(
    config: Any, device: torch.device, lengths: Sequence[int], limits: Sequence[int], beams: int
) -> Iterator[list[int]]:
    """The inputs' indices, longest first, in batches whose cache fits even if none stops early."""
    position_bytes = 8 * config.num_decoder_layers * config.num_heads * config.d_kv
    room = _CPU_CACHE_BYTES
    if device.type == "cuda":
        room = torch.cuda.get_device_properties(device).total_memory / 4
    order = sorted(range(len(lengths)), key=lambda n: (-lengths[n], -limits[n]))
    start = 0
    while start < len(order):
        length, limit = lengths[order[start]], limits[order[start]]
        needed = position_bytes * (length + beams * limit) + 12 * config.num_heads * length**2
        fitting = min(_MOST_ROWS[device.type] // beams, int(room / needed))
        yield order[start : start + max(fitting, 1)]
        start += max(fitting, 1)


class Decoder:
    """The decoder, one position at a time. Each input has `beams` adjacent rows."""

    def __init__(
        self, forward: Forward, encoded: Tensor, source: Heads, beams: int, longest: int
    ) -> None:
        self._forward, self._beams, self._position = forward, beams, 0
        self._stack, config = forward.t5.decoder, forward.config
        self._bias = forward.position_bias(self._stack, longest, last_only=True)
        self._source_mask = source.key_mask
        crosses = [block.layer[1].EncDecAttention for block in self._stack.block]
        # Keys and values in turn. The beams of one input share those of its source.
        self._source = [
            source.split(forward.linear(p, encoded)) for c in crosses for p in (c.k, c.v)
        ]
        shape = len(source.key_mask) * beams, config.num_heads, 0, config.d_kv
        self._past = [encoded.new_empty(shape) for _ in self._source]
        self.start = torch.full(shape[:1], config.decoder_start_token_id, device=encoded.device)
        self.eos_id: int = config.eos_token_id

    def step(self, tokens: Tensor) -> Tensor:
        """The logits of what follows each row's newest token."""
        forward, at = self._forward, self._position
        if at == self._past[0].shape[2]:
            for n, past in enumerate(self._past):
                self._past[n] = torch.nn.functional.pad(
                    past, (0, 0, 0, max(_CACHE_GROWTH, at // 4))
                )
        rows, heads, _, width = self._past[0].shape
        bias = self._bias[..., -at - 1 :].clone()
        hidden = forward.t5.shared(tokens)
        for n, block in enumerate(self._stack.block):
            own, normed = (
                block.layer[0].SelfAttention,
                forward.norm(block.layer[0].layer_norm, hidden),
            )
            keys, values = (past[:, :, : at + 1] for past in self._past[2 * n : 2 * n + 2])
            keys[:, :, at] = forward.linear(own.k, normed).view(rows, heads, width)
            values[:, :, at] = forward.linear(own.v, normed).view(rows, heads, width)
            query = forward.linear(own.q, normed).view(rows, heads, 1, width)
            mixed = forward.attend(query, keys, values, bias)
            hidden = hidden + forward.linear(own.o, mixed.reshape(rows, -1))

            cross = block.layer[1].EncDecAttention
            query = forward.linear(cross.q, forward.norm(block.layer[1].layer_norm, hidden))
            query = query.view(-1, self._beams, heads, width).transpose(1, 2)
            keys, values = self._source[2 * n : 2 * n + 2]
            mixed = forward.attend(query, keys, values, self._source_mask).transpose(1, 2)
            hidden = hidden + forward.linear(cross.o, mixed.reshape(rows, -1))
            hidden = forward.feed_forward(block.layer[2], hidden)
        self._position += 1
        return forward.logits(forward.norm(self._stack.final_layer_norm, hidden))

    def keep_rows(self, rows: Tensor) -> None:
        for n, past in enumerate(self._past):
            self._past[n] = past.index_select(0, rows)

    def keep_inputs(self, inputs: Tensor) -> None:
        self._source_mask = self._source_mask[inputs]
        for n, source in enumerate(self._source):
            self._source[n] = source.index_select(0, inputs)


def greedy(decoder: Decoder, limits: Sequence[int]) -> list[list[int]]:
    outputs: list[list[int]] = [[] for _ in limits]
    inputs, tokens = list(range(len(limits))), decoder.start
    finished = [False] * len(limits)
    while True:
        tokens = decoder.step(tokens).max(-1).indices
        for n, token in zip(inputs, tokens.tolist(), strict=True):
            if not finished[n]:
                outputs[n].append(token)
                finished[n] = token == decoder.eos_id or len(outputs[n]) == limits[n]
        going = [row for row, n in enumerate(inputs) if not finished[n]]
        if not going:
            return outputs
        if len(going) <= (1 - _FINISHED_SHARE) * len(inputs):
            rows = torch.tensor(going, device=tokens.device)
            decoder.keep_rows(rows)
            decoder.keep_inputs(rows)
            inputs, tokens = [inputs[row] for row in going], tokens[rows]


def beam_search(decoder: Decoder, limits: Sequence[int], beams: int) -> list[list[int]]:
    searches = going = [_Search(beams, limit, decoder.eos_id) for limit in limits]
    tokens, device = decoder.start, decoder.start.device
    while True:
        scores = torch.tensor([search.scores for search in going], device=device)
        totals = decoder.step(tokens).log_softmax(-1, dtype=torch.float32) + scores.view(-1, 1)
        vocabulary = totals.shape[1]
        # Each beam has one way to end, so among twice as many candidates enough go on.
        best = totals.view(len(going), -1).topk(2 * beams)
        kept, rows = [], []
        for n, search in enumerate(going):
            choices = [divmod(index, vocabulary) for index in best.indices[n].tolist()]
            if parents := search.advance(best.values[n].tolist(), choices):
                kept.append(n)
                rows += [n * beams + parent for parent in parents]
        if not kept:
            return [search.ended[0][1] for search in searches]
        decoder.keep_rows(torch.tensor(rows, device=device))
        if len(kept) < len(going):
            decoder.keep_inputs(torch.tensor(kept, device=device))
            going = [going[n] for n in kept]
        tokens = torch.tensor([ids[-1] for s in going for ids in s.running], device=device)


class _Search:
    """One input's beams. Scores and stopping are those of transformers' default beam search."""

    def __init__(self, beams: int, limit: int, eos_id: int) -> None:
        self._beams, self._limit, self._eos_id = beams, limit, eos_id
        self.running: list[list[int]] = [[] for _ in range(beams)]
        self.scores = [0.0] + [-torch.inf] * (beams - 1)
        self.ended: list[tuple[float, list[int]]] = []

    def advance(self, scores: list[float], choices: list[tuple[int, int]]) -> list[int]:
        """Take the best (beam, token) choices. Returns each new beam's parent; none when done."""
        length = len(self.running[0]) + 1
        going = []
        for rank, (score, (parent, token)) in enumerate(zip(scores, choices, strict=True)):
            ids = [*self.running[parent], token]
            if token != self._eos_id and length < self._limit:
                going.append((score, parent, ids))
            elif rank < self._beams:
                self.ended.append((score / length, ids))
        self.ended = sorted(self.ended, key=lambda ended: -ended[0])[: self._beams]
        full = len(self.ended) == self._beams
        if not going or (full and going[0][0] / length <= self.ended[-1][0]):
            return []
        del going[self._beams :]
        self.scores = [score for score, _, _ in going]
        self.running = [ids for _, _, ids in going]
        return [parent for _, parent, _ in going]
