"""`Model` among other programs' files, threads and settings."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from threadpoolctl import threadpool_info

from step_datagen import StepError
from step_trainer import FinetuneSettings, finetune, load
from step_trainer.data.examples import EncodedExample
from step_trainer.decoding.settings import DecodeSettings


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "files",
    [
        {"config.json": '{"mine": 1}', "model.safetensors": "mine"},
        {"tokenizer.json": "mine"},
        {"step.json": '{"version": 1, "step": 40}'},
    ],
)
def test_saving_replaces_no_file_of_a_users(step_model, tmp_path, files):
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    before = contents(tmp_path)
    with pytest.raises(StepError, match="holds other files"):
        step_model.copy().save(tmp_path)
    assert contents(tmp_path) == before


def test_saving_replaces_a_model_of_ours_and_keeps_what_lies_beside_it(
    step_model, plain_model, tmp_path
):
    plain_model.copy().save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    step_model.copy().save(tmp_path)
    assert load(tmp_path).fingerprint() == step_model.fingerprint()
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_a_card_names_no_rare_letter_of_the_pairs(plain_model, tmp_path, caplog):
    pairs = [(f"ř {number}", f"<{number}>") for number in range(5)] + [("Mr 山田", "山田")] * 6
    with caplog.at_level("INFO", "step_trainer.data"):
        finetune(plain_model, pairs, FinetuneSettings(epochs=1)).save(tmp_path)
    assert json.loads((tmp_path / "step.json").read_bytes())["escaped"] == "<ř"
    assert "written as numbers" in caplog.text and "山" not in caplog.text


def process_state():
    cuda = torch.backends.cuda
    pools = {pool["filepath"]: pool["num_threads"] for pool in threadpool_info()}
    return cuda.cudnn_sdp_enabled(), cuda.flash_sdp_enabled(), torch.is_grad_enabled(), pools


def test_threads_get_the_same_answers_and_leave_the_process_as_it_was(step_folder):
    texts = [f"Owl {number} met Anna. Mice hid near café {number}." for number in range(16)]
    expected = load(step_folder, "cpu").predict(texts, max_tokens=4)
    model, before = load(step_folder, "cpu"), process_state()
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda text: model.predict([text], max_tokens=4)[0], texts))
    assert found == expected and process_state() == before


@pytest.mark.parametrize("beams", [1, 2])
def test_a_callers_autocast_changes_nothing(step_model, beams):
    def decoded():
        return step_model.decode([EncodedExample((), [5, 6, 1])], settings)

    settings = DecodeSettings(max_tokens=4, beams=beams)
    decoded()  # The second call repacks the weights.
    expected = decoded()
    with torch.autocast("cpu"):
        assert decoded() == expected and torch.is_autocast_enabled("cpu")
