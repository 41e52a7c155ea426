import json
import shutil
from pathlib import Path
from statistics import fmean

import pytest

from step_datagen import GenerateSettings, StepError, generate
from step_eval import HeldOutSettings, export_results, measure_held_out, write_report
from step_eval.cli import main
from step_eval.heads.probing import probe
from step_eval.held_out.result import read_held_out
from step_eval.held_out.scoring import _by_sentence, derangement
from step_eval.runs.model_identity import identify
from step_trainer import PretrainSettings, RunSettings, load, pretrain
from step_trainer.analysis import EncodedExample
from treeops import Tree, to_conllu

FIXTURE = Path(__file__).parent / "fixtures" / "held-out-v1"


def pairs_of_words(folder, tokenizer, **settings):
    """Two-word sentences, which `concat` copies and `ignore-dep` cuts down to `cat`."""
    trees = [Tree(["cat", str(number)], [0, 1], ["root", "obj"]) for number in range(1, 31)]
    (folder / "pairs.conllu").write_text("".join(map(to_conllu, trees)))
    usual = {"operation": ("concat", "ignore-dep"), "per_sentence": 20, "held_out": 0.15}
    chosen = GenerateSettings(tokenizer=str(tokenizer), **usual | settings)
    return generate(folder / "pairs.conllu", folder / "data", chosen, workers=1)


