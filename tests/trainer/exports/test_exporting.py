import os

import pytest
import torch
import transformers
from msgspec.structs import replace

from step_datagen import StepError
from step_trainer import FinetuneSettings, RunSettings, export, finetune, load
from step_trainer.data.pairs import clean_text
from step_trainer.exports.prefix_rows import append_prefix
from tests.trainer.families import save_tiny
from tests.trainer.small_models import small_model
from tests.trainer.stock_transformers import run_exports, run_here

PAIRS = [("a {cat} ½", "½ <cat>\n    a"), ("the dog &#60;", "dog &#60; 猫\u200c the")]
TEXTS = [*(source for source, _ in PAIRS), "  one </s> more\xa0<extra_id_0> <prefix_0> text ", "x"]


@pytest.fixture(scope="module")
def tuned(step_model):
    # Until it is sure of the targets, so that no processor's rounding changes them.
    settings = FinetuneSettings(
        recipe="paper",
        epochs=200,
        learning_rate=4e-2,
        decay_share=0.5,
        dropout=0,
        embeddings="trained",
    )
    model = finetune(step_model, PAIRS, settings, dev=None)
    # As if five pairs had that letter.
    model.card = replace(model.card, escaped=model.card.escaped + "猫")
    return model


def test_stock_transformers_gives_what_predict_does(tuned, step_model, tiny_t5, tmp_path):
    assert tuned.predict(TEXTS[:2]) == [target for _, target in PAIRS]
    untied = load(tiny_t5)
    output_layer = torch.randn(untied.t5.shared.weight.shape, generator=torch.manual_seed(2))
    # No target has <unk> or a spare row past the vocabulary, which stock transformers drops.
    output_layer[2] = 0
    output_layer[32100:] = 0
    untied.t5.lm_head.weight = torch.nn.Parameter(output_layer)
    cases = {
        "step": (tuned, None),
        "plain": (
            finetune(tiny_t5, PAIRS, FinetuneSettings(recipe="paper", epochs=3, learning_rate=0.1)),
            None,
        ),
        "untied": (finetune(untied, PAIRS, FinetuneSettings(epochs=1, prefix_length=40)), None),
        "rules": (step_model, {"obj": "rev", "det": "bracket"}),
    }
    calls, expected = [], []
    for name, (model, rules) in cases.items():
        export(model, tmp_path / name, rules, check=TEXTS[:2])
        for beams in 1, 4:
            calls.append((tmp_path / name, TEXTS, {"num_beams": beams, "max_new_tokens": 40}))
            expected.append(
                model.predict(TEXTS, rules, by_sentence=False, beams=beams, max_tokens=40)
            )
    assert run_exports(calls) == expected
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "step")
    assert tokenizer.unk_token == "<unk>"
    assert transformers.GenerationConfig.from_pretrained(tmp_path / "step").max_new_tokens == 256


UNTRAINED = [
    "Zoë Núñez left Łódź for Đà Nẵng… ½ way, at 5 °C",
    "Ἀθῆναι και Ελλάδα; Київ, Ђорђе, Қазақ",
    "“x² ≤ 3 €” — ‹™› → ✓ \U0001f642 \ufb01n a\u200db\xadc",
    "if x:\n\tif y:\r\n" + " " * 70 + "z  # &#32*4; &#32; &#32*1;",
    "   ten\xa0miles\u2009 long  ",
    " ",
    "\tstarts with a tab <extra_id_0>",
    "cafe\u0301 and a line break\r\n",
]
RARER_SCRIPTS = ["大阪 ひらがな 서울", "كتاب ספר", "नमस्ते ሰላም", "\U0001d400 \U0001fae0 \ue000 ﷺ"]


@pytest.mark.parametrize("name", ["t5", "gpt2"])
def test_the_tokenizer_encodes_and_decodes_as_the_model_does(name, tiny_t5, tmp_path):
    base = tiny_t5 if name == "t5" else save_tiny(name, tmp_path / "base")
    trained = "猫 \U00020000\u2060\U000e0041"
    for number, spaced in enumerate(["a b", "a  b\xa0c"]):
        pairs = [(f"{trained} {n}", spaced) for n in range(5)]  # A card has no rarer letter.
        model = finetune(base, pairs, FinetuneSettings(epochs=1))
        export(model, tmp_path / str(number), check=["a"])
        tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / str(number))
        for text in [*UNTRAINED, trained]:
            ids = model.encode(clean_text(text), "")
            assert tokenizer(text, add_special_tokens=False).input_ids == ids[:-1]
            assert tokenizer.decode(ids, skip_special_tokens=True) == model.codec.decode(ids)
        for text in RARER_SCRIPTS:
            ids = model.encode(text, "")
            assert tokenizer(text, add_special_tokens=False).input_ids == ids[:-1]
        kept = model.codec.decode(model.encode(" x  y\xa0z\u2009", ""))
        assert kept == ["x y z", " x  y\xa0z "][number]


def test_the_weights_themselves_never_choose_a_prefix_token(tuned, tmp_path):
    models = {"t5": tuned.copy()}
    for family in "gpt2", "bart":
        base = save_tiny(family, tmp_path / f"{family}-base")
        models[family] = finetune(base, PAIRS, FinetuneSettings(epochs=1, prefix_length=20))
    for name, model in models.items():
        # As long as trained ones get, so that a tied output layer would favour them.
        model.prefix.data *= 100
        export(model, tmp_path / name, check=["a"])
        limit = 6 + (name == "bart")
        outputs = run_here(tmp_path / name, TEXTS, suppress_tokens=None, max_new_tokens=limit)
        assert outputs == model.predict(TEXTS, max_tokens=6, by_sentence=False), name


def test_nor_do_they_where_every_logit_is_negative():
    network = small_model("t5-1.1").network
    network.lm_head.weight.data -= 5
    prefix_ids = append_prefix(network, torch.ones(3, 32))
    logits = network.lm_head(torch.ones(32))
    assert logits[prefix_ids].max() < logits.max() < 0


@pytest.mark.parametrize(("lora_rank", "keep", "count"), [(None, 1, 6), (2, 1, 6), (2, None, 4)])
def test_every_file_can_be_read_by_those_whom_the_umask_allows(
    step_model, tmp_path, lora_rank, keep, count
):
    before = os.umask(0o027)
    try:
        settings, run = FinetuneSettings(epochs=1, lora_rank=lora_rank), RunSettings(keep=keep)
        tuned = finetune(step_model, PAIRS, settings, out=tmp_path / "run", run=run)
        export(tuned, tmp_path / "export")
    finally:
        os.umask(before)
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.suffix != ".lock"]
    assert sum(file.suffix == ".safetensors" for file in files) == count
    assert {file.stat().st_mode & 0o777 for file in files} == {0o640}


def test_the_card_says_where_the_model_comes_from(tuned, tiny_t5, tmp_path):
    export(tuned, tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    for fact in tiny_t5.name, "200 steps on 2 pairs", "| 0.04 |", "Lindemann":
        assert fact in card
    assert "dev loss" not in card and "No score on its task" in card
    for file in (tmp_path / "out").iterdir():
        assert bytes(tiny_t5.parent) not in file.read_bytes()


def test_nothing_is_overwritten_or_misread(tuned, step_folder, tmp_path):
    with pytest.raises(StepError, match="only pre-trained"):
        export(step_folder, tmp_path)
    with pytest.raises(StepError, match="holds other files"):
        export(tuned, step_folder, overwrite=True)
    export(tuned, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StepError, match="--overwrite"):
        export(tuned, tmp_path)
    export(tuned, tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(StepError, match="is an export"):
        load(tmp_path)
