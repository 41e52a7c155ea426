"""The backbone for T5. Only attention sees padding; all other layers run on real tokens only."""

import sys
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from step_trainer.backbones import hardware, kernels
from step_trainer.backbones.backbone import AttentionHook, Decoder, Frame, Setup, TrainingPass
from step_trainer.backbones.t5 import t5_memory
from step_trainer.backbones.t5.head_layout import HeadLayout, key_mask, rounded
from step_trainer.backbones.t5.t5_blocks import Sequences, Source, run_block, run_compiled_block
from step_trainer.backbones.t5.t5_decoder import CachedT5Decoder
from step_trainer.backbones.t5.t5_layers import T5Layers, T5Weights, WeightsHook, cross_projections
from step_trainer.data.examples import MicroBatch, Padding
from step_trainer.data.micro_batches import Shape

_Hooks = dict[tuple[str, int], WeightsHook]
"""By the kind of attention, `encoder` or `cross`, and its layer."""


class PackedT5:
    """A `Backbone` for T5, T5 v1.1 and mT5."""

    takes_guides = True

    def __init__(self, setup: Setup) -> None:
        t5, self._prefix_vectors, dtype, dropout, compiled, eos_id, _ = setup
        self._t5, self._config, self.frame = t5, t5.config, Frame(None, eos_id)
        dropout = t5.config.dropout_rate if dropout is None else dropout
        self._layers = T5Layers(t5, dtype, dropout)
        self._weights, self._dtype, self._compiled = T5Weights(t5, dtype), dtype, compiled
        self._rounded = compiled or hardware.builds_kernels_by_shape(t5.device, dtype)
        self.token_embeddings: nn.Embedding = t5.shared
        self.attention_heads: tuple[int, int] = t5.config.num_layers, t5.config.num_heads

    def side_by_side(self) -> list[nn.Parameter]:
        return [module.weight for module in cross_projections(self._t5)]

    def train_on(
        self, micro: MicroBatch, recompute: bool = False, vocabulary: Tensor | None = None
    ) -> TrainingPass:
        heads: dict[str, Tensor] = {}

        def keep(name: str, head: int, weights: Tensor) -> None:
            # Recomputing comes here again, and its tensors must not be held.
            sequences, sources = micro.source.real.shape
            queries = micro.target.real.shape[1] if name == "source" else sources
            heads.setdefault(name, weights[:sequences, head, :queries, :sources])

        hooks: _Hooks = {}
        if len(micro.source_guides):
            # A word's head is found halfway up, and its rule above that.
            depth, last_head = self._config.num_layers, self._config.num_heads - 1
            hooks["encoder", max(0, min(depth // 2, depth - 2))] = partial(
                keep, "head", min(1, last_head)
            )
            hooks["encoder", 2 * depth // 3] = partial(keep, "rule", 0)
            hooks["cross", self._config.num_decoder_layers // 2] = partial(keep, "source", 0)
        if self._compiled:
            torch.compiler.cudagraph_mark_step_begin()  # type: ignore[no-untyped-call]
        if not len(micro.target_ids):
            tokens = self.token_embeddings(micro.source_ids)
            encoded = self._encode(micro, tokens, recompute, hooks)
            return TrainingPass(encoded.new_zeros((), dtype=torch.float32), encoded, heads)
        encoded, decoded = self._teacher_force(micro, recompute, hooks)
        loss = kernels.output_loss(decoded, self._weights.output, micro.target_ids, vocabulary)
        return TrainingPass(loss, encoded, heads)

    def logits(self, micro: MicroBatch, hook: AttentionHook | None = None) -> Iterator[Tensor]:
        _, decoded = self._teacher_force(micro, False, self._on_each_layer(hook))
        for rows in torch.split(decoded, kernels.LOGIT_ROWS[decoded.device.type]):
            yield kernels.linear(rows, self._weights.output).float()

    def decoder(
        self, micro: MicroBatch, beams: int, longest: int, hook: AttentionHook | None = None
    ) -> Decoder:
        encoded, layout = self.encode(micro, hook), self._layout(micro.source, 1)
        # One at a time, since each is replaced by a smaller one as inputs finish.
        source_cache = [
            layout.split(kernels.linear(encoded, matrix))[0]
            for piece in self._weights.source_keys_and_values
            for matrix in torch.split(piece, self._config.num_heads * self._config.d_kv)
        ]
        mask = key_mask(micro.source, self._dtype)
        return CachedT5Decoder(
            self._t5, self._layers, self._weights, source_cache, mask, beams, longest
        )

    def encode(self, micro: MicroBatch, hook: AttentionHook | None = None) -> Tensor:
        tokens = self.token_embeddings(micro.source_ids)
        return self._encode(micro, tokens, False, self._on_each_layer(hook))

    def longest_target(self, source_positions: int) -> int:
        return sys.maxsize

    def padding_cost(self, shape: Shape) -> int:
        return shape.padded_pairs

    def workspace_bytes(self) -> int:
        # CUDA graphs copy the weights that they are given.
        copies = (self._dtype != torch.float32) + self._compiled
        logits = kernels.LOGIT_ROWS[self._t5.device.type] * self._config.vocab_size
        return int(copies * self._t5.num_parameters() * self._dtype.itemsize + 3 * 4 * logits)

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        shape = shape.rounded() if self._rounded else shape
        return t5_memory.activation_bytes(self._config, self._dtype.itemsize, shape, recompute)

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        return t5_memory.decoding_bytes(self._config, shape, beams)

    def _on_each_layer(self, hook: AttentionHook | None) -> _Hooks:
        layers = range(self._config.num_layers)
        return {("encoder", layer): partial(hook, layer) for layer in layers} if hook else {}

    def _teacher_force(
        self, micro: MicroBatch, recompute: bool, hooks: _Hooks
    ) -> tuple[Tensor, Tensor]:
        """The encoder's last hidden states, and the input of the output layer."""
        firsts = micro.target.token_of_slot[:: micro.target.real.shape[1]]
        start = self._config.decoder_start_token_id
        shifted = micro.target_ids.roll(1).index_fill_(0, firsts, start)
        # One look-up makes one gradient of the embedding matrix, the largest tensor.
        tokens = self.token_embeddings(torch.cat([micro.source_ids, shifted]))
        source_tokens, target_tokens = tokens.split([len(micro.source_ids), len(shifted)])
        encoded = self._encode(micro, source_tokens, recompute, hooks)

        source, target = self._grid(micro.source), self._grid(micro.target)
        parts = self._layout(source, 2 * self._config.num_decoder_layers).split(
            kernels.linear(_with_fillers(encoded, source), *self._weights.source_keys_and_values)
        )
        mask = key_mask(source, self._dtype)
        sources = [Source(parts[n], parts[n + 1], mask) for n in range(0, len(parts), 2)]
        # Padding follows a sequence's tokens, so the causal mask hides it too.
        bias = self._layers.position_bias(self._t5.decoder, target.real.shape[1])
        bias = bias + bias.new_full(bias.shape[2:], -torch.inf).triu(1)
        decoded = self._run_stack(target_tokens, target, bias, sources, recompute, hooks)
        return encoded, self._layers.scale_output(decoded)

    def _encode(self, micro: MicroBatch, tokens: Tensor, recompute: bool, hooks: _Hooks) -> Tensor:
        if (prefixes := self._prefix_vectors(micro)) is not None:
            tokens = torch.cat([prefixes, tokens]).index_select(0, micro.source_order)
        source = self._grid(micro.source)
        bias = self._layers.position_bias(self._t5.encoder, source.real.shape[1])
        bias = bias + key_mask(source, self._dtype)
        return self._run_stack(tokens, source, bias, (), recompute, hooks)

    def _run_stack(
        self,
        tokens: Tensor,
        grid: Padding,
        bias: Tensor,
        sources: Sequence[Source],
        recompute: bool,
        hooks: _Hooks,
    ) -> Tensor:
        """The decoder if there are `sources`, one for each block, and otherwise the encoder."""
        layers, sequences = (
            self._layers,
            Sequences(self._layout(grid, 1), self._layout(grid, 3), bias),
        )
        hidden = _with_fillers(layers.drop(tokens), grid)
        for number, block in enumerate(self._weights.decoder if sources else self._weights.encoder):
            hook = hooks.get(("cross" if sources else "encoder", number))
            arguments = layers, block, hidden, sequences, sources[number] if sources else None
            if recompute:
                hidden = checkpoint(run_block, *arguments, hook, use_reentrant=False)
            elif self._compiled and not hook:
                hidden = run_compiled_block(*arguments)
            else:
                hidden = run_block(*arguments, hook)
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
