"""GPT-2, Llama and BART through the commands, tiny and random, with their real tokenizers."""

import json
import shutil

import pytest
import transformers
from safetensors.torch import load_file

from step_datagen import GenerateSettings, StepError, generate
from step_eval import FindSettings, find_heads, measure_held_out, write_report
from step_trainer import FinetuneSettings, PretrainSettings, export, finetune, load, pretrain
from step_trainer.cli import main
from tests.trainer.families import TOKENIZERS, random_network, save_tiny
from tests.trainer.small_models import json_lines, same_weights
from tests.trainer.stock_transformers import run_exports

PAIRS = [(f"{a} {b}", f"{b} <{a}>") for a in ("red", "big") for b in ("cat", "dog")]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    return {family: save_tiny(family, tmp_path_factory.mktemp(family)) for family in TOKENIZERS}


@pytest.fixture(scope="module")
def pretrained(tiny, treebank, tmp_path_factory):
    folders = {family: tmp_path_factory.mktemp(f"{family}-run") for family in tiny}
    for family, out in folders.items():
        for objective in "step", "denoise":
            settings = GenerateSettings(
                objective=objective, tokenizer=str(tiny[family]), held_out=0.2
            )
            generate(treebank, out / objective, settings, workers=1)
        flags = f"--max-steps 20 --batch-size 2 --denoise-batch-size 1 --model {tiny[family]}"
        paths = f"--data {out}/step --denoise {out}/denoise --out {out}/model --learning-rate 1e-2"
        assert main(["pretrain", *flags.split(), *paths.split()]) == 0
    return folders


@pytest.mark.parametrize("family", TOKENIZERS)
def test_pretraining_lowers_the_loss_and_is_analysed(pretrained, family, treebank, tmp_path):
    out = pretrained[family]
    rows = json_lines(out / "model/held_out.jsonl")
    before, after = (row["loss"] for row in rows if row["objective"] == "step")
    assert after < before - 0.5
    assert measure_held_out(out / "model", out / "step").scores["own"]["loss"].mean < before
    found = find_heads(out / "model", treebank, tmp_path, FindSettings(limit=8))
    assert (found.layers, found.heads_per_layer) == (2, 4) and sum(found.tokens.values())
    page = write_report(tmp_path, tmp_path / "report.html")[0].read_text()
    assert ("sees only the words before it" in page) == (family != "bart")


def test_each_learns_its_pairs_and_its_export_gives_the_same(pretrained, tmp_path):
    sources, calls, expected = [source for source, _ in PAIRS], [], []
    for family, out in pretrained.items():
        settings = FinetuneSettings(epochs=120, learning_rate=5e-3, dropout=0, embeddings="trained")
        finetune(out / "model", PAIRS, settings, out=tmp_path / family)
        tuned, exported = load(tmp_path / family), tmp_path / f"{family}-export"
        assert tuned.predict(sources) == [target for _, target in PAIRS], family
        assert main(["export", "--model", str(tmp_path / family), "--out", str(exported)]) == 0
        texts = [*sources, "a </s> longer <|endoftext|> text ½"]
        for beams in 1, 3:
            calls.append(
                (exported, texts, {"num_beams": beams, "max_new_tokens": 12 + (family == "bart")})
            )
            expected.append(tuned.predict(texts, beams=beams, max_tokens=12))
    assert run_exports(calls) == expected


def test_rule_embeddings_start_at_the_scale_of_the_models_own(tiny, treebank, tmp_path):
    for recipe in "paper", "fast":
        settings = PretrainSettings(recipe=recipe, max_steps=2, batch_size=2, learning_rate=0)
        model = pretrain(
            tiny["llama"], treebank, tmp_path / recipe, settings, from_trees=GenerateSettings()
        )
        assert model.relation_embeddings.std().item() == pytest.approx(0.2, rel=0.1)


