"""The network in PyTorch, for training. `export` gives the weights that the parser runs."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn.functional import embedding, relu

from step_datagen.parsers.embedded.features import FIRST_PIECE, Features
from step_datagen.parsers.embedded.model import Lexicon
from step_datagen.parsers.embedded.network import FARTHEST, LAYERS
from step_datagen.parsers.training.rows import HEAD, SPELLING

_DROPOUT = 0.33


class Scores(NamedTuple):
    arcs: Tensor
    relations: Tensor
    """Given the gold head."""
    tags: Tensor
    starts: Tensor


class TorchNetwork(nn.Module):
    def __init__(
        self, width: int, lexicon: Lexicon, pretrained: Tensor | None, table_rows: Tensor
    ) -> None:
        super().__init__()
        state, scorer = width, 3 * width // 4
        self.pretrained, self.table_rows = pretrained, table_rows
        # The pre-trained vectors stay fixed. Their projection is learnt, and so it also fits
        # the words that the treebank lacks.
        if pretrained is not None:
            self.projection = nn.Linear(pretrained.shape[1], width, bias=False)
        self.table = nn.Parameter(torch.zeros(Features(lexicon.pieces).table_size, width))
        self.table.data[:FIRST_PIECE].normal_(0, 0.1)
        self.lstms = nn.ModuleList(
            nn.LSTM(2 * state if layer else width, state, bidirectional=True, batch_first=True)
            for layer in range(LAYERS)
        )
        for name, parameter in self.lstms.named_parameters():
            if "bias_ih" in name:
                parameter.data[state : 2 * state] += 1  # The forget gate starts open.
        self.linear = nn.ModuleDict(
            {
                "arc": nn.Linear(2 * state, 2 * scorer),
                "query": nn.Linear(scorer, scorer),
                "pair": nn.Linear(2 * state, 2 * scorer),
                "relation": nn.Linear(scorer, len(lexicon.relations)),
                "tag": nn.Linear(2 * state, len(lexicon.tags)),
                "start": nn.Linear(2 * state, 1),
            }
        )
        self.get_parameter("linear.query.weight").data.zero_()
        self.arc_distance = nn.Parameter(torch.zeros(2 * FARTHEST + 1))
        self.pair_distance = nn.Parameter(torch.zeros(2 * FARTHEST + 1, scorer))

    def forward(self, rows: Tensor) -> Scores:
        linear = self.linear
        states = self._embed(rows[..., SPELLING])
        for layer, lstm in enumerate(self.lstms):
            output = lstm(self._drop_features(states, 1 if layer else 0.7))[0]
            states = states + output if layer else output
        states = self._drop_features(states, 1)

        places = torch.arange(rows.shape[1])
        dependents, heads = self._drop_features(relu(linear["arc"](states)), 0.6).chunk(2, -1)
        arcs = linear["query"](dependents) @ heads.transpose(1, 2)
        arcs = arcs + self.arc_distance[_distances(places - places[:, None])]

        as_dependent, as_head = linear["pair"](states).chunk(2, -1)
        gold_heads = (places + rows[..., HEAD])[..., None].expand_as(as_head)
        distances = embedding(_distances(rows[..., HEAD]), self.pair_distance)
        pairs = relu(as_dependent + as_head.gather(1, gold_heads) + distances)
        return Scores(
            arcs,
            linear["relation"](self._drop_features(pairs, 0.4)),
            linear["tag"](states),
            linear["start"](states)[..., 0],
        )

    def _embed(self, spellings: Tensor) -> Tensor:
        distinct, places = torch.unique(spellings, return_inverse=True)
        table_rows = self.table_rows[distinct]
        learnt = torch.split(embedding(table_rows, self.table), [2, 3, 3], 1)
        pieces, affixes, shape = (embedding(places, part.sum(1)) for part in learnt)
        word = self._drop_words(pieces, 0.4)
        if self.pretrained is not None:
            projected = self.projection(self.pretrained[table_rows[:, :2]].mean(1))
            word = self._drop_words(word + embedding(places, projected), 0.12)
        return word + self._drop_words(affixes, 0.2) + shape

    def _drop_words(self, vectors: Tensor, rate: float) -> Tensor:
        return self._drop(vectors, (vectors.shape[0], vectors.shape[1], 1), rate)

    def _drop_features(self, vectors: Tensor, share: float) -> Tensor:
        """One mask for a whole row, which also spares the CPU most of the random numbers."""
        return self._drop(vectors, (vectors.shape[0], 1, vectors.shape[2]), share * _DROPOUT)

    def _drop(self, vectors: Tensor, mask_shape: tuple[int, ...], rate: float) -> Tensor:
        return vectors * ((torch.rand(mask_shape) > rate).to(vectors.dtype) / (1 - rate))

    @torch.no_grad()
    def export(self) -> dict[str, NDArray[np.generic]]:
        """The table in 8 bits with a scale for each row, and all else in 16."""
        table = self.table.clone()
        if self.pretrained is not None:
            table[: len(self.pretrained)] += self.projection(self.pretrained) / 2
        scale = (table.abs().amax(1, keepdim=True) / 127).clamp(min=1e-4).half()
        weights = {
            "table_scale": scale,
            "arc_distance": self.arc_distance,
            "pair_distance": self.pair_distance,
        }
        for name, linear in self.linear.items():
            weights[name] = linear.get_parameter("weight").T
            weights[f"{name}_bias"] = linear.get_parameter("bias")
        for layer, lstm in enumerate(self.lstms):
            weights[f"lstm{layer}"] = torch.stack([_gates(lstm, "l0"), _gates(lstm, "l0_reverse")])
        return {"table": (table / scale).round().to(torch.int8).numpy()} | {
            name: weight.half().contiguous().numpy() for name, weight in weights.items()
        }


def _distances(offsets: Tensor) -> Tensor:
    return offsets.clamp(-FARTHEST, FARTHEST) + FARTHEST


def _gates(lstm: nn.Module, direction: str) -> Tensor:
    inputs, previous, input_bias, previous_bias = (
        lstm.get_parameter(f"{name}_{direction}")
        for name in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
    )
    sources = torch.cat([inputs, previous, (input_bias + previous_bias)[:, None]], 1)
    enter, forget, candidate, show = sources.T.chunk(4, 1)
    return torch.stack([enter, forget, show, candidate])
