import json
import shutil
from itertools import product
from pathlib import Path

import pytest

import step_datagen
import step_eval
import step_trainer
from step_datagen import StepError
from step_eval.cli import main
from step_eval.reproduction.estimate import describe_time
from step_eval.reproduction.scale import read_scale, scale_text
from step_eval.reproduction.stages import stages_of
from step_eval.tasks.catalog import TASKS

PAIRS = Path(__file__).parents[3] / "examples" / "passive.tsv"
SMALL = """
model = '{model}'
denoise = false
[generate]
max-words = 6
held-out = 0.2
[pretrain]
max-steps = {steps}
batch-size = 4
eval-instances = 2
[held-out]
limit = 4
[heads.find]
limit = 4
"""


def written(folder, text):
    (path := folder / "mine.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return path


@pytest.mark.parametrize("name", ["smoke", "paper"])
def test_a_scale_has_every_stage_task_and_model(name):
    scale = read_scale(name)
    stages = [stage.name for stage in stages_of(scale, Path("out"))]
    for objective in "step", "simple-step", "dep-parse":
        assert {f"{verb} {objective}" for verb in ("generate", "pretrain", "held-out")} < {*stages}
    assert {f"heads {own}" for own in ("find", "mask", "synthetic", "tasks")} < {*stages}
    assert {"parse", "generate denoise", "report"} < {*stages}
    tasks = {task for grid in scale.runs for task in grid.tasks}
    assert "all" in tasks or tasks == set(TASKS)
    assert max(len(grid.models) for grid in scale.runs) == 4


def test_the_paper_scale_changes_no_protocol():
    scale = read_scale("paper")
    assert {grid.changes for grid in scale.runs} == {step_eval.ProtocolChanges(recipe="paper")}
    assert {plan.settings for plan in scale.pretrainings} == {step_trainer.PretrainSettings()}
    assert (scale.find, scale.mask) == (step_eval.FindSettings(), step_eval.MaskSettings())


def test_the_paper_scale_takes_the_fast_recipe():
    plans = read_scale("paper", recipe="fast").pretrainings
    assert [plan.settings for plan in plans] == [step_trainer.PretrainSettings(recipe="fast")] * 3


def test_a_models_table_adds_to_its_objective(tmp_path):
    text = "model = 'm'\nobjectives = ['step', 'dep-parse']\n[models.step]\ndenoise = false"
    plans = read_scale(written(tmp_path, text)).pretrainings
    assert [(p.data.objective, p.denoise) for p in plans] == [("step", False), ("dep-parse", True)]


def test_a_scale_with_a_cost_table_still_opens(tmp_path):
    text = scale_text("smoke") + "[cost]\nmachine = 'mine'\ndisk-gb = 3"
    assert read_scale(written(tmp_path, text)) == read_scale("smoke")


def test_a_printed_scale_reads_as_the_original_however_it_is_saved(tmp_path, capsys):
    assert main(["reproduce", "--scale", "smoke", "--print-scale"]) == 0
    text = capsys.readouterr().out
    for saved in (
        text,
        "\ufeff" + text.replace("\n", "\r\n"),
        text.replace("max-steps", "max_steps"),
    ):
        assert read_scale(written(tmp_path, saved)) == read_scale("smoke")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "missing required field `model`"),
        ("model = t5", "line 1"),
        ("version = 2\nnew = 1", "version 2"),
        ("model = 'm'\n[pretain]", "Did you mean 'pretrain'"),
        ("model = 'm'\n[pretrain]\nmax-step = 2", r"\[pretrain\] has no key 'max-step'"),
        ("model = 'm'\n[pretrain]\nmax-steps = 0", r"\[pretrain\], max-steps: .* >= 1"),
        ("model = 'm'\n[pretrain]\nmax-steps = 1\nmax_steps = 2", "twice"),
        ("model = 'm'\n[generate]\nobjective = 'denoise'", "no key 'objective'"),
        ("model = 'm'\n[[run]]\ntasks = ['slog']\nmodels = ['dep-parse']", "takes plain, and"),
        (
            "model = 'm'\n[[run]]\ntasks = ['all']\n[[run]]\ntasks = ['slog']\nepochs = 2",
            "in epochs",
        ),
        ("model = 'm'\n[models.a]", "needs an objective or a start"),
        ("model = 'm'\n[models.a]\nobjective = 'step'\ngenerate.held_out = 0.1", "holds for all"),
        ("model = 'm'\n[models.a]\nobjective = 'step'\nstart = 'n'", "denoise = false"),
        (
            "model = 'm'\nobjectives = ['dep-parse']\n[models.a]\nobjective = 'step'\n"
            "start = 'dep-parse'\n[models.b]\nstart = 'a'\nmax-mb = 3",
            "trained token embeddings",
        ),
        ("model = 'm'\n[models.plain]", "is not plain"),
        ("model = 'm'\n[models.'../a']", "a name has letters"),
        ("model = 'm'\n[models.a]\nstart = 'b'\n[models.b]", "must stand before it"),
        ("model = 'm'\n[models.a]\nmax-mb = 3", "a STEP model of this scale"),
        ("model = 'm'\n[models.a]\npretrain.seed = 1", "but no objective"),
        (
            "model = 'm'\n[models.a]\nobjective = 'step'\npretrain.sed = 1",
            r"\[models.a\], \[pretrain\] has no key 'sed'",
        ),
        ("model = 'm'\n[models.a]\nobjective = 'step'\n[heads.find]", "`analysed`"),
        ("model = 'm'\n[heads.mask]", r"need \[heads.find\]"),
        ("model = 'm'\n[heads.find]\n[heads.tasks]", "keep-models"),
        ("model = 'm'\n[corpus]\ninputs = ['{data}/a.txt']", "--data"),
        ("model = 'é'".encode("latin-1"), "not UTF-8"),
    ],
)
def test_a_faulty_scale_is_refused(tmp_path, text, message):
    with pytest.raises(StepError, match=f"mine.toml.*{message}"):
        read_scale(written(tmp_path, text))


