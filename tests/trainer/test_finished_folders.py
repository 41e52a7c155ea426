"""A finished fine-tuning folder has its weights once, and still does all that it did with more."""

import shutil
from pathlib import Path

import pytest
import torch
from msgspec.structs import replace
from safetensors.torch import load_file

from step_datagen import StepError
from step_trainer import FinetuneSettings, RunSettings, finetune, load, read_card
from step_trainer.formats.checkpoint_folder import checkpoints_in
from step_trainer.hub.names import locate
from tests.trainer.small_models import cut, json_lines, same_weights

BASE = Path(__file__).parent / "version_1_runs/base"
PAIRS = [("ab", "ba"), ("cd", "dc")]
PAPER = FinetuneSettings(recipe="paper", epochs=2, batch_size=1, prefix_length=2)
SAVING_OFTEN = RunSettings(save_every=1)


def first_is_best(epoch, model):
    return -epoch


def resume_tensors(out):
    assert [folder.name for folder in (out / "checkpoints").iterdir()] == ["finished"]
    return load_file(out / "checkpoints/finished/resume.safetensors")


@pytest.mark.parametrize("epochs", [2, 9], ids=["to the end", "stopped early"])
def test_a_run_that_cannot_be_extended_keeps_no_tensor_and_can_be_repeated(tmp_path, epochs):
    def tune(**options):
        settings = FinetuneSettings(recipe="fast", epochs=epochs, learning_rate=1e-30)
        return finetune(BASE, PAIRS, settings, dev=PAIRS, out=tmp_path, **options)

    tuned, logged = tune(run=SAVING_OFTEN), json_lines(tmp_path / "metrics.jsonl")
    assert not resume_tensors(tmp_path) and len(logged) == min(epochs, 5)
    # A callback would turn early stopping off.
    for again in tune(), tune(after_epoch=first_is_best), load(tmp_path):
        assert same_weights(again, tuned) and again.card.epoch == tuned.card.epoch == 1
        assert len(again.card.stages) == 1
    assert json_lines(tmp_path / "metrics.jsonl") == logged


@pytest.mark.parametrize(
    ("scores", "changes"),
    [
        ([1, 2, 0], {}),
        ([2, 1, 0], {}),
        ([2, 1, 3], {"optimizer": "adamw"}),
        ([2, 1, 3], {"lora_rank": 2}),
    ],
)
def test_more_epochs_give_the_bits_of_an_unbroken_run(tmp_path, changes, scores):
    def tune(epochs, out=None):
        settings = replace(PAPER, epochs=epochs, **changes)
        return finetune(BASE, PAIRS, settings, out=out, after_epoch=lambda n, _: scores[n - 1])

    tune(2, tmp_path)
    kinds = {name.partition("/")[0] for name in resume_tensors(tmp_path)}
    assert kinds == ({"finetune"} if scores[1] > scores[0] else {"finetune", "last"})
    extended, unbroken = tune(3, tmp_path), tune(3)
    assert same_weights(extended, unbroken) and same_weights(load(tmp_path), unbroken)
    assert read_card(tmp_path) == unbroken.card


def test_a_stored_finished_folder_goes_on(tmp_path):
    out = shutil.copytree(BASE.with_name("finished"), tmp_path / "run")
    settings, run = replace(PAPER, epochs=3), RunSettings(device="cpu", precision="fp32")
    for folder in out, tmp_path / "unbroken":
        tuned = finetune(BASE, PAIRS, settings, out=folder, run=run, after_epoch=first_is_best)
        assert tuned.card.epoch == 1
    ours, unbroken = (json_lines(f / "metrics.jsonl") for f in (out, tmp_path / "unbroken"))
    assert ours[:4] == json_lines(BASE.with_name("finished") / "metrics.jsonl")
    assert [r["loss"] for r in ours] == pytest.approx([r["loss"] for r in unbroken], rel=1e-4)


def test_a_kill_at_any_move_of_a_file_loses_nothing(tmp_path, monkeypatch):
    def tune(epochs, out=None):
        settings = replace(PAPER, epochs=epochs)
        return finetune(BASE, PAIRS, settings, out=out, after_epoch=lambda n, _: [2, 1, 3][n - 1])

    tune(2, tmp_path / "run")
    moments = []

    def copying_first(move):
        def moving(path, *arguments, **options):
            copy = tmp_path / f"killed-{len(moments)}"
            moments.append(shutil.copytree(tmp_path / "run", copy))
            return move(path, *arguments, **options)

        return moving

    with monkeypatch.context() as patch:
        for name in "rename", "replace", "unlink":
            patch.setattr(Path, name, copying_first(getattr(Path, name)))
        tune(3, tmp_path / "run")
    unbroken = tune(3)
    assert len(moments) > 10
    for killed in moments:
        load(locate(killed))
        assert same_weights(tune(3, killed), unbroken) and same_weights(load(killed), unbroken)
        assert resume_tensors(killed).keys() == resume_tensors(tmp_path / "run").keys()


def test_checkpoints_stay_on_request_and_go_when_the_command_is_repeated_without(tmp_path):
    tuned = finetune(BASE, PAIRS, PAPER, out=tmp_path, run=replace(SAVING_OFTEN, keep=2))
    assert [folder.name[-1] for folder in checkpoints_in(tmp_path)] == ["3", "4"]
    assert same_weights(finetune(BASE, PAIRS, PAPER, out=tmp_path), tuned)
    assert resume_tensors(tmp_path)


@pytest.mark.parametrize("fault", ["model.safetensors", "checkpoints/finished/resume.json", "new"])
def test_no_run_goes_on_from_damaged_or_replaced_files(tmp_path, fault):
    tuned = finetune(BASE, PAIRS, PAPER, out=tmp_path)
    if fault == "new":
        tuned.prefix.data = torch.zeros_like(tuned.prefix)
        tuned.save(tmp_path)
    else:
        cut(tmp_path / fault)
    before = (tmp_path / "model.safetensors").read_bytes()
    with pytest.raises(StepError, match="no sound checkpoint"):
        finetune(BASE, PAIRS, replace(PAPER, epochs=3), out=tmp_path)
    assert (tmp_path / "model.safetensors").read_bytes() == before
