"""No command that writes a folder touches a file that is not its own."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import step_trainer
from step_datagen import StepError
from step_datagen.storage.locks import FolderBusy
from step_datagen.storage.staging import staged_folder
from tests.commands import MAINS, arguments_of, parser_of
from tests.conftest import ROOT
from tests.eval.heads.step_models import untrained_step_model, wire
from treeops import read_conllu

TRAINING = (
    "run.json config.json model.safetensors step.json tokenizer.json metrics.jsonl run.lock "
    "checkpoints/next.partial/notes parsed-trees.lock"
)
DATA = "manifest.json work/manifest.json work/lock 00000-00000.msgpack.zst notes.partial"
HEADS = "--model {step} --heads {heads} --trees {trees}"


def analysis(name):
    return f"{name}.heads.json {name}-heads.svg unfinished-{name}/settings.json"


# The flags of each command, and names that it writes.
COMMANDS = {
    "step-datagen parse": ("{text} --workers 1", DATA),
    "step-datagen generate": ("{trees} --tokenizer {plain} --workers 1", DATA),
    "step-datagen export": (
        "{data} --format jsonl --by-split --overwrite",
        "train.jsonl dev.jsonl test.jsonl",
    ),
    "step-datagen train-parser": ("--train {trees}", "settings.json lexicon.json weights.npz lock"),
    "step-train pretrain": (
        "--model {plain} --trees {trees} --max-steps 1",
        f"{TRAINING} parsed-trees/manifest.json",
    ),
    "step-train finetune": ("--model {plain} --train {pairs} --epochs 1", TRAINING),
    "step-train export": (
        "--model {plain} --overwrite",
        "README.md config.json model.safetensors unfinished-export/settings.json",
    ),
    "step-eval run": (
        "--train {pairs} --test {pairs} --model T5={plain} --epochs 1",
        "task/settings.json task/.lock task/T5/settings.json task/T5/draw-00/unfinished/notes",
    ),
    "step-eval held-out": (
        "--model {pretrained} --data {data}",
        "held-out.json held-out-curve.svg unfinished-held-out/settings.json",
    ),
    "step-eval export": ("{heads}", "find.heads.json unfinished-export/settings.json"),
    "step-eval report": ("{heads} --overwrite", "page.md page.tex page.json"),
    "step-eval reproduce": ("--scale {scale} --corpus {text}", "trees/manifest.json"),
    "step-eval heads find": ("--model {step} --trees {trees}", analysis("find")),
    "step-eval heads mask": (HEADS, analysis("mask")),
    "step-eval heads synthetic": (
        f"{HEADS} --limit 10 --tasks 1 --rule-count 1 --min-words 1",
        analysis("synthetic"),
    ),
    "step-eval heads tasks": ("{runs} --heads {heads}", analysis("tasks")),
    "step-eval heads prefix": ("--model {tuned}", "prefix.heads.json prefix-rules.svg"),
    "step-eval heads show": (
        "--model {step} --trees {trees} --rule obj=rev --overwrite",
        "page-sentence.heads.json page-sentence-attention.svg",
    ),
}
# Much as our own markers are, and more so than most users' files.
FOREIGN = json.dumps({"version": 1, "format": "mine", "settings": {"seed": 0}, "model": 3})


def run(line, **places):
    program, *arguments = line.split()
    return MAINS[program]([argument.format(**places) for argument in arguments])


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def places(tmp_path_factory, tiny_t5, treebank, sample_text):
    root = tmp_path_factory.mktemp("inputs")
    names = "step", "tuned", "heads", "data", "pretrained", "runs"
    places = {name: root / name for name in names} | {"plain": tiny_t5, "text": sample_text}
    places |= {"trees": root / "trees.conllu", "pairs": ROOT / "examples/passive.tsv"}
    places["trees"].write_text(treebank.read_text() * 10)
    places["scale"] = root / "scale.toml"
    places["scale"].write_text(f'version = 1\nmodel = "{tiny_t5}"\n')
    trees = list(read_conllu(treebank))
    model = wire(untrained_step_model(step_trainer.load(tiny_t5, "cpu"), trees))
    model.save(places["step"])
    model.prefix = torch.nn.Parameter(model.relation_embeddings[:2].detach().clone())
    model.save(places["tuned"])
    for line in (
        "step-datagen generate {trees} --tokenizer {plain} --held-out 0.2 --workers 1 --out {data}",
        "step-train pretrain --model {plain} --data {data} --max-steps 1 --batch-size 2 "
        "--eval-instances 0 --out {pretrained}",
        "step-eval heads find --model {step} --trees {trees} --out {heads}",
        "step-eval run {pairs} --model {step} --shots 4 --draws 1 --epochs 1 --scored-epochs 1 "
        "--max-tokens 2 --keep-models --out {runs}",
    ):
        assert run(line, **places) == 0
    return places


def test_every_command_with_an_out_is_listed():
    actions = (pair for program in MAINS for pair in arguments_of(parser_of(program)))
    with_out = {name for name, action in actions if "--out" in action.option_strings}
    # It writes no folder, and test_suggest.py has its refusals.
    assert with_out - {"step-train suggest"} == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_foreign_files_with_our_names_stay_as_they_are(command, places, tmp_path, capsys):
    flags, names = COMMANDS[command]
    for number, present in enumerate([names.split(), *([name] for name in names.split())]):
        folder = tmp_path / str(number)
        for name in present:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(FOREIGN)
        before, out = contents(folder), folder / "page.html" if "page" in names else folder
        assert run(f"{command} {flags} --out {{out}}", **places, out=out) == 1
        message = capsys.readouterr().err.rpartition("error: ")[2]
        assert re.search("holds other files|another program's|is not a report", message)
        assert "delete" not in message.lower()
        # `pretrain --trees` takes its lock before it looks at the trees.
        assert {p: c for p, c in contents(folder).items() if c} == before


def test_a_job_clears_away_only_its_own_half_written_files(treebank, tmp_path):
    ours = "manifest.json.0a1b2c3d.partial", "00007-00000.msgpack.zst.0a1b2c3d.partial"
    for name in *ours, "backup.20260130.partial":
        (tmp_path / name).write_text(FOREIGN)
    assert (
        run("step-datagen parse {trees} --workers 1 --out {out}", trees=treebank, out=tmp_path) == 0
    )
    assert [path.name for path in tmp_path.glob("*.partial")] == ["backup.20260130.partial"]


@pytest.mark.parametrize("command", ["step-train finetune", "step-train pretrain"])
@pytest.mark.parametrize("part", ["", "checkpoints/step-00000001"])
def test_the_model_is_no_place_for_the_output(command, part, places, tmp_path, capsys):
    out = shutil.copytree(places["pretrained"], tmp_path / "run")
    before, given = contents(out), places | {"plain": out / part}
    assert run(f"{command} {COMMANDS[command][0]} --out {{out}}", **given, out=out) == 1
    message = capsys.readouterr().err
    # `finetune` sees the other command's run before it has loaded the model.
    cause = "holds a run of pretrain" if "finetune" in command else "is the folder of the model"
    assert cause in message and "delete" not in message
    assert contents(out) == before


@pytest.mark.parametrize("name", ["README.md", "config.json"])
def test_half_of_an_export_in_a_project_is_not_an_export(name, tiny_t5, tmp_path):
    step_trainer.export(tiny_t5, tmp_path)
    (tmp_path / name).write_text(FOREIGN)
    before = contents(tmp_path)
    with pytest.raises(StepError, match="holds other files"):
        step_trainer.export(tiny_t5, tmp_path, overwrite=True)
    assert contents(tmp_path) == before


def test_an_export_onto_a_full_disk_leaves_the_earlier_one(tiny_t5, tmp_path):
    step_trainer.export(tiny_t5, tmp_path / "earlier")
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    largest = max(map(len, before.values()))
    for room in 1000, 100_000, largest - 1:
        for name in "earlier", "new":
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            try:
                with pytest.raises(StepError, match="cannot write"):
                    step_trainer.export(tiny_t5, tmp_path / name, overwrite=True)
            finally:
                resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert contents(tmp_path) == before and os.listdir(tmp_path) == ["earlier"]


def test_of_two_exports_at_once_the_second_is_refused(tiny_t5, tmp_path):
    with staged_folder(tmp_path) as staging:
        (staging / "first").write_text("1")
        with pytest.raises(FolderBusy):
            step_trainer.export(tiny_t5, tmp_path, overwrite=True)
    assert os.listdir(tmp_path) == ["first"]


KILLED = """
import os, pathlib, sys
from step_datagen.storage.staging import staged_folder

def die(*_):
    os.kill(os.getpid(), 9)

with staged_folder(sys.argv[1], last="config.json") as staging:
    for name in "README.md", "config.json":
        (staging / name).write_text("half")
    if sys.argv[2] == "writing":
        die()
    move = pathlib.Path.replace
    pathlib.Path.replace = lambda *paths: die(move(*paths))
"""


@pytest.mark.parametrize("moment", ["writing", "moving"])
def test_a_killed_export_is_finished_by_the_same_command(moment, tiny_t5, tmp_path):
    out = tmp_path / "killed"
    assert subprocess.run([sys.executable, "-c", KILLED, out, moment]).returncode == -signal.SIGKILL
    assert not (out / "config.json").exists()
    for folder in out, tmp_path / "whole":
        step_trainer.export(tiny_t5, folder)
    assert sorted(os.listdir(tmp_path)) == ["killed", "whole"]
    assert sorted(os.listdir(out)) == sorted(os.listdir(tmp_path / "whole"))
    assert Path(out, "config.json").read_text() == (tmp_path / "whole/config.json").read_text()
