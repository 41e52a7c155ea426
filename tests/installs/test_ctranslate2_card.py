"""A CTranslate2 export runs in an environment that has only what its card says to install."""

import re
import subprocess
import venv

import pytest

from step_trainer import export
from tests.trainer.test_checkpoints import STORED


@pytest.mark.installs
def test_the_cards_snippet_runs_with_the_newest_libraries(tmp_path):
    model = STORED / "checkpoints/step-00000150"
    export(model, tmp_path / "swap", format="ctranslate2", check=["ab", "cd"])
    card, python = (tmp_path / "swap/README.md").read_text(), tmp_path / "env/bin/python"
    venv.create(tmp_path / "env", with_pip=True)
    libraries = re.search("`pip install (.*?)`", card)[1].split()
    subprocess.run([python, "-I", "-m", "pip", "install", "--no-compile", *libraries], check=True)
    snippet = re.search(r"```python\n(.*?)```", card, re.DOTALL)[1]
    command = [python, "-I", "-c", snippet.replace("the cat chased a mouse .", "ab")]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "['ba']\n"
