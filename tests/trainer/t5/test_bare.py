import json
import shutil

import pytest
import torch

from step_datagen import StepError
from step_trainer import load
from step_trainer.t5.bare import BareT5
from tests.trainer.small_models import random_examples, small_model


@pytest.mark.parametrize("architecture", ["t5", "t5-1.1", "mt5"])
def test_a_bare_model_computes_what_the_whole_one_does(step_folder, tmp_path, architecture):
    model = load(step_folder, "cpu")
    sizes = {"vocab_size": model.network.config.vocab_size, "d_model": model.network.config.d_model}
    model.t5 = small_model(architecture, relative_attention_max_distance=20, **sizes).t5
    model.save(tmp_path)
    bare, whole = load(tmp_path, "cpu", bare=True), load(tmp_path, "cpu")
    assert isinstance(bare.network, BareT5) == (architecture != "mt5")
    assert bare.fingerprint() == whole.fingerprint()
    micro = whole.collate(random_examples(3))
    with torch.no_grad():
        assert torch.equal(*(next(each.backbone().logits(micro)) for each in (bare, whole)))


@pytest.mark.parametrize("change", [{"d_ff": 5}, {"num_layers": 1}, {"step_export": True}])
def test_a_faulty_model_is_refused_alike(step_folder, tmp_path, change):
    shutil.copytree(step_folder, tmp_path, dirs_exist_ok=True)
    config = tmp_path / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | change))
    with pytest.raises(StepError, match=r"does not fit config\.json|is an export"):
        load(tmp_path, "cpu", bare=True)
