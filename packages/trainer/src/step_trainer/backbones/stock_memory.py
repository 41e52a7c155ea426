"""The memory of a stock transformers model. We do not know its layers, so we measure them."""

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from step_trainer.backbones.backbone import Backbone, Setup
from step_trainer.data.examples import EncodedExample, collate
from step_trainer.data.micro_batches import Shape

_SHORT, _LONG = 4, 12
# Unfused attention keeps its weights before and after dropout, and the dropout's mask.
_BYTES_FOR_A_PAIR = 12


class _TokenBytes(NamedTuple):
    """What the backward pass keeps for one token."""

    source: int
    target: int


_measured: WeakKeyDictionary[Any, dict[tuple[torch.dtype, int], _TokenBytes]] = WeakKeyDictionary()


class StockMemory:
    def __init__(
        self, setup: Setup, make: Callable[[Setup], Backbone], attention_heads: tuple[int, int]
    ) -> None:
        self._setup, self._make, (self._layers, self._heads) = setup, make, attention_heads
        self._tokens, self._width = setup.network.get_input_embeddings().weight.shape
        self._stacks = 2 if setup.network.config.is_encoder_decoder else 1
        self._token_bytes: _TokenBytes | None = None

    def workspace_bytes(self) -> int:
        self._per_token()  # Now, and not later in the thread that cuts batches during a step.
        cast = self._setup.dtype != torch.float32
        return int(cast * self._setup.dtype.itemsize * self._setup.network.num_parameters())

    def activation_bytes(self, shape: Shape, sources: int, targets: int, recompute: bool) -> int:
        """For a micro-batch with that many positions, padding included."""
        per_token, logits = self._per_token(), 4 * self._tokens
        length = shape.longest if self._stacks == 1 else shape.longest_source + shape.longest_target
        pairs = shape.examples * self._heads * (length + 1) ** 2 * _BYTES_FOR_A_PAIR
        kept = sources * per_token.source + targets * (per_token.target - logits)
        layer = kept / self._layers + pairs
        # The backward pass of a layer takes as much again. So do the logits', twice.
        layers = 2 * layer + 4 * self._width * self._layers * (sources + targets) * self._stacks
        return int((layers if recompute else (self._layers + 1) * layer) + 3 * logits * targets)

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        cache = 8 * self._layers * self._width * (shape.longest_source + shape.longest_target)
        reading = shape.longest_source * (
            80 * self._width + 12 * self._heads * shape.longest_source
        )
        return int(shape.examples * beams * (cache + reading + 12 * self._tokens))

    def _per_token(self) -> _TokenBytes:
        if self._token_bytes is None:
            network = self._setup.network
            key = self._setup.dtype, sum(weight.requires_grad for weight in network.parameters())
            if key not in (known := _measured.setdefault(network, {})):
                least = self._kept_bytes(_SHORT, _SHORT)
                longer = self._kept_bytes(_LONG, _SHORT), self._kept_bytes(_SHORT, _LONG)
                known[key] = _TokenBytes(*((size - least) // (_LONG - _SHORT) for size in longer))
            self._token_bytes = known[key]
        return self._token_bytes

    def _kept_bytes(self, source: int, target: int) -> int:
        device, kept = self._setup.network.device, set[torch.UntypedStorage]()
        rule = torch.zeros(1, self._width, device=device, requires_grad=True)
        backbone = self._make(self._setup._replace(prefix_vectors=lambda _: rule, dropout=0.1))
        micro = collate([EncodedExample([(0, 0)], [0] * source, [0] * target)], 0).to(device)

        def keep(tensor: Tensor) -> Tensor:
            kept.add(tensor.untyped_storage())
            return tensor.detach()

        with (
            torch.enable_grad(),
            torch.random.fork_rng([device] if device.type == "cuda" else []),
            torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor),
        ):
            backbone.train_on(micro)
        return sum(storage.nbytes() for storage in kept)
