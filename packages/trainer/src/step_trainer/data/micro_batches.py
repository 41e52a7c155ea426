"""A model of the memory that training needs, and the cutting of a step to fit it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch

from step_trainer.backbones.kernels import LOSS_ROWS
from step_trainer.data.examples import Example
from step_trainer.model.model import Model
from step_trainer.settings import RunSettings

# The rest of a card is left to the CUDA context and to the allocator's fragments.
_TENSOR_SHARE = 0.8
_CPU_ACTIVATION_BYTES = 2e9
_LEAST_ACTIVATION_BYTES = 1e8
# Padded query-key pairs that cost about as much time as one more micro-batch does. The figure for
# cards is an estimate: a larger card is a faster one, while launching its kernels costs the same.
_CPU_PADDING = 60_000
_PADDING_PER_GB = 100_000


class Shape(NamedTuple):
    """What the cost of a micro-batch depends on. A source includes its prefix."""

    examples: int = 0
    source_tokens: int = 0
    target_tokens: int = 0
    longest_source: int = 0
    longest_target: int = 0
    real_pairs: int = 0

    def plus(self, source: int, target: int) -> "Shape":
        return Shape(
            self.examples + 1,
            self.source_tokens + source,
            self.target_tokens + target,
            max(self.longest_source, source),
            max(self.longest_target, target),
            self.real_pairs + _pairs(source, target),
        )

    @property
    def padded_pairs(self) -> int:
        return self.examples * _pairs(self.longest_source, self.longest_target) - self.real_pairs


class MemoryModel:
    """Counts the tensors that `Forward` keeps with unfused attention, which keeps the most."""

    def __init__(self, model: Model, dtype: torch.dtype) -> None:
        self._config, self._size = model.t5.config, dtype.itemsize
        sizes = [(p.numel(), p.requires_grad) for p in model.parameters()]
        weights = sum(count for count, _ in sizes)
        trained = [count for count, is_trained in sizes if is_trained]
        copies = weights * self._size if dtype != torch.float32 else 0
        logits = LOSS_ROWS[model.device.type] * self._config.vocab_size
        # Three of the largest gradient: the loss's and the look-up's, or Adafactor's workspace.
        self.fixed_bytes: int = (
            4 * (weights + sum(trained) + 3 * max(trained) + 3 * logits) + copies
        )

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        config, size = self._config, self._size
        inner, heads = config.num_heads * config.d_kv, config.num_heads
        # A sublayer keeps its norm's two fp32 tensors, its input and a dropout mask.
        sublayer = config.d_model * (4 + 4 + size + 1)
        wide_tensors = 1 if config.feed_forward_proj == "relu" else 4
        feed_forward = sublayer + config.d_ff * (wide_tensors * size + 1)
        attention = sublayer + inner * size
        pair = heads * (2 * size + 1)  # The weights before and after dropout, and its mask.
        sources, targets = shape.longest_source, shape.longest_target
        encoder = shape.source_tokens * (attention + feed_forward) + shape.examples * sources * (
            3 * inner * size + sources * pair
        )
        decoder = shape.target_tokens * (2 * attention + feed_forward) + shape.examples * (
            (4 * targets + 2 * sources) * inner * size + targets * (targets + sources) * pair
        )
        # Embeddings and the gradients in flight, then the position biases and their gradients.
        passing = encoder + 2 * decoder + (8 + 12 * heads) * (sources**2 + targets**2)
        if recompute:
            passing += max(encoder, decoder)
            encoder, decoder = (4 * config.d_model * n for n in shape[1:3])
        return int(config.num_layers * encoder + config.num_decoder_layers * decoder + passing)


class Cut(NamedTuple):
    examples: list[Example]
    shape: Shape
    recompute: bool


@dataclass(frozen=True)
class Budget:
    """What one micro-batch may cost."""

    memory: MemoryModel
    activation_bytes: float
    padded_pairs: int
    activation_checkpointing: str
    tuned_prefix: int

    @classmethod
    def of(cls, model: Model, dtype: torch.dtype, run: RunSettings, halvings: int = 0) -> "Budget":
        memory, device = MemoryModel(model, dtype), model.device
        if run.preset == "cpu" or (run.preset == "auto" and device.type == "cpu"):
            free, padding = _CPU_ACTIVATION_BYTES, _CPU_PADDING
        else:
            gigabytes = (
                torch.cuda.get_device_properties(device).total_memory / 2**30
                if run.preset == "auto"
                else int(run.preset.removesuffix("gb"))
            )
            free = _TENSOR_SHARE * gigabytes * 1e9 - memory.fixed_bytes
            free, padding = max(free, _LEAST_ACTIVATION_BYTES), int(gigabytes * _PADDING_PER_GB)
        return cls(
            memory, free / 2**halvings, padding, run.activation_checkpointing, model.prefix_length
        )

    def cut(self, examples: Sequence[Example]) -> list[Cut]:
        """Micro-batches of similar lengths. An example that exceeds the budget stands alone."""
        always = self.activation_checkpointing == "always"
        cuts: list[Cut] = []
        for example in sorted(examples, key=lambda e: -_pairs(*self._lengths(e))):
            lengths = self._lengths(example)
            if cuts and self._allows(grown := cuts[-1].shape.plus(*lengths), always):
                cuts[-1].examples.append(example)
                cuts[-1] = cuts[-1]._replace(shape=grown)
            else:
                shape = Shape().plus(*lengths)
                needed = self.activation_checkpointing == "auto" and not self._allows(shape, False)
                cuts.append(Cut([example], shape, always or needed))
        return cuts

    def _allows(self, shape: Shape, recompute: bool) -> bool:
        fits = self.memory.activation_bytes(shape, recompute) <= self.activation_bytes
        return fits and shape.padded_pairs <= self.padded_pairs

    def _lengths(self, example: Example) -> tuple[int, int]:
        prefix = self.tuned_prefix or len(example.rule_ids)
        return prefix + len(example.source_ids), len(example.target_ids)


def _pairs(source: int, target: int) -> int:
    """Query-key pairs in one head of the encoder's, the decoder's and the cross attention."""
    return source * source + target * (target + source)
