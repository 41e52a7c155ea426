import json
import weakref
from hashlib import sha256

import pytest
from msgspec.structs import replace

from step_datagen import (
    GenerateSettings,
    ParseSettings,
    Sentences,
    StepError,
    generate,
    parse,
)
from step_datagen.storage.shuffling import WINDOW_SHARDS
from step_trainer import PretrainSettings, RunSettings, load, pretrain, pretraining
from step_trainer.cli import main
from step_trainer.data.curriculum import Curriculum
from step_trainer.data.sources import steps_at_once
from step_trainer.data.tree_examples import ExampleMaker
from step_trainer.data.tree_source import TreeSource
from step_trainer.logs import TrainingLog
from tests.trainer.small_models import json_lines, same_weights
from treeops import Tree, to_conllu

SHORT = PretrainSettings(max_steps=6, batch_size=3, eval_instances=2)
FAST = PretrainSettings(recipe="fast", max_steps=6, batch_size=3, eval_instances=2)


@pytest.fixture(scope="module")
def trees(sample_text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parsed") / "trees"
    parse(sample_text, folder, ParseSettings(unit_kb=1), workers=1)
    return folder


@pytest.fixture(scope="module")
def asked(tiny_t5):
    return GenerateSettings(tokenizer=str(tiny_t5), min_words=4, max_words=14, held_out=0.15)


@pytest.mark.parametrize("objective", ["step", "simple-step", "dep-parse"])
def test_sentences_splits_and_ids_are_those_of_generate(trees, asked, tmp_path, objective):
    asked = replace(asked, objective=objective, dialect="released")
    stored, sentences = (
        generate(trees, tmp_path / "a", asked),
        Sentences(trees, asked, tmp_path / "b"),
    )
    assert (sentences.relations, sentences.operations) == (stored.relations, stored.operations)
    maker = ExampleMaker(objective, sentences.encoder, stored.relations, stored.operations)
    for split in "train", "dev", "test":
        by_text = {" ".join(tree.forms): tree for tree in sentences.read(split)}
        seen = set()
        for instance in stored.read(split):
            seen.add(text := instance.source.partition("> ")[2] or instance.source)
            rules = instance.rules
            if objective == "simple-step":
                number = sentences.encoder.sentinel_ids.index(instance.source_ids[0])
                rules = {"all": stored.operations[number].name}
            for with_aux_labels in False, objective == "step":
                (ours,) = maker.examples([by_text[text]], [rules], with_aux_labels)
                assert ours[:3] == (instance.rule_ids, instance.source_ids, instance.target_ids)
        assert seen == by_text.keys() and len(seen) > 3


def test_a_batch_follows_from_the_seed_and_the_step_and_never_repeats(trees, asked, tmp_path):
    sentences = Sentences(trees, asked, tmp_path)
    source, count = TreeSource(sentences, 7, 0), sum(sentences.shard_counts("train"))
    examples = [example for step in range(1, count + 1) for example in source.batch(step)]
    for step in 1, 9, count:
        assert TreeSource(sentences, 7, 0).batch(step) == examples[7 * step - 7 : 7 * step]
    assert TreeSource(sentences, 7, 1).batch(1) != examples[:7]
    assert len(set(map(repr, examples))) > 0.99 * len(examples)
    train = sorted(
        [*sentences.encoder.encode(" ".join(t.forms)), 1] for t in sentences.read("train")
    )
    for start in 0, count:
        assert sorted(example.source_ids for example in examples[start : start + count]) == train


def test_one_window_of_shards_is_in_memory(treebank, asked, tmp_path, monkeypatch):
    (tmp_path / "in.conllu").write_bytes(treebank.read_bytes() * 100)
    sentences = Sentences(tmp_path / "in.conllu", replace(asked, unit_kb=1), tmp_path / "trees")
    read, opened, alive = sentences.read_shard, [], []

    def watched(index, split):
        opened.append(weakref.ref(shard := read(index, split)))
        alive.append(sum(reference() is not None for reference in opened))
        return shard

    monkeypatch.setattr(sentences, "read_shard", watched)
    TreeSource(sentences, sum(sentences.shard_counts("train")), 0).batch(1)
    assert max(alive) <= WINDOW_SHARDS < len(opened) / 2


def test_no_target_is_longer_than_generate_allows(asked, tmp_path):
    long = Tree(["cat"] * 60, [0] + [1] * 59, ["root"] + ["nmod:poss"] * 59)
    (tmp_path / "in.conllu").write_text(to_conllu(long))
    sentences = Sentences(
        tmp_path / "in.conllu", replace(asked, max_words=None, held_out=0), tmp_path / "t"
    )
    lengths = [len(example.target_ids) for example in TreeSource(sentences, 30, 0).batch(1)]
    assert len(lengths) == 30 and max(lengths) <= 180


@pytest.mark.parametrize("objective", ["simple-step", "dep-parse"])
def test_a_baseline_plans_for_its_longest_example(trees, asked, tmp_path, objective):
    # The longest target is not that of the longest sentence.
    relations = ["root"] + ["nmod:poss"] * 39
    wide = Tree(["cat"] * 40, [0] + [1] * 39, relations, ["Felis-catus"] * 40)
    long = Tree(["the"] * 70, [0] + [1] * 69, ["root"] + ["case"] * 69)
    (tmp_path / "in.conllu").write_text(to_conllu(wide) + to_conllu(long))
    asked = replace(asked, objective=objective, max_words=None, held_out=0)
    for inputs in [trees], [tmp_path / "in.conllu"]:
        sentences = Sentences(inputs, asked, tmp_path / "parsed")
        maker = ExampleMaker(
            objective, sentences.encoder, sentences.relations, sentences.operations
        )
        lengths = [
            maker.examples([tree], [{"all": o.name} if o else {}])[0].lengths()
            for tree in sentences.read("train")
            for o in sentences.operations or [None]
        ]
        longest = TreeSource(sentences, 1, 0).longest
        assert longest == tuple(map(max, zip(*lengths, strict=True)))
    assert longest[1] > 180


@pytest.mark.parametrize(("settings", "stop_at"), [(SHORT, 3), (FAST, 2), (FAST, 5)])
def test_a_stopped_run_resumes_exactly(
    plain_model, trees, asked, tmp_path, monkeypatch, settings, stop_at
):
    def train(name):
        run = RunSettings(save_every=1, keep=1)
        return pretrain(plain_model, trees, tmp_path / name, settings, run=run, from_trees=asked)

    def stopping(log, step):
        if step == stop_at:
            raise KeyboardInterrupt

    whole = train("whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(TrainingLog, "flush", stopping)
        train("parts")
    assert same_weights(train("parts"), whole)
    with pytest.raises(StepError, match="the data has changed"):
        pretrain(
            plain_model, trees, tmp_path / "parts", settings, from_trees=replace(asked, held_out=0)
        )


def test_a_run_within_its_input_folder_resumes(plain_model, treebank, asked, tmp_path):
    def train(out, steps):
        settings = replace(SHORT, max_steps=steps)
        return pretrain(plain_model, tmp_path / "corpus", out, settings, from_trees=asked)

    (tmp_path / "corpus").mkdir()
    (tmp_path / "corpus/in.conllu").write_bytes(treebank.read_bytes())
    whole = train(tmp_path / "whole", 2)
    train(tmp_path / "corpus/run", 1)
    assert same_weights(train(tmp_path / "corpus/run", 2), whole)


def test_text_to_model_is_one_command(tiny_t5, sample_text, tmp_path, capsys):
    flags = "--recipe fast --max-words 8 --held-out 0.1 --eval-instances 5"
    flags += " --operation rev --operation bracket"
    command = ["pretrain", "--trees", str(sample_text), "--model", str(tiny_t5), *flags.split()]
    for _ in "train", "find it finished":
        assert main([*command, "--out", str(tmp_path), "--max-steps", "4"]) == 0
    model = load(tmp_path)
    assert [operation.name for operation in model.card.operations] == ["rev", "bracket"]
    assert (model.card.held_out, len(model.card.prefix_sample)) == (0.1, 512)
    assert [row["instances"] for row in json_lines(tmp_path / "held_out.jsonl")] == [5, 5]
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["optimizer"] == "scaled-adam"
    assert main([*command, "--out", str(tmp_path), "--max-steps", "8"]) == 1
    assert "steps was 4 and is now 8" in capsys.readouterr().err


@pytest.mark.parametrize("objective", ["simple-step", "dep-parse"])
def test_the_baselines_train_from_trees(plain_model, trees, asked, tmp_path, objective):
    model = pretrain(
        plain_model, trees, tmp_path, FAST, from_trees=replace(asked, objective=objective)
    )
    first, last = (row["loss"] for row in json_lines(tmp_path / "held_out.jsonl"))
    assert model.card.kind == objective and last < first


@pytest.mark.parametrize("objective", ["step", "dep-parse"])
@pytest.mark.parametrize("on_the_fly", [False, True])
def test_only_what_every_stage_held_out_counts_as_held_out(
    plain_model, trees, asked, tmp_path, monkeypatch, objective, on_the_fly
):
    def stage(model, share):
        wanted, out = replace(asked, objective=objective, held_out=share), tmp_path / str(share)
        settings = replace(SHORT, max_steps=1, eval_instances=100)
        scored.clear()
        if on_the_fly:
            return pretrain(model, trees, out, settings, from_trees=wanted)
        generate(trees, tmp_path / f"data-{share}", wanted, workers=1)
        return pretrain(model, tmp_path / f"data-{share}", out, settings)

    scored = set()

    def score(model, examples, *_):
        scored.update(tuple(example.source_ids) for example in examples)
        return {"loss": 0.0}

    monkeypatch.setattr(pretraining, "score_held_out", score)
    first, unseen = stage(plain_model, 0.15), set(scored)
    second = stage(first, 0.4)
    assert second.card.held_out == 0.15 and scored == unseen and len(unseen) > 3
    assert stage(second, 0.1).card.held_out == 0.1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--data {data} --max-words 9", "--max-words is for --trees"),
        ("--trees {data}", "holds instances"),
        ("--trees {treebank} -", "step-datagen parse - --out DIR"),
        ("--trees {treebank} --min-words 90", "12 (sentence: under 90 words)"),
        ("--trees {treebank} --objective denoise", "pass --denoise"),
    ],
)
def test_a_mistake_is_named(tiny_t5, data, treebank, tmp_path, capsys, flags, message):
    flags = flags.format(data=data["step"], treebank=treebank).split()
    assert main(["pretrain", "--model", str(tiny_t5), "--out", str(tmp_path), *flags]) == 1
    assert message in capsys.readouterr().err