def test_lora_stores_only_what_it_trains_resumes_and_is_merged(tiny, tiny_t5, tmp_path):
    calls, expected = [], []
    for name, source in {"gpt2": tiny["gpt2"], "t5": tiny_t5}.items():
        base, out = shutil.copytree(source, tmp_path / f"{name}-base"), tmp_path / name

        def tune(epochs, out, base=base):
            settings = FinetuneSettings(epochs=epochs, lora_rank=2, learning_rate=1e-3)
            return finetune(base, PAIRS, settings, out=out)

        tune(2, out)
        tuned = tune(4, out)
        assert same_weights(tuned, tune(4, None)) and same_weights(tuned, load(out))
        assert not list(out.rglob("model.safetensors"))
        assert all("lora_" in key for key in load_file(out / "adapters.safetensors"))
        export(out, tmp_path / f"{name}-export")
        calls.append((tmp_path / f"{name}-export", ["red cat"], {"max_new_tokens": 8}))
        expected.append(tuned.predict(["red cat"], max_tokens=8))
        assert expected[-1] != load(base).predict(["red cat"], max_tokens=8)

        finetune(base, PAIRS, FinetuneSettings(epochs=1)).write(base)
        with pytest.raises(StepError, match="trained on other weights"):
            load(out)
        shutil.rmtree(base)
        with pytest.raises(StepError, match="needs its base model"):
            load(out)
    assert run_exports(calls) == expected


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"quantization_config": {"bits": 4}}, "is quantized"),
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}, "needs code of its own"),
        ({"model_type": "vit"}, "cannot write text"),
    ],
)
def test_a_model_that_we_cannot_train_is_refused(tiny, tmp_path, change, reason):
    config = shutil.copytree(tiny["gpt2"], tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(StepError, match=reason):
        load(config.parent)


def test_a_model_that_sees_later_tokens_is_refused(tiny, tmp_path):
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.RobertaConfig(initializer_range=0.5, **sizes)
    transformers.RobertaForCausalLM(config).save_pretrained(tmp_path)
    shutil.copy(tiny["bart"] / "tokenizer.json", tmp_path)
    with pytest.raises(StepError, match="cannot be trained: its output depends on later tokens"):
        load(tmp_path)


def test_texts_past_the_models_positions_are_refused_and_outputs_end_there(tmp_path):
    model = load(save_tiny("gpt2", tmp_path, n_positions=24))
    with pytest.raises(StepError, match="too few positions"):
        finetune(model, [("a " * 12, "b " * 12)])
    with pytest.raises(StepError, match="no position for its output"):
        model.predict(["a " * 30])
    assert len(model.predict(["a " * 20, *["a"] * 9])) == 10


def test_a_lora_model_outlives_the_further_training_of_its_base(tiny_t5, tmp_path):
    finetune(tiny_t5, PAIRS, FinetuneSettings(recipe="paper", epochs=1), out=tmp_path / "base")
    settings = FinetuneSettings(epochs=1, lora_rank=2)
    tuned = finetune(tmp_path / "base", PAIRS, settings, out=tmp_path / "lora")
    finetune(tiny_t5, PAIRS, FinetuneSettings(recipe="paper", epochs=2), out=tmp_path / "base")
    assert same_weights(load(tmp_path / "lora"), tuned)
    with pytest.raises(StepError, match="holds other files"):
        export(tuned, tuned.card.adapters.base, overwrite=True)


def test_an_export_keeps_its_tokenizer_where_transformers_prefers_the_familys(tiny, tmp_path):
    shutil.copytree(tiny["llama"], tmp_path / "base")
    random_network("qwen2", vocab_size=49152, bos_token_id=0, eos_token_id=0).save_pretrained(
        tmp_path / "base"
    )
    export(tmp_path / "base", tmp_path / "out")
    expected = load(tmp_path / "base").predict(["red cat"], max_tokens=6)
    assert run_exports([(tmp_path / "out", ["red cat"], {"max_new_tokens": 6})]) == [expected]
