"""Letting a hook watch or change attention, in our own T5 and in any model of transformers."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from step_trainer.analysis import Backbone, PackedT5

AttentionHook = Callable[[int, Tensor], None]
"""Gets each encoder layer's number and its attention weights, [example, head, query, key].

It is called after the softmax, and may change the weights in place. The keys are the source's
positions. So are the first queries. A decoder-only target and a start token may follow them.
"""

_SOFTMAXES = (functional.softmax, torch.softmax, Tensor.softmax)


@contextmanager
def watching_attention(
    backbone: Backbone, network: Any, hook: AttentionHook, sources: int
) -> Iterator[None]:
    """Within it, `hook` gets each layer's attention to the `sources` positions of a batch."""
    if isinstance(backbone, PackedT5):
        layers = range(network.config.num_layers)
        backbone.hooks = {("encoder", layer): partial(hook, layer) for layer in layers}
        try:
            yield
        finally:
            backbone.hooks = {}
    else:
        stack = network.get_encoder() if network.config.is_encoder_decoder else network
        mode = _AfterSoftmax(hook, int(backbone.frame.start is not None), sources)
        before = stack.config._attn_implementation
        stack.set_attn_implementation("eager")
        try:
            with (
                stack.register_forward_pre_hook(mode.start),
                stack.register_forward_hook(mode.end),
                mode,
            ):
                yield
        finally:
            stack.set_attn_implementation(before)


class _AfterSoftmax(TorchFunctionMode):
    """In eager attention, the softmaxes of four dimensions are those of the layers, in order."""

    def __init__(self, hook: AttentionHook, first: int, sources: int) -> None:
        self._hook, self._first, self._keys = hook, first, slice(first, first + sources)
        self._layer: int | None = None

    def start(self, *_: object) -> None:
        self._layer = 0

    def end(self, *_: object) -> None:
        self._layer = None

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if self._layer is not None and function in _SOFTMAXES and result.dim() == 4:
            shown = result[..., self._keys].roll(-self._first, 2)
            self._hook(self._layer, shown)
            result[..., self._keys] = shown.roll(self._first, 2)
            self._layer += 1
        return result
