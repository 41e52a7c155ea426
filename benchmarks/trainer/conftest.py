import subprocess
import sys

import pytest

from step_datagen import GenerateSettings, generate


@pytest.fixture(scope="session")
def ewt_instances(ewt_train, tmp_path_factory):
    """A function from an objective to the folder of EWT's instances for it."""
    root = tmp_path_factory.mktemp("instances")

    def folder(objective):
        generate([ewt_train], root / objective, GenerateSettings(objective=objective), workers=1)
        return root / objective

    return folder


@pytest.fixture(scope="session")
def instances_file(ewt_instances, tmp_path_factory):
    path = tmp_path_factory.mktemp("shown") / "instances.jsonl"
    with open(path, "wb") as file:
        command = [sys.executable, "-m", "step_datagen", "show", ewt_instances("step"), "--json"]
        subprocess.run(command, stdout=file, check=True)
    return path
