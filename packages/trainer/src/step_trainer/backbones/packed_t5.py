"""The backbone for T5. Only attention sees padding; all other layers run on real tokens only."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from step_trainer.backbones import kernels, t5_memory
from step_trainer.backbones.backbone import AttentionHook, Decoder, PrefixVectors, TrainingPass
from step_trainer.backbones.t5_decoder import CachedT5Decoder
from step_trainer.backbones.t5_layers import T5Layers
from step_trainer.data.examples import MicroBatch, Padding
from step_trainer.data.micro_batches import Shape

_Hooks = dict[tuple[str, int], Callable[[Tensor], None]]
"""By the kind of attention, `encoder` or `cross`, and its layer."""


class PackedT5:
    """A `Backbone` for T5, T5 v1.1 and mT5."""

    def __init__(
        self,
        t5: Any,
        prefix_vectors: PrefixVectors,
        dtype: torch.dtype,
        dropout: float | None,
        compiled: bool,
    ) -> None:
        self._t5, self._config, self._prefix_vectors = t5, t5.config, prefix_vectors
        dropout = t5.config.dropout_rate if dropout is None else dropout
        self._layers = T5Layers(t5, dtype, dropout, compiled)
        self.token_embeddings: nn.Embedding = t5.shared
        self.attention_heads: tuple[int, int] = t5.config.num_layers, t5.config.num_heads

    def train_on(
        self, micro: MicroBatch, recompute: bool = False, vocabulary: Tensor | None = None
    ) -> TrainingPass:
        heads: dict[str, Tensor] = {}

        def keep(name: str, head: int, weights: Tensor) -> None:
            # Recomputing comes here again, and its tensors must not be held.
            heads.setdefault(name, weights[:, head])

        hooks: _Hooks = {}
        if len(micro.source_guides):
            # A word's head is found halfway up, and its rule above that.
            depth, last_head = self._config.num_layers, self._config.num_heads - 1
            hooks["encoder", max(0, min(depth // 2, depth - 2))] = partial(
                keep, "head", min(1, last_head)
            )
            hooks["encoder", 2 * depth // 3] = partial(keep, "rule", 0)
            hooks["cross", self._config.num_decoder_layers // 2] = partial(keep, "source", 0)
        if not len(micro.target_ids):
            tokens = self.token_embeddings(micro.source_ids)
            encoded = self._encode(micro, tokens, self._layout(micro.source), recompute, hooks)
            return TrainingPass(encoded.new_zeros((), dtype=torch.float32), encoded, heads)
        encoded, decoded = self._teacher_force(micro, recompute, hooks)
        loss = self._layers.summed_loss(decoded, micro.target_ids, vocabulary)
        return TrainingPass(loss, encoded, heads)

    def logits(self, micro: MicroBatch, hook: AttentionHook | None = None) -> Iterator[Tensor]:
        _, decoded = self._teacher_force(micro, False, self._on_each_layer(hook))
        for rows in torch.split(decoded, kernels.LOGIT_ROWS[decoded.device.type]):
            yield self._layers.logits(rows).float()

    def decoder(
        self, micro: MicroBatch, beams: int, longest: int, hook: AttentionHook | None = None
    ) -> Decoder:
        source = self._layout(micro.source)
        encoded = self.encode(micro, hook)
        return CachedT5Decoder(self._layers, encoded, source.split, source.key_mask, beams, longest)

    def encode(self, micro: MicroBatch, hook: AttentionHook | None = None) -> Tensor:
        tokens = self.token_embeddings(micro.source_ids)
        return self._encode(
            micro, tokens, self._layout(micro.source), False, self._on_each_layer(hook)
        )

    def workspace_bytes(self) -> int:
        dtype = self._layers.dtype
        cast_weights = 0 if dtype == torch.float32 else self._t5.num_parameters() * dtype.itemsize
        logits = kernels.LOGIT_ROWS[self._t5.device.type] * self._config.vocab_size
        return int(cast_weights + 3 * 4 * logits)

    def activation_bytes(self, shape: Shape, recompute: bool) -> int:
        size = self._layers.dtype.itemsize
        return t5_memory.activation_bytes(self._config, size, shape, recompute)

    def decoding_bytes(self, shape: Shape, beams: int) -> int:
        return t5_memory.decoding_bytes(self._config, shape, beams)

    def _on_each_layer(self, hook: AttentionHook | None) -> _Hooks:
        layers = range(self._config.num_layers)
        return {("encoder", layer): partial(hook, layer) for layer in layers} if hook else {}

    def _teacher_force(
        self, micro: MicroBatch, recompute: bool, hooks: _Hooks
    ) -> tuple[Tensor, Tensor]:
        """The last hidden states of the encoder and of the decoder."""
        firsts = micro.target.token_of_slot[:: micro.target.real.shape[1]]
        start = self._config.decoder_start_token_id
        shifted = micro.target_ids.roll(1).index_fill_(0, firsts, start)
        # One look-up makes one gradient of the embedding matrix, the largest tensor.
        tokens = self.token_embeddings(torch.cat([micro.source_ids, shifted]))
        sources, targets = tokens.split([len(micro.source_ids), len(shifted)])
        layers, source, target = self._layers, *map(self._layout, (micro.source, micro.target))
        encoded = self._encode(micro, sources, source, recompute, hooks)

        # Padding follows a sequence's tokens, so the causal mask hides it too.
        bias = layers.position_bias(self._t5.decoder, target.length)
        bias = bias + bias.new_full(bias.shape[2:], -torch.inf).triu(1)

        def cross_attend(number: int, attention: Any, normed: Tensor) -> Tensor:
            query = target.split(layers.linear(attention.q, normed))
            key, value = (
                source.split(layers.linear(p, encoded)) for p in (attention.k, attention.v)
            )
            hook = hooks.get(("cross", number))
            return target.join(layers.attend(query, key, value, source.key_mask, hook))

        def run_block(number: int, block: Any, hidden: Tensor) -> Tensor:
            attend = partial(self._self_attend, target, bias, None)
            return layers.block(block, hidden, attend, partial(cross_attend, number))

        return encoded, self._run_stack(self._t5.decoder, run_block, targets, recompute)

    def _encode(
        self,
        micro: MicroBatch,
        tokens: Tensor,
        source: "_HeadLayout",
        recompute: bool,
        hooks: _Hooks,
    ) -> Tensor:
        if (prefixes := self._prefix_vectors(micro)) is not None:
            tokens = torch.cat([prefixes, tokens]).index_select(0, micro.source_order)
        bias = self._layers.position_bias(self._t5.encoder, source.length) + source.key_mask

        def run_block(number: int, block: Any, hidden: Tensor) -> Tensor:
            attend = partial(self._self_attend, source, bias, hooks.get(("encoder", number)))
            return self._layers.block(block, hidden, attend)

        return self._run_stack(self._t5.encoder, run_block, tokens, recompute)

    def _self_attend(
        self,
        layout: "_HeadLayout",
        bias: Tensor,
        hook: Callable[[Tensor], None] | None,
        attention: Any,
        normed: Tensor,
    ) -> Tensor:
        projections = attention.q, attention.k, attention.v
        query, key, value = (layout.split(self._layers.linear(p, normed)) for p in projections)
        return layout.join(self._layers.attend(query, key, value, bias, hook))

    def _run_stack(
        self,
        stack: Any,
        run_block: Callable[[int, Any, Tensor], Tensor],
        inputs: Tensor,
        recompute: bool,
    ) -> Tensor:
        hidden = self._layers.drop(inputs)
        for number, block in enumerate(stack.block):
            if recompute:
                hidden = checkpoint(run_block, number, block, hidden, use_reentrant=False)
            else:
                hidden = run_block(number, block, hidden)
        return self._layers.drop(self._layers.norm(stack.final_layer_norm, hidden))

    def _layout(self, padding: Padding) -> "_HeadLayout":
        return _HeadLayout(padding, self._config.num_heads, self._layers.dtype)


class _HeadLayout:
    """Moves [token, heads * width] to the [sequence, head, position, width] of attention."""

    def __init__(self, padding: Padding, heads: int, dtype: torch.dtype) -> None:
        sequences, length = padding.real.shape
        head = torch.arange(heads, device=padding.real.device)
        slots = padding.slot_of_token[:, None]
        self._shape = sequences, heads, length
        self._to_padded = (
            padding.token_of_slot.view(-1, 1, length) * heads + head[:, None]
        ).flatten()
        self._to_tokens = ((slots // length * heads + head) * length + slots % length).flatten()
        self._real = padding.real[:, None].expand(self._shape).reshape(-1, 1).to(dtype)
        self.length = length
        self.key_mask = padding.real[:, None, None].to(dtype).log()

    def split(self, tokens: Tensor) -> Tensor:
        rows = tokens.view(len(self._to_tokens), -1)
        return kernels.reorder(rows, self._to_padded, self._to_tokens).view(*self._shape, -1)

    def join(self, padded: Tensor) -> Tensor:
        rows = kernels.reorder(padded.flatten(0, 2), self._to_tokens, self._to_padded, self._real)
        return rows.view(-1, self._shape[1] * rows.shape[1])
