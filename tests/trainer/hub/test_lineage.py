"""A model's stages, and what a training folder stands for."""

import shutil
from pathlib import Path

import pytest
from huggingface_hub import ModelCard as HubCard
from msgspec.structs import replace

from step_datagen import StepError
from step_trainer import (
    FinetuneSettings,
    PretrainSettings,
    export,
    finetune,
    load,
    pretrain,
    read_card,
)
from step_trainer.cli import main
from step_trainer.exports.checking import Agreement
from step_trainer.exports.readme import Usage, write_model_card
from step_trainer.exports.snippet import Decoding
from step_trainer.formats.model_card import Stage
from step_trainer.hub.lineage import with_all_stages
from step_trainer.hub.names import BUNDLED

STORED_RUNS = Path(__file__).parents[1] / "version_1_runs"
PAIRS = [("a b", "b a")]
TUNING = Stage("finetune", "100 pairs", 7, {"recipe": "fast"})


def names(card):
    return [stage.name for stage in card.stages]


def test_every_stage_has_its_name_and_its_cost(step_folder, tiny_t5, data, tmp_path):
    settings = PretrainSettings(max_steps=2, batch_size=3, eval_instances=2)
    more = pretrain(step_folder, data["step"], tmp_path / "more", settings)
    finetune(more, PAIRS, FinetuneSettings(epochs=1), out=tmp_path / "tuned")
    card = load(tmp_path / "tuned").card
    assert names(card) == [step_folder.name, "more", "tuned"]
    assert [stage.instances for stage in card.stages] == [4, 6, 1]
    assert all(stage.seconds > 0 for stage in card.stages)
    export(tmp_path / "tuned", tmp_path / "export")
    text = (tmp_path / "export/README.md").read_text()
    assert "toolkit from `more`." in text and "dev loss" not in text
    assert (
        f"| Pre-training | `{tiny_t5.name}` | 1 | step instances | `{step_folder.name}` |" in text
    )


def test_a_checkpoint_has_its_own_run_as_a_stage():
    (stage,) = load(STORED_RUNS / "pretrain").card.stages
    assert (stage.name, stage.steps, stage.instances) == ("pretrain at step 3", 3, 6)


@pytest.mark.parametrize("name", BUNDLED)
def test_a_model_from_a_bundled_one_has_its_stages_and_terms(name, tmp_path):
    bundled = read_card(name)
    assert bundled.base == names(bundled)[-1] == name
    assert all(stage.name and stage.instances and stage.seconds for stage in bundled.stages)
    card = replace(bundled, finetuned=True, stages=(*bundled.stages, TUNING))
    usage = Usage("mine", "transformers", {}, Decoding(True, 9, 99, None), Agreement(1, 1), False)
    write_model_card(tmp_path, card, usage)
    written = HubCard.load(tmp_path / "README.md")
    assert written.data.base_model == bundled.origin.name and written.data.license != "other"
    assert f"toolkit from `{name}`." in written.text and "exact_match" not in written.text
    assert (BUNDLED[name] / "LICENSE.md").read_text().partition("## Credit")[2] in written.text
    assert "Apache License" in (tmp_path / "LICENSE-APACHE-2.0.txt").read_text()


def test_a_stored_card_gets_the_stages_that_the_bundled_models_lacked(tmp_path):
    second = read_card("step-small-2")
    as_released = replace(second.stages[-1], name=None, instances=None, seconds=None)
    stored = replace(second, base="step-small", finetuned=True, stages=(TUNING,))
    from_first = with_all_stages(stored, str(tmp_path / "mine"))
    assert (from_first.base, names(from_first)) == ("step-small", ["short", "step-small", "mine"])
    stored = replace(stored, stages=(as_released, TUNING))
    from_second = with_all_stages(stored, str(tmp_path / "mine"))
    assert from_second.base == "step-small-2"
    assert names(from_second) == ["short", "step-small", "step-small-2", "mine"]


def test_a_folder_with_a_bundled_models_name_gets_nothing_of_that_one(tiny_t5, tmp_path):
    export(shutil.copytree(tiny_t5, tmp_path / "step-small"), tmp_path / "export")
    assert HubCard.load(tmp_path / "export/README.md").data.license is None


def test_a_stopped_finetuning_is_refused_unless_its_checkpoint_is_named(tmp_path, capsys):
    run = shutil.copytree(STORED_RUNS / "finetune", tmp_path / "run")
    (tmp_path / "pairs.tsv").write_text("ab\tba\n")
    for flags in (
        ["predict", f"{tmp_path}/pairs.tsv"],
        ["export", "--out", f"{tmp_path}/out"],
        ["finetune", "--train", f"{tmp_path}/pairs.tsv", "--out", f"{tmp_path}/out"],
    ):
        assert main([*flags, "--model", str(run)]) != 0
        assert f"step-train finetune --out {run}" in capsys.readouterr().err
    assert load(run / "checkpoints/step-00000003").card.finetuned
    shutil.rmtree(run / "checkpoints")
    with pytest.raises(StepError, match="has not finished"):
        load(run)
