"""The backbone for T5. Only attention sees padding; all other layers run on real tokens only."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from step_trainer import hardware
from step_trainer.backbone import Decoder, Frame, Setup, TrainingPass
from step_trainer.data.cutting import Shape, rounded_shape
from step_trainer.data.micro_batches import MicroBatch, Padding
from step_trainer.t5 import blocks, kernels
from step_trainer.t5.decoder import CachedT5Decoder
from step_trainer.t5.head_layout import HeadLayout, key_mask, rounded
from step_trainer.t5.repacked import repacked_layers
from step_trainer.t5.weights import T5Weights, cross_projections


def is_t5(network: Any) -> bool:
    return network.config.model_type in ("t5", "mt5")


class PackedT5:
    """A `Backbone` for T5, T5 v1.1 and mT5."""

    def __init__(self, setup: Setup) -> None:
        t5, self._prefix_vectors, dtype, dropout, compiled, eos_id, _ = setup
        self._t5, self._config, self.frame = t5, t5.config, Frame(None, eos_id)
        dropout = t5.config.dropout_rate if dropout is None else dropout
        self._layers = blocks.T5Layers(t5, dtype, dropout)
        self._weights, self._dtype, self._compiled = T5Weights(t5, dtype), dtype, compiled
        # Sizes of 1, and unaligned ones, would each be compiled again.
        self._rounded = compiled or hardware.builds_kernels_by_shape(t5.device, dtype)
        self.token_embeddings: nn.Embedding = t5.shared
        self.hooks: dict[tuple[str, int], blocks.WeightsHook] = {}
        """These get attention's weights, by its kind, `encoder` or `cross`, and its layer."""

    def joined_weights(self) -> list[nn.Parameter]:
        return [module.weight for module in cross_projections(self._t5)]

    def train_on(
        self, micro: MicroBatch, recompute: bool = False, vocabulary: Tensor | None = None
    ) -> TrainingPass:
        heads = self._keep_guided_heads(micro) if len(micro.source_guides) else {}
        if not len(micro.target_ids):
            tokens = self.token_embeddings(micro.source_ids)
            encoded = self._encode(self._layers, micro, tokens, recompute)
            return TrainingPass(encoded.new_zeros((), dtype=torch.float32), encoded, heads)
        encoded, decoded = self._teacher_force(micro, recompute)
        output, labels = self._weights.output, micro.target_ids
        if vocabulary is not None:
            output, labels = output[vocabulary], torch.searchsorted(vocabulary, labels)
        return TrainingPass(kernels.summed_cross_entropy(decoded, output, labels), encoded, heads)

    def logits(self, micro: MicroBatch) -> Iterator[Tensor]:
        _, decoded = self._teacher_force(micro, False)
        for rows in torch.split(decoded, kernels.LOGIT_ROWS[decoded.device.type]):
            yield kernels.linear(rows, self._weights.output).float()

    def decoder(self, micro: MicroBatch, beams: int, longest: int) -> Decoder:
        layers = self._layers
        if micro.source_ids.is_cpu and self._dtype == torch.float32 and not self.hooks:
            layers = repacked_layers(self._t5, len(micro.source.real)) or layers
        encoded = self._encode(layers, micro, self.token_embeddings(micro.source_ids), False)
        layout, mask = self._layout(micro.source, 1), key_mask(micro.source, self._dtype)
        # One at a time, since each is replaced by a smaller one as inputs finish.
        parts = [
            layout.split(layers.linear(encoded, module.weight.to(self._dtype)))[0]
            for module in cross_projections(self._t5)
        ]
        sources = [blocks.Source(parts[n], parts[n + 1], mask) for n in range(0, len(parts), 2)]
        return CachedT5Decoder(self._t5, layers, self._weights, sources, beams, longest)

    def longest_target(self, source_positions: int) -> int:
        return sys.maxsize

    def padding_cost(self, shape: Shape) -> int:
        return shape.padded_pairs

    def workspace_bytes(self) -> int:
        copies = self._dtype != torch.float32
        logits = kernels.LOGIT_ROWS[self._t5.device.type] * self._config.vocab_size
        return int(copies * self._t5.num_parameters() * self._dtype.itemsize + 3 * 4 * logits)

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        shape = rounded_shape(shape) if self._rounded else shape
        return _activation_bytes(self._config, self._dtype.itemsize, shape, recompute)

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        """The cache of keys and values if no output stops early, and the encoder's attention."""
        config = self._config
        position = 8 * config.num_decoder_layers * config.num_heads * config.d_kv
        cache = position * (shape.longest_source + beams * shape.longest_target)
        return int(shape.examples * (cache + 12 * config.num_heads * shape.longest_source**2))

    def _keep_guided_heads(self, micro: MicroBatch) -> dict[str, Tensor]:
        """Set the hooks that fill the result in the next pass."""
        heads: dict[str, Tensor] = {}

        def keep(name: str, head: int, weights: Tensor) -> None:
            # Recomputing comes here again, and its tensors must not be held.
            sequences, sources = micro.source.real.shape
            queries = micro.target.real.shape[1] if name == "source" else sources
            heads.setdefault(name, weights[:sequences, head, :queries, :sources])

        # A word's head is found halfway up, and its rule above that.
        depth, second_head = self._config.num_layers, min(1, self._config.num_heads - 1)
        self.hooks = {
            ("encoder", max(0, min(depth // 2, depth - 2))): partial(keep, "head", second_head),
            ("encoder", 2 * depth // 3): partial(keep, "rule", 0),
            ("cross", self._config.num_decoder_layers // 2): partial(keep, "source", 0),
        }
        return heads

    def _teacher_force(self, micro: MicroBatch, recompute: bool) -> tuple[Tensor, Tensor]:
        """The encoder's last hidden states, and the input of the output layer."""
        firsts = micro.target.token_of_slot[:: micro.target.real.shape[1]]
        start = self._config.decoder_start_token_id
        shifted = micro.target_ids.roll(1).index_fill_(0, firsts, start)
        # One look-up makes one gradient of the embedding matrix, the largest tensor.
        tokens = self.token_embeddings(torch.cat([micro.source_ids, shifted]))
        source_tokens, target_tokens = tokens.split([len(micro.source_ids), len(shifted)])
        encoded = self._encode(self._layers, micro, source_tokens, recompute)

        source, target = self._grid(micro.source), self._grid(micro.target)
        parts = self._layout(source, 2 * self._config.num_decoder_layers).split(
            kernels.linear(_with_fillers(encoded, source), *self._weights.source_keys_and_values)
        )
        mask = key_mask(source, self._dtype)
        sources = [blocks.Source(parts[n], parts[n + 1], mask) for n in range(0, len(parts), 2)]
        # Padding follows a sequence's tokens, so the causal mask hides it too.
        bias = self._position_bias(self._t5.decoder, target)
        bias = bias + bias.new_full(bias.shape[2:], -torch.inf).triu(1)
        decoded = self._run_stack(self._layers, target_tokens, target, bias, sources, recompute)
        return encoded, self._layers.scale_output(decoded)

    def _encode(
        self, layers: blocks.T5Layers, micro: MicroBatch, tokens: Tensor, recompute: bool
    ) -> Tensor:
        if (prefixes := self._prefix_vectors(micro)) is not None:
            tokens = torch.cat([prefixes, tokens]).index_select(0, micro.source_order)
        source = self._grid(micro.source)
        bias = self._position_bias(self._t5.encoder, source) + key_mask(source, self._dtype)
        return self._run_stack(layers, tokens, source, bias, (), recompute)

    def _position_bias(self, stack: Any, grid: Padding) -> Tensor:
        positions = torch.arange(grid.real.shape[1], device=grid.real.device)
        return self._layers.position_bias(stack, positions - positions[:, None])[None]

    def _run_stack(
        self,
        layers: blocks.T5Layers,
        tokens: Tensor,
        grid: Padding,
        bias: Tensor,
        sources: Sequence[blocks.Source],
        recompute: bool,
    ) -> Tensor:
        """The decoder if there are `sources`, one for each block, and otherwise the encoder."""
        sequences = blocks.Sequences(self._layout(grid, 1), self._layout(grid, 3), bias)
        hidden = _with_fillers(layers.drop(tokens), grid)
        for number, block in enumerate(self._weights.decoder if sources else self._weights.encoder):
            hook = self.hooks.get(("cross" if sources else "encoder", number))
            arguments = layers, block, hidden, sequences, sources[number] if sources else None
            if recompute:
                hidden = checkpoint(blocks.run_block, *arguments, hook, use_reentrant=False)
            elif self._compiled and not hook:
                hidden = blocks.run_compiled_block(*arguments)
            else:
                hidden = blocks.run_block(*arguments, hook)
        stack = self._t5.decoder if sources else self._t5.encoder
        hidden = hidden[: len(tokens)] if self._rounded else hidden
        return layers.drop(layers.norm(stack.final_layer_norm.weight, hidden))

    def _grid(self, padding: Padding) -> Padding:
        # Only training repeats its shapes, and the hooks of head analysis expect no fillers.
        fill = self._compiled or (self._rounded and torch.is_grad_enabled())
        return rounded(padding) if fill else padding

    def _layout(self, padding: Padding, parts: int) -> HeadLayout:
        return HeadLayout.of(padding, parts, self._config.num_heads, self._dtype)


def _with_fillers(tokens: Tensor, grid: Padding) -> Tensor:
    fillers = len(grid.slot_of_token) - len(tokens)
    return functional.pad(tokens, (0, 0, 0, fillers)) if fillers else tokens


def _activation_bytes(config: Any, size: int, shape: Shape, recompute: bool) -> int:
    """The tensors of `size` bytes an element kept by unfused attention, which keeps the most."""
    inner, heads = config.num_heads * config.d_kv, config.num_heads
    # A sublayer keeps its norm's fp32 input, its own and a dropout mask.
    sublayer = config.d_model * (4 + size + 1)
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
    # A position bias has its buckets, its fp32 values, their cast copy and that one's gradient.
    biases = (8 + (4 + 2 * size) * heads) * (sources**2 + targets**2)
    passing = encoder + 2 * decoder + biases  # The first two: embeddings and gradients in flight.
    # All blocks' keys and values of the source are made at once, and so are their gradients.
    source_cache = 2 * config.num_decoder_layers * shape.examples * sources * inner * size
    passing += source_cache
    if recompute:
        passing += max(encoder, decoder) + source_cache
        encoder, decoder = (4 * config.d_model * n for n in shape[1:3])
    return int(config.num_layers * encoder + config.num_decoder_layers * decoder + passing)
