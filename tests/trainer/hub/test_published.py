"""A tiny checkpoint in the layout of the paper's."""

import json

import pytest
import torch
import transformers
from safetensors.torch import save_file

from step_datagen import StepError
from step_trainer import FinetuneSettings, finetune, load

PAIRS = [("a cat", "cat a"), ("the dog", "dog the")]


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


@pytest.mark.parametrize(("as_bin", "length"), [(False, 15), (True, 10)])
def test_the_published_checkpoints_layout_is_a_base_for_fine_tuning(
    tiny_t5, tmp_path, as_bin, length
):
    folder = tmp_path / "published"
    tensors = published_layout(tiny_t5, folder, prefix_init_tensor=torch.randn(7, length, 16))
    if as_bin:
        (folder / "model.safetensors").unlink()
        torch.save(tensors, folder / "pytorch_model.bin")
    model = load(folder)
    assert torch.equal(model.prefix, tensors["prefix_init_tensor"][:, :10].mean(0))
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
        ({"prefix_init_tensor": torch.zeros(7, 9, 16)}, r"prefix_init_tensor \[7, 9, 16\]"),
        ({"model.decoder.final_layer_norm.weight": None}, "model.decoder.final_layer_norm"),
    ],
)
def test_any_other_layout_is_refused_by_its_tensors(tiny_t5, tmp_path, changes, named):
    published_layout(tiny_t5, tmp_path / "other", **changes)
    with pytest.raises(StepError, match=named):
        load(tmp_path / "other")
