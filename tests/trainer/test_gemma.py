"""Gemma 3 and T5Gemma: nested configs, and a special token that has no embedding."""

import pytest
import transformers

from step_datagen import GenerateSettings, generate
from step_trainer import FinetuneSettings, PretrainSettings, export, finetune, load, pretrain
from tests.datagen.tokens.gemma_tokenizer import PIECES, save_gemma_tokenizer
from tests.trainer.stock_transformers import run_here

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 1}
TEXT = SIZES | {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16}
TEXT |= {"vocab_size": len(PIECES), "initializer_range": 0.2, "query_pre_attn_scalar": 16}
VISION = SIZES | {"num_attention_heads": 2, "image_size": 16, "patch_size": 8}
CONFIGS = {
    "gemma3_text": TEXT,
    "gemma3": {"text_config": TEXT, "vision_config": VISION, "mm_tokens_per_image": 4},
    "t5gemma": {"encoder": TEXT, "decoder": TEXT, "vocab_size": len(PIECES)},
}
PAIRS = [("a b", "b\n  a"), ("c <image_soft_token>", "</s> c")]


@pytest.mark.parametrize("family", CONFIGS)
def test_it_trains_and_is_exported(family, treebank, tmp_path):
    config, base = transformers.AutoConfig.for_model(family, **CONFIGS[family]), tmp_path / "base"
    seq2seq, causal = transformers.AutoModelForSeq2SeqLM, transformers.AutoModelForCausalLM
    transformers.set_seed(0)
    (seq2seq if config.is_encoder_decoder else causal).from_config(config).save_pretrained(base)
    save_gemma_tokenizer(base)

    denoising = GenerateSettings(objective="denoise", tokenizer=str(base))
    noised = generate(treebank, tmp_path / "denoise", denoising, workers=1)
    assert any(instance.source for instance in noised) == (family == "t5gemma")
    settings = PretrainSettings(max_steps=1, batch_size=2, denoise_batch_size=1, eval_instances=0)
    data = {"denoise": tmp_path / "denoise", "from_trees": GenerateSettings()}
    pretrain(base, treebank, tmp_path / "pretrained", settings, **data)

    tuning = FinetuneSettings(epochs=80, learning_rate=1e-2, dropout=0, embeddings="trained")
    finetune(tmp_path / "pretrained", PAIRS, tuning, out=tmp_path / "tuned")
    export(tmp_path / "tuned", tmp_path / "exported")
    sources, targets = map(list, zip(*PAIRS, strict=True))
    assert load(tmp_path / "tuned").predict(sources) == targets
    assert run_here(tmp_path / "exported", sources, suppress_tokens=None) == targets
    for file in (tmp_path / "exported").iterdir():
        assert bytes(tmp_path) not in file.read_bytes()