def test_a_corpus_replaces_the_papers_with_its_filters():
    scale = read_scale("paper", ["mine.conllu"])
    assert (scale.corpus.inputs, scale.corpus.denoise_inputs) == (("mine.conllu",), ())
    assert (scale.parse[0].contains, read_scale("paper").parse[0].contains) == (None, "?")


def test_a_dry_run_names_all_that_is_missing_and_writes_nothing(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("STEP_CACHE", str(tmp_path / "cache"))
    flags = ["--out", tmp_path / "out", "--corpus", tmp_path / "none.txt", "--data", tmp_path]
    assert main(["reproduce", "--scale", "paper", "--dry-run", *map(str, flags)]) == 1
    out = capsys.readouterr().out
    assert "   6  pretrain step\n" in out
    assert "Recipe of the pre-training: paper\n" in out
    missing = [line for line in out.splitlines() if "MISSING" in line]
    for cure in "none.txt: no such file", "install-trankit", "has no styleptb":
        assert any(cure in line for line in missing)
    assert "ok       [generate], and the tokenizer of google-t5/t5-base" in out
    assert not (tmp_path / "out").exists()


def test_a_need_of_several_runs_is_named_once_and_a_curve_names_its_sizes(
    tiny_t5, tmp_path, capsys
):
    run = "[[run]]\ntasks = ['chunking']\n"
    text = SMALL.format(model=tiny_t5, steps=1) + run + run + "shots = [10, 30]"
    flags = ["--scale", written(tmp_path, text), "--data", tmp_path, "--dry-run"]
    assert main(["reproduce", *map(str, flags)]) == 1
    out = capsys.readouterr().out
    assert out.count("MISSING  the data of chunking") == 1
    assert "run chunking with plain, step, from 10 and 30 examples\n" in out


def test_a_missing_need_stops_it_before_the_first_stage(tiny_t5, tmp_path):
    text = SMALL.format(model=tiny_t5, steps=1) + "[[run]]\ntasks = ['chunking']"
    with pytest.raises(StepError, match="the data of chunking"):
        step_eval.reproduce(written(tmp_path, text), tmp_path / "out", data=tmp_path)
    assert not (tmp_path / "out").exists()


def test_it_goes_from_text_to_a_report_and_does_nothing_twice(tiny_t5, tmp_path):
    run = f"[[run]]\ntasks = ['{PAIRS}']\nshots = 2\ntest-size = 2\nepochs = 1\nmax-tokens = 2\n"
    text, out = SMALL.format(model=tiny_t5, steps=2) + run, tmp_path / "out"

    def stamps():
        kept = ("*.zst", "*.safetensors", "record.json", "held-out.json", "*.heads.json")
        return {path: path.stat().st_mtime_ns for name in kept for path in out.rglob(name)}

    page = step_eval.reproduce(written(tmp_path, text + "draws = 1"), out)
    for title in "Pre-training: step", "passive.tsv", "Look-up heads: step":
        assert f"<h2>{title}</h2>" in page.read_text()
    assert json.loads((out / "heads/find.heads.json").read_text())["settings"]["max_words"] == 6
    first = stamps()

    step_eval.reproduce(written(tmp_path, text + "draws = 2"), out)
    assert stamps().items() > first.items()
    assert len(list(step_eval.find_runs(out))) == 4

    other = text.replace("batch-size = 4", "batch-size = 3")
    with pytest.raises(StepError, match="batch-size was 4 and is now 3"):
        step_eval.reproduce(written(tmp_path, other), out)


def test_models_go_on_from_each_other_with_the_recipe_that_is_asked_for(tiny_t5, tmp_path, capsys):
    text = "analysed = 'small'" + SMALL.format(model=tiny_t5, steps=2)
    text += f"""
        [models.short]
        objective = "step"
        [models.long]
        start = "short"
        objective = "step"
        denoise = true
        generate.max_words = 9
        pretrain = {{ max-steps = 3, denoise-batch-size = 2 }}
        [models.small]
        start = "long"
        max-mb = 0.08
        [[run]]
        tasks = ['{PAIRS}']
        models = ["small"]
        draws = 1
        shots = [2, 3]
        test-size = 2
        epochs = 1
        max-tokens = 2
    """
    out = tmp_path / "out"
    flags = "--scale", written(tmp_path, text), "--out", out, "--recipe", "fast"
    for _ in "make", "find it finished":
        assert main(["reproduce", *map(str, flags)]) == 0
    assert "needs the trees" not in capsys.readouterr().err
    small = step_trainer.load(out / "models/small")
    assert [(s.steps, s.data, s.settings["recipe"]) for s in small.card.stages] == [
        (2, "step instances", "fast"),
        (3, "step instances, and denoising", "fast"),
    ]
    assert not (out / "models/small/model.safetensors").exists()
    record, other = (record for _, record in step_eval.find_runs(out))
    assert {record.protocol.shots, other.protocol.shots} == {2, 3}
    found = json.loads((out / "heads/find.heads.json").read_text())["settings"]
    assert record.model.fingerprint == found["model_weights"] == small.fingerprint()
    assert found["max_words"] == 9
    assert {path.name for path in out.glob("held-out/*")} == {"short", "long", "small"}


def test_an_analysis_has_the_lengths_of_pre_training_unless_it_names_its_own(tmp_path):
    text = "model = 'm'\n[generate]\nmax-words = 9\n[heads.find]\n[heads.mask]\nmax-words = 30"
    scale = read_scale(written(tmp_path, text))
    assert (scale.find.max_words, scale.mask.max_words) == (9, 30)


def test_what_would_stop_a_later_stage_is_found_first(tiny_t5, treebank, tmp_path):
    def refusal(text, corpus=treebank, model=tiny_t5):
        scale = written(tmp_path, f"model = '{model}'\n{text}")
        with pytest.raises(StepError, match="No stage was started") as raised:
            step_eval.reproduce(scale, tmp_path / "out", corpus=corpus)
        return str(raised.value)

    step_datagen.parse(treebank, tmp_path / "trees")
    assert "parsed already" in refusal("", tmp_path / "trees")
    assert "CoNLL-U needs no parser" in refusal("[parse]\nparser = 'trankit'")
    assert "--min-words is above" in refusal("[generate]\nmin-words = 5\nmax-words = 4")
    assert "has no prefix" in refusal("analysed = 'plain'\n[heads.find]")
    shutil.copytree(tiny_t5, tmp_path / "t5", ignore=shutil.ignore_patterns("*.safetensors"))
    assert "the weights of" in refusal("", model=tmp_path / "t5")


def test_finished_stages_need_no_remote_input(web, tiny_t5, treebank, sample_text, tmp_path):
    web.files = {"a.conllu": treebank.read_bytes(), "b.txt": sample_text.read_bytes()}
    corpus = f"[corpus]\ninputs = ['{web.url}/a.conllu']\ndenoise-inputs = ['{web.url}/b.txt']\n"
    text = SMALL.format(model=tiny_t5, steps=1).replace("denoise = false", "") + corpus
    scale, out = written(tmp_path, text), tmp_path / "out"
    step_eval.reproduce(scale, out).unlink()
    web.fault, web.requests = lambda request: 401, []
    assert step_eval.reproduce(scale, out).exists() and not web.requests
    min(out.glob("trees/*.zst")).unlink()
    with pytest.raises(StepError, match=r"the corpus: .*401"):
        step_eval.reproduce(scale, out)


def test_the_base_scale_has_every_benchmark_model_and_analysis():
    scale = read_scale("base", data="data")
    planned = {(t, m) for grid in scale.runs for t in grid.each_task for m in grid.models}
    assert planned == set(product(TASKS, ["plain", "step", "simple-step", "dep-parse"]))
    assert all([scale.find, scale.mask, scale.synthetic, scale.tasks])
    assert all(grid.options.runs_per_device > 1 for grid in scale.runs)


def test_the_estimated_time_follows_the_steps_and_the_runs_side_by_side(tmp_path):
    def minutes(side_by_side):
        text = (
            'model = "google-t5/t5-base"\ndenoise = false\n'
            "[pretrain]\nmax-steps = 6000\nbatch-size = 2300\n"
            '[[run]]\ntasks = ["chunking"]\ndraws = 75\n'
            f"runs-per-device = {side_by_side}\n"
        )
        lines = list(describe_time(read_scale(written(tmp_path, text))))[1:5]
        return [int(line.split()[0]) for line in lines]

    # 2 models, 75 draws and 560 steps, at 80 ms each, or at 130 ms for seven.
    assert minutes(1) == [100, 112, 0, 212]
    assert minutes(7)[1] in (26, 27)
