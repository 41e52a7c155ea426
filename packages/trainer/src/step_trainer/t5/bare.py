"""A T5's weights without transformers, whose import takes over half of the time to start."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from step_trainer.formats.t5_config import T5Config

_SHARED = "shared.weight"
_OUTPUT = "lm_head.weight"


class BareT5(nn.Module):
    """Holds weights under transformers' names. That is enough for `PackedT5` to decode."""

    encoder: Any
    decoder: Any

    def __init__(self, config: T5Config, tensors: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.config = config
        self.shared = nn.Embedding(config.vocab_size, config.d_model, _weight=tensors[_SHARED])
        for name in config.weight_shapes():
            self._module_of(name).weight = nn.Parameter(tensors[name])
        output = nn.Parameter(tensors[_OUTPUT]) if _OUTPUT in tensors else self.shared.weight
        self._module_of(_OUTPUT).weight = output
        self.encoder.is_decoder = False
        self.decoder.is_decoder = True

    @property
    def device(self) -> torch.device:
        return self.shared.weight.device

    def _module_of(self, weight_name: str) -> Any:
        module: Any = self
        for name in weight_name.split(".")[:-1]:
            if not hasattr(module, name):
                module.add_module(name, nn.ModuleList())
            module = getattr(module, name)
        return module
