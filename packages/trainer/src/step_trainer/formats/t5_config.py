"""A T5's config.json and the weights that it calls for, read without transformers."""

from pathlib import Path
from typing import Literal

import msgspec

Shapes = dict[str, tuple[int, ...]]

# The first T5 models were published with it.
_NEVER_USED = "decoder.block.0.layer.1.EncDecAttention.relative_attention_bias.weight"


class T5Config(msgspec.Struct, kw_only=True):
    """What decoding needs of transformers' `T5Config`, with its names and defaults."""

    model_type: Literal["t5"]
    vocab_size: int
    d_model: int
    d_kv: int
    d_ff: int
    num_heads: int
    num_layers: int
    num_decoder_layers: int | None = None
    decoder_start_token_id: int
    eos_token_id: int = 1
    is_encoder_decoder: bool = True
    relative_attention_num_buckets: int = 32
    relative_attention_max_distance: int = 128
    layer_norm_epsilon: float = 1e-6
    feed_forward_proj: Literal["relu", "gated-gelu"] = "relu"
    dense_act_fn: Literal["relu", "gelu_new", None] = None
    tie_word_embeddings: bool = True
    scale_decoder_outputs: bool | None = None
    # Loading refuses a model that has one of these.
    step_export: None = None
    quantization_config: None = None

    def __post_init__(self) -> None:
        self.num_decoder_layers = self.num_decoder_layers or self.num_layers
        self.dense_act_fn = self.dense_act_fn or ("gelu_new" if self.is_gated_act else "relu")
        if self.scale_decoder_outputs is None:
            self.scale_decoder_outputs = self.tie_word_embeddings

    @property
    def is_gated_act(self) -> bool:
        return self.feed_forward_proj == "gated-gelu"

    def weight_shapes(self) -> Shapes:
        """All but an untied output layer's, in transformers' order, as fingerprints need."""
        shapes: Shapes = {"shared": (self.vocab_size, self.d_model)}
        for stack, blocks in ("encoder", self.num_layers), ("decoder", self.num_decoder_layers):
            for block in range(blocks or 0):
                layers = [self._attention("SelfAttention", has_bias=block == 0)]
                if stack == "decoder":
                    layers.append(self._attention("EncDecAttention"))
                layers.append(self._feed_forward())
                for number, layer in enumerate(layers):
                    path = f"{stack}.block.{block}.layer.{number}"
                    shapes |= {f"{path}.{name}": shape for name, shape in layer.items()}
                    shapes[f"{path}.layer_norm"] = (self.d_model,)
            shapes[f"{stack}.final_layer_norm"] = (self.d_model,)
        return {f"{name}.weight": shape for name, shape in shapes.items()}

    def fits(self, shapes: Shapes) -> bool:
        """Whether a file with tensors of these shapes holds the network, and nothing else."""
        optional: Shapes = {
            "lm_head.weight": (self.vocab_size, self.d_model),
            _NEVER_USED: (self.relative_attention_num_buckets, self.num_heads),
        }
        return optional | shapes == optional | self.weight_shapes()

    def _attention(self, name: str, has_bias: bool = False) -> Shapes:
        inner = self.num_heads * self.d_kv
        shapes: Shapes = {f"{name}.{part}": (inner, self.d_model) for part in "qkv"}
        shapes[f"{name}.o"] = self.d_model, inner
        if has_bias:
            buckets = self.relative_attention_num_buckets
            shapes[f"{name}.relative_attention_bias"] = buckets, self.num_heads
        return shapes

    def _feed_forward(self) -> Shapes:
        widening = ("wi_0", "wi_1") if self.is_gated_act else ("wi",)
        shapes: Shapes = {f"DenseReluDense.{name}": (self.d_ff, self.d_model) for name in widening}
        return shapes | {"DenseReluDense.wo": (self.d_model, self.d_ff)}


def read_t5_config(path: Path) -> T5Config | None:
    """None for any other model, also for a T5 that needs more of transformers."""
    try:
        return msgspec.json.decode(path.read_bytes(), type=T5Config)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
