"""`export --format ctranslate2`, and the count of an export's outputs that equal `predict`'s."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import ctranslate2
import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer

from step_datagen import StepError
from step_trainer import FinetuneSettings, export, finetune, load
from step_trainer.cli import main
from step_trainer.data.pairs import clean_text
from step_trainer.exports import ctranslate2_format
from step_trainer.exports.checking import Agreement
from step_trainer.exports.prefix_rows import spread_outliers
from tests.trainer.exports.cards import run_card
from tests.trainer.exports.test_exporting import TEXTS
from tests.trainer.families import SIZES, TOKENIZERS, save_tiny
from tests.trainer.small_models import small_model

PAIRS = [("red cat", "cat red"), ("big {", "{ big")]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))


@pytest.fixture(scope="module")
def tuned(step_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    settings = FinetuneSettings(
        recipe="paper", epochs=120, learning_rate=4e-2, dropout=0, embeddings="trained"
    )
    finetune(step_model, PAIRS, settings, out=out)
    return out


@pytest.fixture(scope="module")
def exported(tuned, tmp_path_factory):
    out = tmp_path_factory.mktemp("exports") / "int8"
    assert export(tuned, out, format="ctranslate2", check=SOURCES) == (2, 2)
    return out


def test_the_cards_snippet_runs_without_torch_and_this_toolkit(exported):
    assert run_card(exported, SOURCES) == TARGETS
    assert "2 of 2 outputs" in (exported / "README.md").read_text()
    files = {"README.md", "config.json", "model.bin", "shared_vocabulary.json", "tokenizer.json"}
    assert {file.name for file in exported.iterdir()} == files


def test_the_snippet_asks_for_greedy_search_in_int8(exported):
    assert "beam_size=1" in (exported / "README.md").read_text()
    assert ctranslate2.Translator(str(exported)).compute_type.startswith("int8")


def test_no_two_neighbouring_codes_can_overflow_16_bits():
    matrix = np.random.default_rng(0).normal(size=(200, 65)).astype(np.float32)
    matrix[0], matrix[1], matrix[2, :2] = 1, 0, (9, -9)
    codes, scales = ctranslate2_format.round_to_int8(matrix)
    pairs = codes[:, :64].astype(int).reshape(200, 32, 2)
    assert 255 * max(pairs.clip(min=0).sum(2).max(), -pairs.clip(max=0).sum(2).min()) < 2**15
    assert (np.abs(codes - matrix * scales[:, None]) <= 0.5).all()
    assert np.median(np.abs(codes).max(1)) > 70  # Finer than a limit of 63 for each weight.


def test_a_processor_without_vnni_gives_the_same_scores(exported):
    script = """