@pytest.fixture(scope="module")
def study(tiny_t5, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    instances = pairs_of_words(folder, tiny_t5)
    settings = PretrainSettings(
        max_steps=80,
        batch_size=16,
        eval_instances=8,
        learning_rate=0.02,
        dropout=0,
        embeddings="trained",
        eval_every=40,
    )
    model = pretrain(
        tiny_t5, folder / "data", folder / "model", settings, run=RunSettings(precision="fp32")
    )
    result = measure_held_out(folder / "model", folder / "data", folder / "results")
    return folder, list(instances.read("test")), model, result


def test_the_scores_are_those_of_decoding(study):
    _, test, model, result = study

    def exact(rule_sources):
        inputs = [
            EncodedExample(g.rule_ids, i.source_ids)
            for g, i in zip(rule_sources, test, strict=True)
        ]
        outputs = model.predict_ids(inputs, max_tokens=4)
        return [100 * (out == i.target_ids) for out, i in zip(outputs, test, strict=True)]

    own, other = exact(test), exact([test[n] for n in derangement(len(test), 0)])
    changed = [i.source != i.target for i in test]
    assert sum(own) > sum(other) > 0
    assert (result.instances, result.changed) == (len(test), sum(changed))
    assert result.sentences == len(test) / 20
    means = {name: scores["exact_match"].mean for name, scores in result.scores.items()}
    totals = {"own": sum(own), "other": sum(other), "copy": 100 * changed.count(False)}
    assert means == pytest.approx({name: total / len(test) for name, total in totals.items()})
    of_changed = sum(score for score, counts in zip(own, changed, strict=True) if counts)
    assert result.scores["own"]["changed_exact_match"].mean == pytest.approx(
        of_changed / sum(changed)
    )


def test_each_operation_and_relation_has_the_scores_of_its_instances(study, tmp_path):
    folder, test, model, result = study
    inputs = [EncodedExample(instance.rule_ids, instance.source_ids) for instance in test]
    outputs = model.predict_ids(inputs, max_tokens=4)
    right = [100 * (out == i.target_ids) for out, i in zip(outputs, test, strict=True)]
    assert set(result.by_operation) == {"concat", "ignore-dep"}
    assert set(result.by_relation) == {"obj", "root"}
    for name, found in (result.by_operation | result.by_relation).items():
        named = [name in (*instance.rules, *instance.rules.values()) for instance in test]
        assert 0 < found.instances == sum(named) < len(test)
        for scores, side in (found.scores, True), (found.others, False):
            wanted = fmean(r for r, has in zip(right, named, strict=True) if has == side)
            assert scores["exact_match"].mean == pytest.approx(wanted)
    tables = write_report(folder / "results", tmp_path / "report.html")[1].read_text()
    assert "by operation" in tables and "| ignore-dep " in tables and "| obj " in tables


def test_simple_step_is_scored_by_operation_too(tiny_t5, tmp_path):
    pairs_of_words(tmp_path, tiny_t5, objective="simple-step", operation=("concat", "rev"))
    settings = PretrainSettings(max_steps=1, batch_size=4, eval_instances=0)
    pretrain(tiny_t5, tmp_path / "data", tmp_path / "model", settings)
    result = measure_held_out(tmp_path / "model", tmp_path / "data")
    counts = {name: found.instances for name, found in result.by_operation.items()}
    assert counts == {"concat": result.instances - result.changed, "rev": result.changed}
    assert not result.by_relation


def test_a_model_that_went_on_from_another_has_both_stages(study, tiny_t5, tmp_path):
    folder, _, _, result = study
    pairs_of_words(tmp_path, tiny_t5, held_out=0.3)
    settings = PretrainSettings(max_steps=1, batch_size=4, eval_instances=0)
    second = tmp_path / "second"
    pretrain(folder / "model", tmp_path / "data", second, settings)
    identity = identify("second", str(second), load(second))
    assert [stage.name for stage in identity.stages] == ["model", "second"]
    assert identity.pretraining[0] == result.curve[-1].trained_instances + 4

    with pytest.raises(StepError, match=r"went on from model\. Only a share of 0\.15 .* out 0\.3"):
        measure_held_out(second, tmp_path / "data")
    measure_held_out(second, folder / "data", tmp_path / "out", HeldOutSettings(limit=2))
    tables = write_report(tmp_path / "out", tmp_path / "report.html")[1].read_text()
    assert f"model, {result.curve[-1].trained_instances:,} instances in" in tables
    assert "second, 4 instances in" in tables
    with pytest.raises(StepError, match="the model has changed"):
        measure_held_out(folder / "model", folder / "data", tmp_path / "out")
    with pytest.raises(StepError, match="the instances have changed"):
        measure_held_out(second, tmp_path / "data", tmp_path / "out")


def test_the_next_command_removes_the_parts_that_a_kill_left(study, tmp_path, monkeypatch):
    arguments = study[0] / "model", study[0] / "data", tmp_path, HeldOutSettings(limit=2)
    with monkeypatch.context() as patch:
        patch.setattr(shutil, "rmtree", lambda path: None)
        first = measure_held_out(*arguments)
    assert (tmp_path / "unfinished-held-out").exists()
    assert measure_held_out(*arguments).scores == first.scores
    assert not (tmp_path / "unfinished-held-out").exists()


def test_a_stopped_measurement_goes_on_where_it_was(study, tmp_path, monkeypatch):
    folder, test, _, whole = study
    real, scored = probe.Probe.score, []

    def stopping(self, batch):
        scored.append(len(batch))
        if len(scored) == 3:
            raise KeyboardInterrupt
        return real(self, batch)

    monkeypatch.setitem(probe._BATCH_POSITIONS, "cpu", 100)
    monkeypatch.setattr(probe.Probe, "score", stopping)
    with pytest.raises(KeyboardInterrupt):
        measure_held_out(folder / "model", folder / "data", tmp_path)
    with pytest.raises(StepError, match="seed was 0"):
        measure_held_out(folder / "model", folder / "data", tmp_path, HeldOutSettings(seed=1))
    resumed = measure_held_out(folder / "model", folder / "data", tmp_path)
    assert sum(scored) - scored[2] == 2 * len(test)
    for condition, scores in whole.scores.items():
        for name, score in scores.items():
            assert resumed.scores[condition][name].mean == pytest.approx(score.mean, rel=1e-5)
    assert not (tmp_path / "unfinished-held-out").exists()


def test_the_curve_is_the_training_folders(study):
    folder, _, _, result = study
    rows = list(map(json.loads, (folder / "model/metrics.jsonl").read_text().splitlines()))
    assert [point.step for point in result.curve] == [0, 40, 80]
    assert result.curve[1].trained_instances == sum(row["instances"] for row in rows[:40])
    assert result.curve[2].seconds == pytest.approx(sum(row["seconds"] for row in rows))
    assert (result.pretraining["batch_size"], result.pretraining["learning_rate"]) == (16, 0.02)
    assert (folder / "results/held-out-curve.svg").exists()


def test_a_checkpoints_point_has_its_test_scores_and_its_cost(study):
    folder, _, _, result = study
    last = measure_held_out(folder / "model", folder / "data", checkpoints=True).curve[-1]
    dev, own = result.curve[-1], result.scores["own"]
    assert last.step == dev.step == 80
    assert (last.trained_instances, last.seconds) == (dev.trained_instances, dev.seconds)
    assert (last.loss, last.exact_match) == pytest.approx(
        (own["loss"].mean, own["exact_match"].mean)
    )


def test_more_instances_of_the_same_sentences_do_not_narrow_the_interval():
    parts = [(100, 1), (0, 1), (0, 1), (100, 1), (0, 1)]
    once, repeated = _by_sentence("abcde", parts), _by_sentence("abcde" * 9, parts * 9)
    assert (once.mean, once.margin) == pytest.approx((40, 68.01), abs=0.01)
    assert (repeated.mean, repeated.margin) == pytest.approx((once.mean, once.margin))


@pytest.mark.parametrize("count", [2, 3, 50])
def test_no_instance_keeps_its_rules(count):
    order = derangement(count, seed=1)
    assert sorted(order) == list(range(count))
    assert all(rule_source != number for number, rule_source in enumerate(order))


def test_the_command_repeats_its_result_and_refuses_other_settings(study, capsys):
    folder, *_ = study
    flags = ["--data", folder / "data", "--model", folder / "model", "--out", folder / "results"]
    assert main(["held-out", *map(str, flags), "--json"]) == 0
    assert capsys.readouterr().out.strip() == (folder / "results/held-out.json").read_text()
    assert main(["held-out", *map(str, flags), "--limit", "3"]) == 1
    assert "limit was 2000 and is now 3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"held_out": 0.3}, "may have seen"),
        ({"held_out": 0}, "no test instances"),
        ({"operation": ("rev",)}, "other operations"),
        ({"objective": "simple-step"}, "holds simple-step"),
    ],
)
def test_data_that_would_give_a_wrong_score_is_refused(study, tiny_t5, tmp_path, settings, message):
    pairs_of_words(tmp_path, tiny_t5, **settings)
    with pytest.raises(StepError, match=message):
        measure_held_out(study[0] / "model", tmp_path / "data", settings=HeldOutSettings(limit=2))


def test_a_version_1_result_opens(tmp_path):
    result = read_held_out(FIXTURE / "held-out.json")
    assert (result.version, len(result.curve), [*result.scores]) == (1, 3, ["own", "other", "copy"])
    export_results(FIXTURE, tmp_path / "copy")
    page, *_ = write_report([tmp_path / "copy"], tmp_path / "report.html")
    assert "Copying the source" in page.read_text()
