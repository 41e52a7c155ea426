"""Each distribution does its main job once it is installed. `make test-installs` runs these."""

import json
import re
import shutil
import time
import tomllib
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download

from step_eval.tasks.catalog import TASKS
from tests.conftest import ROOT

pytestmark = pytest.mark.installs

TREEOPS = tomllib.loads((ROOT / "packages/treeops/pyproject.toml").read_text())["project"]
PYTHONS = re.findall(r"Python :: (3\.\d+)", " ".join(TREEOPS["classifiers"]))
PAIRS = ROOT / "examples" / "passive.tsv"


def make_data(environment, text, *flags):
    environment.run("step-datagen parse --out trees", text, *flags)
    environment.run("step-datagen generate trees --max-words 8 --out step")
    environment.run("step-datagen verify step")
    assert json.loads(environment.run("step-datagen stats step --json"))["instances"] > 100


def train(environment, model):
    environment.run(
        "step-train pretrain --data step --max-steps 2 --batch-size 4 --out model --model", model
    )
    environment.run("step-train finetune --model model --epochs 1 --out tuned --train", PAIRS)
    (environment.folder / "in.txt").write_text("a cat\na dog\n")
    assert (
        environment.run("step-train predict --model tuned --max-tokens 3 in.txt").count("\n") == 2
    )


def reproduce_with_a_kill(environment, scale, data):
    out = environment.folder / "out"
    command = "step-eval reproduce --out out --scale", scale, "--data", data

    def finished():
        kept = (
            "data/*/manifest.json",
            "models/*/model.safetensors",
            "benchmarks/*/*/*/record.json",
        )
        return {path: path.stat().st_mtime_ns for name in kept for path in out.glob(name)}

    with environment.start(*command) as process:
        while not list(out.glob("benchmarks/chunking/plain/draw-00/unfinished/training/run.json")):
            assert process.poll() is None
            time.sleep(0.05)
        process.kill()
    before = finished()
    assert not (out / "report.html").exists()

    assert environment.run(*command) == "out/report.html\n"
    assert finished().items() > before.items()
    assert {path.name for path in out.glob("benchmarks/*")} == set(TASKS)
    titles = re.findall(r"<h2>([^:<]*)", (out / "report.html").read_text())
    assert titles.count("Pre-training") == 3
    assert {"Chunking", "SLOG", "ATIS", "Look-up heads", "Masking", "Synthetic tasks"} < {*titles}
    assert "Masking on real tasks" in titles


def use_step_small(environment):
    """Offline, with a cache that has only t5-small."""
    cached = Path(hf_hub_download("google-t5/t5-small", "model.safetensors")).parents[2]
    (cache := environment.folder / "hub").mkdir()
    (cache / cached.name).symlink_to(cached)
    environment.variables |= {"HF_HUB_CACHE": str(cache), "HF_HUB_OFFLINE": "1"}
    (environment.folder / "in.txt").write_text("Mary saw a cat\n")
    predict = "step-train predict --model step-small --rule obj=bracket in.txt"
    assert environment.run(predict) == "Mary saw ( obj a cat )\n"
    environment.run("step-train finetune --model step-small --epochs 1 --out tuned --train", PAIRS)
    assert json.loads((environment.folder / "tuned/step.json").read_text())["finetuned"]
    run = "step-eval run --model step-small --out results --shots 2 --test-size 2 --draws 1"
    assert "| step-small" in environment.run(f"{run} --epochs 1 --max-tokens 3", PAIRS)


def smoke_scale_with(environment, model):
    text = environment.run("step-eval reproduce --scale smoke --print-scale")
    (environment.folder / "tiny.toml").write_text(text.replace("google-t5/t5-small", str(model)))
    return "tiny.toml"


@pytest.mark.parametrize("version", [PYTHONS[0], PYTHONS[-1]])
def test_treeops_passes_its_tests(version, install, wheel, treebank):
    assert TREEOPS["requires-python"] == f">={PYTHONS[0]}"
    python = shutil.which(f"python{version}")
    assert python, f"put python{version} on the path"
    environment = install(wheel("treeops"), python=python)
    assert environment.installed() - {"pip", "setuptools"} == {"step-treeops"}
    assert environment.run("treeops apply --rule obj=rev", treebank).startswith("a cat Mary saw\n")
    environment.run("pip install --quiet pytest hypothesis")
    print(environment.run("pytest -q -p no:cacheprovider", ROOT / "tests" / "treeops"))


def test_datagen_alone(install, wheel, sample_text):
    environment = install(wheel("treeops"), wheel("datagen"))
    assert not environment.installed() & {"torch", "transformers", "ray", "spacy"}
    make_data(environment, sample_text)


def test_the_trainer_alone(install, wheel, sample_text, tiny_t5):
    environment = install(*map(wheel, ("treeops", "datagen", "trainer")))
    assert not environment.installed() & {"ray", "spacy", "matplotlib"}
    make_data(environment, sample_text)
    train(environment, tiny_t5)


def test_eval_alone(install, wheel, tiny_t5, shared):
    environment = install(*map(wheel, ("treeops", "datagen", "trainer", "eval")))
    assert not environment.installed() & {"ray", "spacy"}
    reproduce_with_a_kill(environment, smoke_scale_with(environment, tiny_t5), shared / "data")


def test_the_whole_from_a_wheel(install, wheel, tiny_t5, shared):
    environment = install(wheel("whole"))
    reproduce_with_a_kill(environment, smoke_scale_with(environment, tiny_t5), shared / "data")
    use_step_small(environment)


def test_the_smoke_scale_as_it_is_shipped(install, wheel, shared):
    reproduce_with_a_kill(install(wheel("whole")), "smoke", shared / "data")


def test_the_whole_from_a_git_url(install, sample_text, tiny_t5):
    """This installs the last commit, without uncommitted changes."""
    environment = install(f"git+{ROOT.as_uri()}")
    make_data(environment, sample_text, "--workers", "2")
    train(environment, tiny_t5)
    table = environment.run(
        "step-eval run --model model --out results --shots 4 --draws 1 --epochs 1 --max-tokens 3",
        PAIRS,
    )
    assert "passive.tsv in detail" in table