import sys
sys.modules["torch"] = None
import ctranslate2
tokens = [["▁red", "▁cat", "▁big", "▁dog", "</s>"]]
print(ctranslate2.Translator(sys.argv[1]).score_batch(tokens, tokens)[0].log_probs)"""
    older = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
    command = [
        sys.executable,
        "-X",
        "utf8",
        "-c",
        script,
    ]
    here, without = (
        ast.literal_eval(
            subprocess.check_output([*command, exported], env=os.environ | limits, text=True)
        )
        for limits in ({}, older)
    )
    assert without == pytest.approx(here, abs=1e-3)


def test_a_special_tokens_name_is_text(tuned, exported):
    model, tokenizer = load(tuned), Tokenizer.from_file(str(exported / "tokenizer.json"))
    prefix_ids = list(range(32128, 32138))
    for text in [*TEXTS, "<pad> <unk> <spare_32100>"]:
        assert tokenizer.encode(text).ids == prefix_ids + model.encode(clean_text(text), "")
    assert tokenizer.decode([0, *model.encode("a cat", ""), 2, 32100, 32128]) == "a cat"


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_other_families_run_from_their_cards(family, tmp_path):
    pairs = [("red <|endoftext|> cat", "cat red"), ("big </s> dog", "dog big")]
    settings = FinetuneSettings(
        recipe="paper", epochs=30, learning_rate=1e-2, dropout=0, prefix_length=2
    )
    base = Path(__file__).parents[1] / "hub/ends_in_none/base"
    if family == "bart":
        base = save_tiny(family, tmp_path / "base")
    model = finetune(base, pairs, settings)
    sources, targets = map(list, zip(*pairs, strict=True))
    assert export(model, tmp_path / "out", format="ctranslate2", check=sources) == (2, 2)
    assert run_card(tmp_path / "out", sources) == targets


@pytest.mark.parametrize("family", ["bart", "mbart", "pegasus"])
def test_a_config_from_transformers_5_converts_to_the_same_network(family, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZERS["bart"])
    tokens = {"bos_token_id": 0, "pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2}
    settings = SIZES["bart"] | tokens | {"vocab_size": len(tokenizer), "scale_embedding": True}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings)
    transformers.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path / "base")
    tokenizer.save_pretrained(tmp_path / "base")
    model = finetune(tmp_path / "base", PAIRS, FinetuneSettings(epochs=1, prefix_length=2))
    assert len(set(model.predict(TEXTS, max_tokens=8))) > 1
    assert export(model, tmp_path / "out", format="ctranslate2-fp32", check=TEXTS) == (4, 4)


@pytest.mark.parametrize("architecture", ["t5", "t5-1.1", "mt5"])
@torch.no_grad()
def test_spreading_outliers_keeps_the_probabilities(architecture):
    t5, ids = small_model(architecture).network, torch.arange(2, 12)[None]
    for name, gains in t5.named_parameters():
        if "layer_norm" in name:
            gains.uniform_(0.5, 1.5)
    t5.decoder.final_layer_norm.weight[:2] = torch.tensor([-100.0, 0.0])

    def run():
        output = t5(ids, decoder_input_ids=ids, output_hidden_states=True)
        states = output.decoder_hidden_states[-1].abs()
        return output.logits.log_softmax(-1), states.max() / states.median()

    before, peak_before = run()
    spread_outliers(t5)
    after, peak = run()
    torch.testing.assert_close(after, before, rtol=1e-3, atol=1e-2)
    assert peak < 10 < peak_before


@pytest.mark.parametrize("format", ["transformers", "ctranslate2"])
def test_the_command_checks_a_file(tuned, tmp_path, caplog, format):
    (tmp_path / "check.csv").write_text("id,text\n" + f"7,{SOURCES[0]}\n" * 17)
    flags = f"--model {tuned} --out {tmp_path}/out --check {tmp_path}/check.csv --format {format}"
    assert main(["export", *flags.split(), "--source-column", "text"]) == 0
    assert "17 of 17 outputs equal predict's" in caplog.text and "Warning" not in caplog.text


def test_nine_outputs_in_ten_are_enough():
    assert Agreement(9, 10).is_enough and not Agreement(89, 99).is_enough


def test_an_export_that_disagrees_fails_and_names_a_format_that_agrees(
    tuned, tmp_path, monkeypatch, capsys
):
    rounding = ctranslate2_format.round_to_int8
    monkeypatch.setattr(ctranslate2_format, "round_to_int8", lambda matrix: rounding(matrix[::-1]))
    command = ["export", "--model", str(tuned), "--out", str(tmp_path / "out"), "--format"]
    assert main([*command, "ctranslate2"]) != 0
    message = capsys.readouterr().err
    assert re.search(r"only \d+ of 50 .* Use --format ctranslate2-fp32, in which 50 of", message)
    assert not (tmp_path / "out").exists()
    assert main([*command, "ctranslate2-fp32"]) == 0
    assert "own sentences, 50 of 50" in (tmp_path / "out/README.md").read_text()


def test_what_cannot_be_done_is_refused_and_leaves_nothing(tuned, exported, tmp_path, monkeypatch):
    with pytest.raises(StepError, match="holds other files"):
        export(tuned, exported, overwrite=True)
    with pytest.raises(StepError, match="--overwrite"):
        export(tuned, exported, format="ctranslate2")
    with pytest.raises(StepError, match="is an export"):
        load(exported)
    monkeypatch.setattr(ctranslate2.converters.transformers, "_MODEL_LOADERS", {})
    with pytest.raises(StepError, match=r"cannot convert .*T5Config\)\. Use --format trans"):
        export(tuned, tmp_path / "out", format="ctranslate2")
    monkeypatch.setitem(sys.modules, "ctranslate2", None)
    with pytest.raises(StepError, match="pip install ctranslate2"):
        export(tuned, tmp_path / "out", format="ctranslate2")
    assert not (tmp_path / "out").exists()
