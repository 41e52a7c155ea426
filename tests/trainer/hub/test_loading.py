"""Others' checkpoints, and ours when they are damaged."""

import json
import os
import shutil

import pytest
import safetensors.torch
import torch
from transformers import AutoTokenizer

from step_datagen import StepError
from step_trainer import load
from tests.trainer.small_models import cut, same_weights, zero_half


@pytest.fixture
def theirs(tiny_t5, tmp_path):
    return shutil.copytree(tiny_t5, tmp_path / "theirs")


@pytest.fixture
def ours(step_model, tmp_path):
    step_model.copy().save(tmp_path / "ours")
    return tmp_path / "ours"


def edit(path, **changes):
    edited = json.loads(path.read_text()) | changes
    path.write_text(json.dumps({key: value for key, value in edited.items() if value is not None}))


def as_bin(folder, **more):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(weights | more, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    return folder / "pytorch_model.bin"


def with_more_tokens(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_tokens([f"new{number}" for number in range(50)])
    tokenizer.save_pretrained(folder)


def as_peft_adapter(folder):
    (folder / "model.safetensors").rename(folder / "adapter_model.safetensors")
    (folder / "config.json").unlink()
    (folder / "adapter_config.json").write_text('{"peft_type": "LORA"}')


def test_a_config_may_lack_the_decoders_start(theirs, plain_model):
    edit(theirs / "config.json", decoder_start_token_id=None)
    (theirs / "generation_config.json").unlink()
    assert load(theirs).predict(["a b"], max_tokens=3) == plain_model.predict(["a b"], max_tokens=3)


def test_a_bin_file_is_loaded_as_weights(theirs, plain_model):
    as_bin(theirs)
    assert same_weights(load(theirs), plain_model)


def test_code_in_a_bin_file_is_not_run(theirs, tmp_path):
    class Code:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    as_bin(theirs, code=Code())
    with pytest.raises(StepError, match="holds code beside the weights"):
        load(theirs)
    assert not (tmp_path / "ran").exists()


FAULTS = {
    "tokenizer_config.json is damaged": lambda f: cut(f / "tokenizer_config.json"),
    "tokenizer.json is no tokenizer that we can read": lambda f: cut(f / "tokenizer.json"),
    "cannot load the model .*config": lambda f: cut(f / "config.json"),
    "cannot load the model": lambda f: cut(as_bin(f)),
    "does not fit config.json": lambda f: edit(f / "config.json", d_ff=64),
    "block.1.* does not fit config.json": lambda f: edit(f / "config.json", num_layers=1),
    "it lacks encoder.block.2": lambda f: edit(f / "config.json", num_layers=3),
    "end-of-sequence is 1 in the tokenizer": lambda f: edit(f / "config.json", eos_token_id=2),
    "call resize_token_embeddings": with_more_tokens,
    "is a peft adapter.* merge_and_unload": as_peft_adapter,
    "is not finite": lambda f: as_bin(f, **{"encoder.final_layer_norm.weight": torch.ones(16) / 0}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_parts_that_do_not_fit_are_refused(theirs, message):
    FAULTS[message](theirs)
    with pytest.raises(StepError, match=message):
        load(theirs)


OUR_FAULTS = {
    "has step.safetensors but no step.json": lambda f: (f / "step.json").unlink(),
    "step.safetensors is damaged": lambda f: (f / "step.safetensors").unlink(),
    "does not fit step.json": lambda f: edit(f / "step.json", relations=["obj"]),
    "model.safetensors is damaged: it differs": lambda f: zero_half(f / "model.safetensors"),
}


@pytest.mark.parametrize("message", OUR_FAULTS)
def test_a_damaged_model_of_ours_is_refused(ours, message):
    OUR_FAULTS[message](ours)
    with pytest.raises(StepError, match=message):
        load(ours)


def test_its_owner_may_edit_a_models_config(ours):
    edit(ours / "config.json", dropout_rate=0.3)
    assert load(ours).t5.config.dropout_rate == 0.3


@pytest.mark.parametrize("bare", [False, True])
def test_a_loaded_model_does_not_depend_on_its_files(ours, step_model, bare):
    model = load(ours, "cpu", bare=bare)
    for path in ours.glob("*.safetensors"):
        with open(path, "r+b") as file:
            file.write(bytes(path.stat().st_size))
    assert model.fingerprint() == step_model.fingerprint()
