import base64
import json
import os
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import save_file

from step_datagen import StepError
from step_trainer import FinetuneSettings, export, finetune, load
from tests.datagen.storage import web_server
from tests.trainer.stock_transformers import run_exports

PAIRS = [("a {cat} ½", "½ <cat> a"), ("the dog &#60;", "dog &#60; ~ the")]
TEXTS = [*(source for source, _ in PAIRS), "  one </s> more\xa0<extra_id_0> <prefix_0> text ", "x"]


@pytest.fixture(scope="module")
def tuned(step_model):
    settings = FinetuneSettings(epochs=120, learning_rate=2e-2, dropout=0, embeddings="trained")
    return finetune(step_model, PAIRS, settings, dev=None)


def test_stock_transformers_gives_what_predict_does(tuned, step_model, tiny_t5, tmp_path):
    assert tuned.predict(TEXTS[:2]) == [target for _, target in PAIRS]
    untied = load(tiny_t5)
    untied.t5.lm_head.weight = torch.nn.Parameter(torch.randn_like(untied.t5.shared.weight))
    cases = {
        "step": (tuned, None),
        "plain": (finetune(tiny_t5, PAIRS, FinetuneSettings(epochs=3, learning_rate=0.1)), None),
        "untied": (finetune(untied, PAIRS, FinetuneSettings(epochs=1, prefix_length=40)), None),
        "rules": (step_model, {"obj": "rev", "det": "bracket"}),
    }
    calls, expected = [], []
    for name, (model, rules) in cases.items():
        export(model, tmp_path / name, rules)
        texts = TEXTS[1:] if rules else TEXTS  # It has not met the fraction.
        for beams in 1, 4:
            calls.append((tmp_path / name, texts, {"num_beams": beams, "max_new_tokens": 20}))
            expected.append(model.predict(texts, rules, beams=beams, max_tokens=20))
    assert run_exports(calls) == expected
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "step")
    assert [ids[10:] for ids in tokenizer(TEXTS).input_ids] == list(map(tuned.codec.encode, TEXTS))
    assert transformers.GenerationConfig.from_pretrained(tmp_path / "step").max_new_tokens == 256


@pytest.mark.parametrize("lora_rank", [None, 2])
def test_every_file_can_be_read_by_those_whom_the_umask_allows(step_model, tmp_path, lora_rank):
    before = os.umask(0o027)
    try:
        settings = FinetuneSettings(epochs=1, lora_rank=lora_rank)
        export(finetune(step_model, PAIRS, settings, out=tmp_path / "run"), tmp_path / "export")
    finally:
        os.umask(before)
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.suffix != ".lock"]
    assert sum(file.suffix == ".safetensors" for file in files) == 6
    assert {file.stat().st_mode & 0o777 for file in files} == {0o640}


def test_the_card_says_where_the_model_comes_from(tuned, tiny_t5, tmp_path):
    export(tuned, tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    for fact in tiny_t5.name, "120 steps on 2 pairs", "| 0.02 |", "dev loss", "Lindemann", "½":
        assert fact in card
    assert str(tiny_t5.parent) not in card + (tmp_path / "out/config.json").read_text()


def test_nothing_is_overwritten_or_misread(tuned, step_folder, tmp_path):
    with pytest.raises(StepError, match="only pre-trained"):
        export(step_folder, tmp_path)
    with pytest.raises(StepError, match="holds a model of ours"):
        export(tuned, step_folder, overwrite=True)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(StepError, match="--overwrite"):
        export(tuned, tmp_path)
    export(tuned, tmp_path, overwrite=True)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    with pytest.raises(StepError, match="is an export"):
        load(tmp_path)


def test_push_uploads_the_folder_to_a_private_repository(tuned, web, tmp_path, monkeypatch):
    received = {}

    def hub_answer(self, path):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        received[path] = lines = [json.loads(line) for line in body.splitlines()]
        files = [
            f | {"uploadMode": "regular", "shouldIgnore": False} for f in lines[0].get("files", ())
        ]
        url = f"{web.url}/lab/passive"
        return {"url": url, "files": files, "commitUrl": f"{url}/commit/0", "commitOid": "0" * 40}

    monkeypatch.setattr(web_server.Handler, "hub_answer", hub_answer)
    monkeypatch.setenv("HF_ENDPOINT", web.url)
    monkeypatch.setenv("HF_TOKEN", "made-up")
    tuned.save(tmp_path / "model")
    command = [sys.executable, "-m", "step_trainer", "export", "--model", tmp_path / "model"]
    subprocess.run([*command, "--out", tmp_path / "out", "--push", "lab/passive"], check=True)
    (created,) = received["/api/repos/create"]
    assert created.get("private") or created["visibility"] == "private"
    lines = received["/api/models/lab/passive/commit/main"]
    sent = {line["value"]["path"]: base64.b64decode(line["value"]["content"]) for line in lines[1:]}
    assert sent == {file.name: file.read_bytes() for file in (tmp_path / "out").iterdir()}


def published_layout(tiny_t5, folder, **changes):
    t5 = transformers.T5ForConditionalGeneration.from_pretrained(tiny_t5)
    tensors = {f"model.{name}": weight.detach() for name, weight in t5.named_parameters()}
    tensors["prefix_embedding"] = torch.full((1, 10, 16), torch.nan)
    tensors["prefix_init_tensor"] = torch.randn(7, 10, 16)
    tensors = {name: t for name, t in (tensors | changes).items() if t is not None}
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    own = {"model_type": "step_finetune", "auto_map": {"AutoModel": "step_finetune.Model"}}
    (folder / "config.json").write_text(json.dumps(t5.config.to_dict() | own))
    (folder / "step_finetune.py").write_text("raise SystemExit('this must never run')")
    return tensors


@pytest.mark.parametrize("as_bin", [False, True])
def test_the_published_checkpoints_layout_is_a_base_for_fine_tuning(tiny_t5, tmp_path, as_bin):
    tensors = published_layout(tiny_t5, folder := tmp_path / "published")
    if as_bin:
        (folder / "model.safetensors").unlink()
        torch.save(tensors, folder / "pytorch_model.bin")
    model = load(folder)
    assert torch.equal(model.prefix, tensors["prefix_init_tensor"].mean(0))
    assert torch.equal(model.t5.lm_head.weight, tensors["model.shared.weight"])
    with pytest.raises(StepError, match="Fine-tune it first"):
        model.predict(["a cat"], {"obj": "rev"})
    tuned = finetune(folder, PAIRS, FinetuneSettings(epochs=1), out=tmp_path / "tuned")
    assert not torch.equal(tuned.prefix, model.prefix)
    assert torch.equal(tuned.t5.shared.weight, model.t5.shared.weight)
    assert load(tmp_path / "tuned").predict(["a"], max_tokens=3) == tuned.predict(
        ["a"], max_tokens=3
    )


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"prefix_init_tensor": None, "adapter": torch.zeros(3)}, r"adapter \[3\], prefix_emb"),
        ({"prefix_init_tensor": torch.zeros(7, 10, 8)}, r"prefix_init_tensor \[7, 10, 8\]"),
        ({"model.decoder.final_layer_norm.weight": None}, "model.decoder.final_layer_norm"),
    ],
)
def test_any_other_layout_is_refused_by_its_tensors(tiny_t5, tmp_path, changes, named):
    published_layout(tiny_t5, tmp_path / "other", **changes)
    with pytest.raises(StepError, match=named):
        load(tmp_path / "other")
