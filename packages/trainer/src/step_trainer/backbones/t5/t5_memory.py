"""The bytes that packed T5 keeps for a micro-batch, counted from its config."""

from typing import Any

from step_trainer.data.micro_batches import Shape


def activation_bytes(config: Any, size: int, shape: Shape, recompute: bool) -> int:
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


def decoding_bytes(config: Any, shape: Shape, beams: int) -> int:
    """The cache of keys and values if no output stops early, and the encoder's attention."""
    position = 8 * config.num_decoder_layers * config.num_heads * config.d_kv
    cache = position * (shape.longest_source + beams * shape.longest_target)
    return int(shape.examples * (cache + 12 * config.num_heads * shape.longest_source**2))
