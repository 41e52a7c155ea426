"""T5's layers for decoding in fp32 on a CPU, where a pass mostly waits for its weights to be read.

They keep a second copy of the weights. benchmarks/trainer/test_serving.py measures the gain.
"""

from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from step_datagen.graphs import open_session
from step_trainer.t5 import kernels, sparse_relu
from step_trainer.t5.blocks import T5Layers
from step_trainer.t5.shortlist import ShortlistedLogits
from step_trainer.t5.weights import Sublayer

_FEW_TOKENS = 48
_LARGEST_NETWORK_BYTES = 1e9
_INPUTS_WORTH_REPACKING = 32

_repacked: WeakKeyDictionary[Any, tuple[object, "RepackedLayers"]] = WeakKeyDictionary()


def repacked_layers(t5: Any, inputs: int) -> "RepackedLayers | None":
    """Those for the present weights. Repacking takes a second, so a first few inputs get none."""
    weights = list(t5.parameters())
    # An optimizer's updates of flat weights leave no trace in their versions.
    is_training = any(weight.grad is not None for weight in weights)
    if is_training or sum(weight.nbytes for weight in weights) > _LARGEST_NETWORK_BYTES:
        _repacked.pop(t5, None)
        return None
    versions = [(weight.untyped_storage(), weight._version) for weight in weights]
    known_versions, layers = _repacked.get(t5, (None, None))
    if known_versions == versions:
        return layers
    layers = RepackedLayers(t5)
    _repacked[t5] = versions, layers
    return layers if inputs >= _INPUTS_WORTH_REPACKING else None


class RepackedLayers(T5Layers):
    """Each matrix is repacked when it is first used."""

    def __init__(self, t5: Any) -> None:
        super().__init__(t5, torch.float32, 0.0)
        self._product = cache(_product)
        self._transposed = cache(lambda weight: weight.T.contiguous())
        self._shortlisted = cache(lambda weight: ShortlistedLogits(weight.numpy(force=True)))

    def linear(self, inputs: Tensor, *weights: Tensor) -> Tensor:
        if torch.get_num_threads() > 1:  # ONNX Runtime's product runs on a single thread.
            return kernels.linear(inputs, *weights)
        return torch.from_numpy(self._product(*weights).run(None, {"inputs": inputs.numpy()})[0])

    def feed_forward(self, sublayer: Sublayer, hidden: Tensor) -> Tensor:
        if not self._is_relu:
            return super().feed_forward(sublayer, hidden)
        wide = self.project_in(sublayer, hidden)
        return sparse_relu.narrowed(wide, self._transposed(*sublayer.after))

    def logits(self, decoded: Tensor, weight: Tensor, greedy: bool) -> Tensor:
        if not greedy or len(decoded) > _FEW_TOKENS:
            return self.linear(decoded, weight)
        return torch.from_numpy(self._shortlisted(weight)(decoded.numpy()))

    def attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, *_: Any) -> Tensor:
        return functional.scaled_dot_product_attention(query, key, value, bias, scale=1.0)

    def norm(self, weight: Tensor, hidden: Tensor) -> Tensor:
        # On a few tokens, the time goes into starting operations, which NumPy does sooner.
        rows = hidden.numpy()
        scales = (np.vecdot(rows, rows) / len(weight) + self._epsilon) ** -0.5
        return torch.from_numpy(rows * scales[:, None]).mul_(weight)


def _product(*weights: Tensor) -> Any:
    """ONNX Runtime packs a matrix once, and torch at each call: for 6 tokens, twice as fast."""
    matrix = torch.cat(weights) if len(weights) > 1 else weights[0].contiguous()
    return open_session("product", {"weights": matrix.numpy(force=True)}, keep_memory=False)
