"""The fast recipes have losses of their own, which a device must compute as the CPU does."""

import pytest

from step_datagen import GenerateSettings, read_pairs
from step_trainer import FinetuneSettings, PretrainSettings, RunSettings, finetune, pretrain
from tests.gpu.conftest import EXAMPLES


def losses_of(train, device, precision):
    losses = []

    def track(figures, step):
        losses.extend(value for name, value in figures.items() if name.endswith("loss"))

    return train(RunSettings(device=device, precision=precision), track), losses


def assert_as_on_the_cpu(train, device):
    _, expected = losses_of(train, "cpu", "fp32")
    assert len(expected) == 12
    if device != "cpu":
        assert losses_of(train, device, "fp32")[1] == pytest.approx(expected, rel=1e-3)
    model, losses = losses_of(train, device, "bf16")
    assert losses == pytest.approx(expected, rel=0.05) and losses != expected
    assert model.device.type == device
    return model


def test_fine_tuning_with_edit_tags(device, offline_t5):
    pairs = read_pairs(EXAMPLES / "passive.tsv")[:32]
    settings = FinetuneSettings(recipe="fast", epochs=6, dropout=0.0, prefix_length=3)

    def train(run, track):
        return finetune(offline_t5, pairs, settings, run=run, track=track)

    assert assert_as_on_the_cpu(train, device).card.stages[-1].settings["tag_weight"] > 0


def test_pre_training_with_guides_and_edit_rules(device, offline_t5, tmp_path):
    settings = PretrainSettings(
        recipe="fast", max_steps=12, batch_size=4, edit_share=0.5, eval_instances=0
    )

    def train(run, track):
        out, trees = tmp_path / f"{run.device}-{run.precision}", EXAMPLES / "tagged.conllu"
        more = {"from_trees": GenerateSettings(held_out=0), "run": run, "track": track}
        return pretrain(offline_t5, trees, out, settings, **more)

    assert assert_as_on_the_cpu(train, device).card.edits
