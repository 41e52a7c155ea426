"""Tests that take the device as a parameter. They need no network, no Ray and no spaCy.

`make test` runs them on every device there is, and `make test-gpu` on the one that DEVICE names.
"""

import os
from pathlib import Path

import pytest
import sentencepiece
import torch
from transformers import T5Config, T5ForConditionalGeneration

from step_datagen import GenerateSettings, generate

EXAMPLES = Path(__file__).parents[2] / "examples"
PRESENT = ["cpu", *["cuda"] * torch.cuda.is_available()]


@pytest.fixture(params=os.environ.get("STEP_TEST_DEVICE", "").split() or PRESENT)
def device(request):
    assert request.param in PRESENT, "torch sees no GPU. Try DEVICE=cpu."
    return request.param


@pytest.fixture(scope="session")
def offline_t5(tmp_path_factory):
    """A tiny random T5 with a tokenizer that is trained on the spot."""
    folder = tmp_path_factory.mktemp("offline-t5")
    with open(folder / "spiece.model", "wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            input=EXAMPLES / "short-sentences.txt",
            model_writer=file,
            vocab_size=300,
            required_chars="()&#;:-=0123456789",
            character_coverage=1.0,
            minloglevel=2,
            pad_id=0,
            eos_id=1,
            unk_id=2,
            bos_id=-1,
        )
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        config = T5Config(vocab_size=400, decoder_start_token_id=0, **sizes)
        T5ForConditionalGeneration(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def offline_data(tmp_path_factory, offline_t5):
    out = tmp_path_factory.mktemp("offline-data")
    settings = GenerateSettings(tokenizer=str(offline_t5), held_out=0.2, per_sentence=4)
    generate(EXAMPLES / "sentences.conllu", out, settings, workers=1)
    return out
