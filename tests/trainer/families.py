"""Tiny random models of other families than T5."""

import torch
import transformers

_LLAMA = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2}
_LLAMA |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 8}
_BART = {"d_model": 32, "encoder_ffn_dim": 48, "decoder_ffn_dim": 48, "encoder_layers": 2}
_BART |= {"decoder_layers": 2, "encoder_attention_heads": 4, "decoder_attention_heads": 4}
_BART |= {"init_std": 0.2, "forced_eos_token_id": None}
SIZES = {
    "gpt2": {"n_embd": 32, "n_layer": 2, "n_head": 4},
    "llama": _LLAMA | {"tie_word_embeddings": True},
    "bart": _BART,
    "qwen2": _LLAMA,
    "gemma2": _LLAMA | {"sliding_window": 8},
    "mamba": {"hidden_size": 32, "num_hidden_layers": 2},
    "pegasus": _BART | {"scale_embedding": True, "decoder_start_token_id": 0},
}
TOKENIZERS = {
    "gpt2": "distilbert/distilgpt2",
    "llama": "HuggingFaceTB/SmolLM2-135M",
    "bart": "facebook/bart-base",
}


def random_network(family, **changes):
    settings = {"initializer_range": 0.2} | SIZES[family] | changes
    config = transformers.AutoConfig.for_model(family, **settings)
    seq2seq, causal = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForCausalLM
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return (seq2seq if config.is_encoder_decoder else causal).from_config(config).eval()


def save_tiny(family, folder, **changes):
    """One with the tokenizer of the family's real model."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZERS[family])
    tokens = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("bos", "eos")}
    random_network(family, vocab_size=len(tokenizer), **tokens, **changes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
