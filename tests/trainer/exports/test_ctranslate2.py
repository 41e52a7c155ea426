"""`export --format ctranslate2`, and the count of an export's outputs that equal `predict`'s."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import ctranslate2
import pytest
import torch
from tokenizers import Tokenizer

from step_datagen import StepError
from step_trainer import FinetuneSettings, export, finetune, load
from step_trainer.cli import main
from step_trainer.exports.checking import compare_outputs
from step_trainer.exports.prefix_rows import spread_outliers
from tests.trainer.exports.test_exporting import TEXTS
from tests.trainer.families import save_tiny
from tests.trainer.small_models import small_model

PAIRS = [("red cat", "cat red"), ("big {", "{ big")]
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
ABSENT = ["torch", "transformers", "treeops", "step_datagen", "step_trainer", "step_eval"]


@pytest.fixture(scope="module")
def tuned(step_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    settings = FinetuneSettings(epochs=120, learning_rate=4e-2, dropout=0, embeddings="trained")
    finetune(step_model, PAIRS, settings, dev=PAIRS, out=out, after_epoch=lambda epoch, _: epoch)
    return out


@pytest.fixture(scope="module")
def exported(tuned, tmp_path_factory):
    out = tmp_path_factory.mktemp("exports") / "int8"
    assert export(tuned, out, format="ctranslate2") == (2, 2)
    return out


def run_card(folder, texts):
    """What the card's snippet prints for these texts, where only its own imports can be had."""
    (snippet,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    snippet = snippet.replace('["the cat chased a mouse ."]', ascii(texts))
    script = f"import sys; sys.modules.update(dict.fromkeys({ABSENT}))\n{snippet}"
    printed = subprocess.check_output(
        [sys.executable, "-X", "utf8", "-c", script], cwd=folder.parent
    )
    return ast.literal_eval(printed.decode())


def test_the_cards_snippet_runs_without_torch_and_this_toolkit(exported):
    assert run_card(exported, SOURCES) == TARGETS
    assert "2 of 2 outputs" in (exported / "README.md").read_text()
    files = {"README.md", "config.json", "model.bin", "shared_vocabulary.json", "tokenizer.json"}
    assert {file.name for file in exported.iterdir()} == files


def test_the_translator_needs_no_other_argument(exported):
    tokenizer = Tokenizer.from_file(str(exported / "tokenizer.json"))
    translator = ctranslate2.Translator(str(exported))

    def translate(**options):
        tokens = [tokenizer.encode(text).tokens for text in SOURCES]
        results = translator.translate_batch(tokens, **options)
        outputs = [list(map(tokenizer.token_to_id, result.hypotheses[0])) for result in results]
        return tokenizer.decode_batch(outputs)

    # Its default search stops once two outputs have ended. Only two tokens are sure to be in time.
    assert translate()[0] == TARGETS[0]
    assert translate(beam_size=1) == TARGETS
    assert translator.compute_type.startswith("int8")


def test_a_special_tokens_name_is_text(tuned, exported):
    model, tokenizer = load(tuned), Tokenizer.from_file(str(exported / "tokenizer.json"))
    prefix_ids = list(range(32128, 32138))
    for text in [*TEXTS, "<pad> <unk> <spare_32100>"]:
        assert tokenizer.encode(text).ids == prefix_ids + model.encode(text, "")
    assert tokenizer.decode([0, *model.encode("a cat", ""), 2, 32100, 32128]) == "a cat"


@pytest.mark.parametrize("family", ["gpt2", "bart"])
def test_other_families_run_from_their_cards(family, tmp_path):
    pairs = [("red <|endoftext|> cat", "cat red"), ("big </s> dog", "dog big")]
    settings = FinetuneSettings(epochs=30, learning_rate=1e-2, dropout=0, prefix_length=2)
    base = Path(__file__).with_name("ends_in_none") / "base"
    if family == "bart":  # The converter reads a setting that the published config has.
        base = save_tiny(family, tmp_path / "base", normalize_before=False)
    model = finetune(base, pairs, settings)
    sources, targets = map(list, zip(*pairs, strict=True))
    assert export(model, tmp_path / "out", format="ctranslate2", check=sources) == (2, 2)
    assert run_card(tmp_path / "out", sources) == targets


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


def test_too_few_equal_outputs_give_a_warning(caplog):
    assert compare_outputs([*"aaaaaaaaab"], ["a"] * 10) == (9, 10) and "Warning" not in caplog.text
    assert compare_outputs([*"aaaaaaaabb"], ["a"] * 10) == (8, 10)
    assert "Warning: only 8 of 10" in caplog.text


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
