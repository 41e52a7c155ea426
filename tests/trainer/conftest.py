import pytest

import treeops
from step_datagen import GenerateSettings, generate
from step_trainer import PretrainSettings, RunSettings, load, pretrain


@pytest.fixture(scope="session")
def data(tmp_path_factory, treebank, tiny_t5):
    """A folder of instances for each objective."""
    root = tmp_path_factory.mktemp("data")
    text = root / "text.txt"
    text.write_text("\n\n".join(" ".join(tree.forms) for tree in treeops.read_conllu(treebank)))
    folders = {name: root / name for name in ("step", "simple-step", "dep-parse", "denoise")}
    for name, folder in folders.items():
        settings = GenerateSettings(objective=name, tokenizer=str(tiny_t5), held_out=0.2)
        generate([str(text if name == "denoise" else treebank)], folder, settings, workers=1)
    return folders


@pytest.fixture(scope="session")
def step_folder(tmp_path_factory, data, tiny_t5):
    out = tmp_path_factory.mktemp("step-model")
    settings = PretrainSettings(max_steps=1, batch_size=4)
    pretrain(tiny_t5, data["step"], out, settings, run=RunSettings(precision="fp32"))
    return out


@pytest.fixture(scope="session")
def step_model(step_folder):
    """Shared between tests: copy it before changing it."""
    return load(step_folder, "cpu")


@pytest.fixture(scope="session")
def plain_model(tiny_t5):
    return load(tiny_t5, "cpu")
