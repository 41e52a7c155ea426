"""An upper bound on the memory that a pass of `PackedT5` keeps for its backward pass.

It counts the tensors of unfused attention, which keeps the most.
"""

from typing import Any

from step_trainer.data.cutting import Shape

# The bytes of one element.
_FP32 = 4
_INT64 = 8
_MASK = 1


def activation_bytes(config: Any, size: int, shape: Shape, recompute: bool) -> int:
    """`size` is the bytes of a number in the matrix multiplications."""
    heads = config.num_heads
    sources = shape.longest_source
    targets = shape.longest_target

    # The bytes of one token, or of one query-key pair, in one block.
    projection = heads * config.d_kv * size
    query_or_key = heads * config.d_kv * _FP32
    sublayer = config.d_model * (_FP32 + size + _MASK)  # Its norm's input and output, and dropout.
    wide_tensors = 1 if config.feed_forward_proj == "relu" else 4
    feed_forward = sublayer + config.d_ff * (wide_tensors * size + _MASK)
    attention = sublayer + projection
    pair = heads * (_FP32 + size + _MASK)  # The weights before and after dropout, and its mask.

    encoder_row = sources * (2 * query_or_key + projection) + sources**2 * pair
    encoder_block = shape.source_tokens * (attention + feed_forward) + shape.examples * encoder_row
    decoder_row = (3 * targets + sources) * query_or_key + (targets + sources) * projection
    decoder_row += targets * (targets + sources) * pair
    decoder_block = (
        shape.target_tokens * (2 * attention + feed_forward) + shape.examples * decoder_row
    )

    # A position bias has its buckets, its fp32 values, their cast copy and that one's gradient.
    biases = (_INT64 + (_FP32 + 2 * size) * heads) * (sources**2 + targets**2)
    # All blocks' keys and values of the source are made at once, and so are their gradients.
    source_cache = 2 * config.num_decoder_layers * shape.examples * sources * projection
    embeddings_and_gradients = encoder_block + 2 * decoder_block
    in_flight = embeddings_and_gradients + biases + source_cache

    if recompute:  # Each block keeps only its input, and one at a time is run again.
        in_flight += max(encoder_block, decoder_block) + source_cache
        encoder_block = _FP32 * config.d_model * shape.source_tokens
        decoder_block = _FP32 * config.d_model * shape.target_tokens
    kept = config.num_layers * encoder_block + config.num_decoder_layers * decoder_block
    return int(kept + in_flight)
