"""The model that comes with the package, on its real weights."""

import re

import pytest

from step_datagen import StepError
from step_trainer import FinetuneSettings, export, finetune, load
from step_trainer.model.card import BUNDLED
from tests.conftest import ROOT
from tests.test_docs import commands_in, output_of


def test_it_takes_at_most_12_mb_with_its_terms():
    sizes = {file.name: file.stat().st_size for file in BUNDLED.iterdir()}
    assert "LICENSE.md" in sizes and sum(sizes.values()) <= 12e6


def test_it_prints_what_the_readme_shows():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    shown = re.findall(r"^(echo .* --model step-small .*)\n# (.*)$", readme, re.MULTILINE)
    assert shown
    for command, output in shown:
        assert output_of(commands_in(command)[0]) == f"{output}\n"


def test_a_misspelling_of_its_name_gets_a_hint_and_another_name_gets_none(monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for name, is_near in ("step_small", True), ("STEP-smal", True), ("mt5-small", False):
        with pytest.raises(StepError, match=f"cannot load the model {name}") as raised:
            load(name)
        assert str(raised.value).endswith("Did you mean 'step-small'?") == is_near


def test_a_model_that_is_tuned_from_it_names_it(tmp_path):
    settings = FinetuneSettings(epochs=1, lora_rank=1)
    finetune("step-small", [("a b", "b a")], settings, out=tmp_path / "tuned")
    assert load(tmp_path / "tuned").card.adapters.base == "step-small"
    export(tmp_path / "tuned", tmp_path / "exported")
    assert "from `step-small`, whose licence" in (tmp_path / "exported/README.md").read_text()
