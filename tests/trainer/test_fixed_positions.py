"""Sines and cosines that a network keeps as weights."""

import pytest
import torch
import transformers

from step_trainer import FinetuneSettings, finetune, load
from tests.trainer.families import SIZES
from tests.trainer.small_models import same_weights


@pytest.mark.parametrize("family", ["marian", "pegasus"])
def test_they_are_not_trained(family, tiny_t5, tmp_path):
    tokens = {"pad_token_id": 0, "eos_token_id": 1, "decoder_start_token_id": 0}
    config = transformers.AutoConfig.for_model(family, vocab_size=32128, **SIZES["bart"], **tokens)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path / "base")
    transformers.AutoTokenizer.from_pretrained(tiny_t5).save_pretrained(tmp_path / "base")
    base = load(tmp_path / "base")
    tuned = finetune(base, [("a b", "b a")], FinetuneSettings(epochs=2), out=tmp_path / "tuned")
    assert not same_weights(base.network, tuned.network)
    for stack in "encoder", "decoder":
        name = f"model.{stack}.embed_positions.weight"
        assert torch.equal(base.network.get_parameter(name), tuned.network.get_parameter(name))
    assert same_weights(load(tmp_path / "tuned"), tuned)