def test_only_a_model_without_rules_starts_with_its_encoder(
    plain_model, step_model, trees, asked, tmp_path
):
    def first_tokens(model, out):
        pretrain(model, trees, out, FAST, from_trees=asked)
        return json_lines(out / "metrics.jsonl")[0]["tokens"]

    # Only the second has targets as well as sources.
    assert first_tokens(step_model, tmp_path / "a") > first_tokens(plain_model, tmp_path / "b")


def test_the_batches_are_those_of_earlier_releases(treebank, tmp_path):
    """So that their runs resume. The digest was taken with release 8ceb83d."""
    settings = GenerateSettings(held_out=0, max_target_tokens=25)
    source = TreeSource(Sentences(treebank, settings, tmp_path), 10, 3)
    source.curriculum = Curriculum(100, with_aux_labels=True)
    rows = [
        [*example[:3], example.aux_labels.source.tolist(), example.aux_labels.target.tolist()]
        for step in range(40, 101)
        for example in source.batch(step)
    ]
    assert sha256(json.dumps(rows).encode()).hexdigest()[:16] == "cfdd1e6683c6c72f"


def test_any_number_of_workers_gives_the_same_weights(plain_model, trees, asked, tmp_path):
    # The steps are more than two workers take at once.
    settings = replace(FAST, max_steps=2 * steps_at_once(3) + 3, edit_share=0.5, eval_instances=0)

    def train(workers):
        run, out = RunSettings(data_workers=workers), tmp_path / str(workers)
        return pretrain(plain_model, trees, out, settings, run=run, from_trees=asked)

    assert same_weights(train(0), train(2))
