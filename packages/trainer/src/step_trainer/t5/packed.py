"""The backbone for T5. Only attention sees padding; all other layers run on real tokens only."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
from step_trainer.t5.activation_memory import activation_bytes
from step_trainer.t5.decoder import CachedT5Decoder
from step_trainer.t5.head_layout import key_mask, rounded, split_heads
from step_trainer.t5.repacked import repacked_layers
from step_trainer.t5.weights import T5Weights, cross_projections


def is_t5(network: Any) -> bool:
    return network.config.model_type in ("t5", "mt5")


class PackedT5:
    """A `Backbone` for T5, T5 v1.1 and mT5."""

    def __init__(self, setup: Setup) -> None:
        t5 = setup.network
        self._t5 = t5
        self._config = t5.config
        self._prefix_vectors = setup.prefix_vectors
        self._dtype = setup.dtype
        self._compiled = setup.compiled
        dropout = t5.config.dropout_rate if setup.dropout is None else setup.dropout
        self._layers = blocks.T5Layers(t5, setup.dtype, dropout)
        self._weights = T5Weights(t5, setup.dtype)
        # Where kernels are built for each shape, fillers round the sizes up to a few that recur.
        self._rounds_sizes = setup.compiled or hardware.builds_kernels_by_shape(
            t5.device, setup.dtype
        )
        self.frame = Frame(None, setup.eos_id)
        self.token_embeddings: nn.Embedding = t5.shared
        self.hooks: dict[tuple[str, int], blocks.WeightsHook] = {}
        """These get attention's weights, by its kind, `encoder` or `cross`, and its layer."""

    def joined_weights(self) -> list[nn.Parameter]:
        return [module.weight for module in cross_projections(self._t5)]

    def refresh(self) -> None:
        self._weights.refresh()

    def train_on(
        self, micro: MicroBatch, recompute: bool = False, vocabulary: Tensor | None = None
    ) -> TrainingPass:
        with self._watching_heads(micro) as attention:
            if micro.has_targets:
                encoded, decoded = self._teacher_force(micro, recompute)
                loss = self._loss(micro, decoded, vocabulary)
            else:  # The fast recipe starts with steps that train only the encoder.
                tokens = self.token_embeddings(micro.source_ids)
                encoded = self._encode(self._layers, micro, tokens, recompute)
                loss = encoded.new_zeros((), dtype=torch.float32)
        return TrainingPass(loss, encoded, attention)

    def logits(self, micro: MicroBatch) -> Iterator[Tensor]:
        _, decoded = self._teacher_force(micro, recompute=False)
        for rows in torch.split(decoded, kernels.LOGIT_ROWS[decoded.device.type]):
            yield kernels.linear(rows, self._weights.output).float()

    def decoder(self, micro: MicroBatch, beams: int, longest: int) -> Decoder:
        layers = self._layers
        if micro.source_ids.is_cpu and self._dtype == torch.float32 and not self.hooks:
            layers = repacked_layers(self._t5, len(micro.source.real)) or layers
        tokens = self.token_embeddings(micro.source_ids)
        encoded = self._encode(layers, micro, tokens, recompute=False)
        # One at a time, since each is replaced by a smaller one as inputs finish.
        parts = []
        for module in cross_projections(self._t5):
            projected = layers.linear(encoded, module.weight.to(self._dtype))
            (part,) = split_heads(projected, micro.source, layers.heads)
            parts.append(part.contiguous())
        sources = _sources(parts, key_mask(micro.source, self._dtype))
        return CachedT5Decoder(self._t5, layers, self._weights, sources, beams, longest)

    def longest_target(self, source_positions: int) -> int:
        return sys.maxsize

    def padding_cost(self, shape: Shape) -> int:
        return shape.padded_pairs

    def workspace_bytes(self) -> int:
        logits = kernels.LOGIT_ROWS[self._t5.device.type] * self._config.vocab_size
        cast_weights = 0 if self._dtype == torch.float32 else self._t5.num_parameters()
        return int(3 * 4 * logits + self._dtype.itemsize * cast_weights)

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        shape = rounded_shape(shape) if self._rounds_sizes else shape
        return activation_bytes(self._config, self._dtype.itemsize, shape, recompute)

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        """The cache of keys and values if no output stops early, and the encoder's attention."""
        config = self._config
        position = 8 * config.num_decoder_layers * config.num_heads * config.d_kv
        cache = position * (shape.longest_source + beams * shape.longest_target)
        return int(shape.examples * (cache + 12 * config.num_heads * shape.longest_source**2))

    def _loss(self, micro: MicroBatch, decoded: Tensor, vocabulary: Tensor | None) -> Tensor:
        output = self._weights.output
        if vocabulary is None:
            return kernels.summed_cross_entropy(decoded, output, micro.target_ids)
        labels = torch.searchsorted(vocabulary, micro.target_ids)
        return kernels.summed_cross_entropy(decoded, output[vocabulary], labels)

    @contextmanager
    def _watching_heads(self, micro: MicroBatch) -> Iterator[dict[str, Tensor]]:
        """Gives `TrainingPass.attention`, which a pass within the block fills."""
        heads: dict[str, Tensor] = {}

        def keep(name: str, head: int, weights: Tensor) -> None:
            rows, sources = micro.source.real.shape
            queries = micro.target.real.shape[1] if name == "source" else sources
            # Recomputing comes here again, and its tensors must not be held.
            heads.setdefault(name, weights[:rows, head, :queries, :sources])

        if micro.extra_labels and micro.extra_labels.for_attention:
            # A word's head is found halfway up, and its rule above that.
            depth = self._config.num_layers
            head_layer = max(0, min(depth // 2, depth - 2))
            rule_layer = 2 * depth // 3
            source_layer = self._config.num_decoder_layers // 2
            second_head = min(1, self._config.num_heads - 1)
            self.hooks = {
                ("encoder", head_layer): partial(keep, "head", second_head),
                ("encoder", rule_layer): partial(keep, "rule", 0),
                ("cross", source_layer): partial(keep, "source", 0),
            }
        try:
            yield heads
        finally:
            self.hooks = {}

    def _teacher_force(self, micro: MicroBatch, recompute: bool) -> tuple[Tensor, Tensor]:
        """The encoder's last hidden states, and the input of the output layer."""
        start = self._config.decoder_start_token_id
        longest_target = micro.target.real.shape[1]
        first_tokens = micro.target.token_of_slot[::longest_target]
        # The decoder reads each target shifted by one, after the start token.
        shifted = micro.target_ids.roll(1).index_fill_(0, first_tokens, start)
        # One look-up makes one gradient of the embedding matrix, the largest tensor.
        tokens = self.token_embeddings(torch.cat([micro.source_ids, shifted]))
        source_tokens, target_tokens = tokens.split([len(micro.source_ids), len(shifted)])
        encoded = self._encode(self._layers, micro, source_tokens, recompute)

        sources = self._sources_of(encoded, self._grid(micro.source))

        target = self._grid(micro.target)
        bias = self._position_bias(self._t5.decoder, target)
        # Padding follows a sequence's tokens, so the causal mask hides it too.
        bias = bias + bias.new_full(bias.shape[2:], -torch.inf).triu(1)
        decoded = self._run_stack(self._layers, target_tokens, target, bias, sources, recompute)
        return encoded, self._layers.scale_output(decoded)

    def _sources_of(self, encoded: Tensor, grid: Padding) -> list[blocks.Source]:
        """The keys and values of all decoder blocks, from one product."""
        weights = self._weights.source_keys_and_values
        projected = kernels.linear(_with_fillers(encoded, grid), *weights)
        parts = split_heads(projected, grid, self._layers.heads, 2 * len(self._t5.decoder.block))
        if encoded.is_cpu:  # Unfused attention would copy each view, beside the whole.
            parts = [part.contiguous() for part in parts]
        return _sources(parts, key_mask(grid, self._dtype))

    def _encode(
        self, layers: blocks.T5Layers, micro: MicroBatch, tokens: Tensor, recompute: bool
    ) -> Tensor:
        prefixes = self._prefix_vectors(micro)
        if prefixes is not None:
            tokens = torch.cat([prefixes, tokens]).index_select(0, micro.source_order)
        source = self._grid(micro.source)
        bias = self._position_bias(self._t5.encoder, source) + key_mask(source, self._dtype)
        return self._run_stack(layers, tokens, source, bias, (), recompute)

    def _position_bias(self, stack: Any, grid: Padding) -> Tensor:
        positions = torch.arange(grid.real.shape[1], device=grid.real.device)
        return self._layers.position_bias(stack, positions - positions[:, None])[None]

    @hardware.without_cudnn_attention()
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
        stack = self._t5.decoder if sources else self._t5.encoder
        stack_weights = self._weights.decoder if sources else self._weights.encoder
        hidden = _with_fillers(layers.drop(tokens), grid)
        for number, block in enumerate(stack_weights):
            hook = self.hooks.get(("cross" if sources else "encoder", number))
            source = sources[number] if sources else None
            arguments = layers, block, hidden, grid, bias, source
            if recompute:
                hidden = checkpoint(blocks.run_block, *arguments, hook, use_reentrant=False)
            elif self._compiled and not hook:
                hidden = blocks.run_compiled_block(*arguments)
            else:
                hidden = blocks.run_block(*arguments, hook)
        if len(hidden) > len(tokens):  # Drop the fillers.
            hidden = hidden[: len(tokens)]
        return layers.drop(layers.norm(stack.final_layer_norm.weight, hidden))

    def _grid(self, padding: Padding) -> Padding:
        """The rows and positions that attention works on: `padding`, perhaps with fillers."""
        # Only training repeats its shapes, and the hooks of head analysis expect no fillers.
        fill = self._compiled or (self._rounds_sizes and torch.is_grad_enabled())
        return rounded(padding) if fill else padding


def _sources(keys_and_values: Sequence[Tensor], mask: Tensor) -> list[blocks.Source]:
    """One for each decoder block, from tensors in the order of `cross_projections`."""
    pairs = zip(keys_and_values[::2], keys_and_values[1::2], strict=True)
    return [blocks.Source(keys, values, mask) for keys, values in pairs]


def _with_fillers(tokens: Tensor, grid: Padding) -> Tensor:
    fillers = len(grid.slot_of_token) - len(tokens)
    return functional.pad(tokens, (0, 0, 0, fillers)) if fillers else tokens
