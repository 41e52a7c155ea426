"""Runs the snippet of an export's card."""

import ast
import re
import subprocess
import sys

OURS = ["treeops", "step_datagen", "step_trainer", "step_eval"]


def run_card(folder, texts):
    """What the snippet prints for these texts, where only its own imports can be had."""
    (snippet,) = re.findall(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.DOTALL)
    absent = [*OURS, "torch", "transformers"] if "import ctranslate2" in snippet else OURS
    snippet = snippet.replace('["the cat chased a mouse ."]', ascii(texts))
    script = f"import sys; sys.modules.update(dict.fromkeys({absent}))\n{snippet}"
    command = [sys.executable, "-X", "utf8", "-c", script]
    return ast.literal_eval(subprocess.check_output(command, cwd=folder.parent).decode())
