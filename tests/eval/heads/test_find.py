import gc
import tracemalloc

import msgspec
import pytest
import torch

import step_trainer
from step_datagen import GenerateSettings, Instances, StepError, generate, split_of
from step_eval.heads.find import find_heads
from step_eval.heads.probing import probe as probe_module
from step_eval.heads.probing.instances import AlignedInstance, InstanceMaker
from step_eval.heads.probing.samples import Sample, draw_samples
from step_eval.heads.results import Coverage, read_heads
from step_eval.heads.settings import FindSettings
from step_trainer.data.examples import EncodedExample
from tests.eval.heads.step_models import WIRED_HEAD, wire
from tests.trainer.small_models import embed_padded
from treeops import Tree, to_conllu


def sample_of(model, trees, limit=1000):
    maker = InstanceMaker(model)
    with draw_samples(trees, maker, [maker.random_rules], FindSettings(limit=limit)) as (sample,):
        return list(sample), sample.coverage


def test_the_wired_head_is_found_and_no_other(wired_heads, model, corpus):
    found = read_heads(wired_heads)
    assert list(found.heads) == ["det"]
    (evidence,) = found.heads["det"]
    assert (evidence.layer, evidence.head) == WIRED_HEAD
    tokens = sum(
        len(model.tokenizer.encode(form))
        for instance in sample_of(model, corpus)[0]
        for form, relation in zip(instance.tree.forms, instance.tree.relations, strict=True)
        if relation == "det" and "det" in instance.rules
    )
    assert evidence.cases == evidence.hits == found.tokens["det"] == tokens


def test_a_random_model_has_none(random_step, corpus):
    found = find_heads(random_step, corpus)
    assert found.heads == {}
    assert max(found.tokens.values()) > 50


def test_a_head_that_goes_to_another_relations_rule_is_none(random_step, corpus, tmp_path):
    wire(step_trainer.load(random_step), relation="nsubj", words=["the", "The"]).save(tmp_path)
    assert find_heads(tmp_path, corpus).heads == {}


def test_too_few_cases_make_a_near_miss(wired_step, wired_heads, corpus):
    (evidence,) = read_heads(wired_heads).heads["det"]
    assert find_heads(wired_step, corpus, None, FindSettings(min_cases=evidence.cases)).heads
    found = find_heads(wired_step, corpus, None, FindSettings(min_cases=evidence.cases + 1))
    assert not found.heads
    assert evidence in found.near_misses["det"]


def test_counts_equal_those_of_one_instance_at_a_time(model, random_step, treebank):
    """Prefixes of several lengths share the batch, and `barked` has several tokens."""
    instances, _ = sample_of(model, treebank)
    probe, expected = probe_module.Probe(model), {}
    for instance in instances:
        layers = []
        probe.watch([instance.example], lambda _, weights, layers=layers: layers.append(weights[0]))
        rules = sorted(instance.rules, key=model.card.relations.index)
        position = len(rules)
        for form, relation in zip(instance.tree.forms, instance.tree.relations, strict=True):
            for _ in model.tokenizer.encode(form):
                for layer, head in probe.heads:
                    row = layers[layer][head, position]
                    if relation in rules and row.max() >= 0.1:
                        counts = expected.setdefault((relation, layer, head), [0, 0])
                        counts[0] += 1
                        counts[1] += int(row.argmax()) == rules.index(relation)
                position += 1
    found = find_heads(random_step, treebank, None, FindSettings(focus=0.1, share=0, min_cases=1))
    ours = {(r, e.layer, e.head): [e.cases, e.hits] for r in found.heads for e in found.heads[r]}
    assert ours == {key: counts for key, counts in expected.items() if counts[1]}
    assert len(ours) > 5


def test_tokens_map_to_their_words_in_a_batch(model):
    forms = ["Zbigniew", "unscrambled", "the", "quux quux"]
    tree = Tree(forms, [2, 0, 4, 2], ["nsubj", "root", "det", "obj"])
    maker = InstanceMaker(model)
    short = maker.make(tree, {"obj": "rev"})
    long = maker.make(tree, {"obj": "rev", "nsubj": "bracket", "amod": "triple"})
    rows, _ = embed_padded(model, [short.example, long.example])
    for row, instance in zip(rows, (short, long), strict=True):
        tokens = [[] for _ in forms]
        for position, word in instance.word_positions(len(instance.rules)):
            tokens[word].append(int((model.t5.shared.weight == row[position]).all(1).nonzero()))
        assert [model.tokenizer.decode(ids) for ids in tokens] == forms
        assert min(len(tokens[0]), len(tokens[3])) > 2
        relation_at = {
            p: tree.relations[w] for p, w in instance.word_positions(len(instance.rules))
        }
        ruled = dict(instance.rule_positions())
        assert ruled.keys() == {p for p in relation_at if relation_at[p] in instance.rules}
        for position, rule in ruled.items():
            relation = relation_at[position]
            ids = model.rule_ids({relation: instance.rules[relation]})
            assert torch.equal(row[rule], model.rule_vectors(torch.tensor(ids))[0])


@pytest.mark.parametrize("dialect", ["paper", "released"])
def test_instances_are_those_of_pre_training(model, tiny_t5, trees, treebank, tmp_path, dialect):
    settings = GenerateSettings(tokenizer=str(tiny_t5), dialect=dialect, per_sentence=5)
    generate(treebank, tmp_path / "data", settings, workers=1)
    stored, own = Instances(tmp_path / "data"), model.copy()
    own.card = msgspec.structs.replace(own.card, operations=tuple(stored.operations))
    by_text, maker = {" ".join(tree.forms): tree for tree in trees}, InstanceMaker(own)
    theirs = list(stored)
    assert len(theirs) > 50
    for instance in theirs:
        ours = maker.make(by_text[instance.source], instance.rules).example
        assert (ours.source_ids, ours.target_ids) == (
            [*instance.source_ids],
            [*instance.target_ids],
        )


def test_held_out_sentences_come_first_and_the_rest_are_counted(model, trees, treebank):
    own = model.copy()
    own.card = msgspec.structs.replace(own.card, held_out=0.2)
    held_out = [tree for tree in trees if split_of(tree.forms, 0.2) != "train"]
    assert 1 < len(held_out) < 10 and held_out != trees[: len(held_out)]
    for limit, others in (len(held_out) - 1, 0), (len(held_out) + 2, 2), (99, 12 - len(held_out)):
        instances, coverage = sample_of(own, treebank, limit)
        assert coverage == Coverage(min(limit, 12), others)
        assert len(instances) == coverage.instances
        assert [instance.tree for instance in instances][: len(held_out)] == held_out[:limit]


def test_sentences_that_pre_training_would_skip_are_skipped(model, trees, tmp_path):
    unusable = [
        Tree(["word"] * 91, [0] + [1] * 90, ["root"] + ["obj"] * 90),
        Tree(["say", "</s>"], [0, 1], ["root", "obj"]),
        Tree(["say", "it"], [0, 1], ["ROOT", "dobj"]),
    ]
    path = tmp_path / "trees.conllu"
    path.write_text("".join(map(to_conllu, [*unusable, trees[0]])))
    assert [instance.tree for instance in sample_of(model, path)[0]] == [trees[0]]
    path.write_text("".join(map(to_conllu, unusable)))
    with pytest.raises(StepError, match="no sentence that this model can take"):
        sample_of(model, path)


def test_memory_does_not_grow_with_the_instances(wired_step, corpus, monkeypatch):
    """Python's objects and live tensors, at every batch. The benchmark has the whole process."""
    monkeypatch.setattr(probe_module, "_SORTED_TOGETHER", 16)
    monkeypatch.setitem(probe_module._BATCH_POSITIONS, "cpu", 600)
    held, watch, sort = [], probe_module.Probe.watch, probe_module._roughly_sorted

    def measuring(*arguments):
        gc.collect(0)
        young = [own for age in (1, 2) for own in gc.get_objects(age) if type(own) is torch.Tensor]
        held.append(tracemalloc.get_traced_memory()[0] + sum(own.nbytes for own in young))
        return watch(*arguments)

    def start_tracing(*arguments):
        gc.freeze()
        tracemalloc.start()
        return sort(*arguments)

    monkeypatch.setattr(probe_module.Probe, "watch", measuring)
    monkeypatch.setattr(probe_module, "_roughly_sorted", start_tracing)
    try:
        assert find_heads(wired_step, [corpus] * 8).coverage.instances == 960
    finally:
        tracemalloc.stop()
        gc.unfreeze()
    # An instance takes about 3 kB, so keeping those of the second half would add 1.4 MB.
    middle = len(held) // 2
    assert max(held[middle:]) - max(held[:middle]) < 200_000


def test_sentences_can_be_held_to_the_lengths_of_pre_training(model, trees, treebank):
    maker, settings = InstanceMaker(model), FindSettings(min_words=5, max_words=7)
    with draw_samples(treebank, maker, [maker.random_rules], settings) as (sample,):
        chosen = {instance.tree.forms for instance in sample}
    assert chosen == {tree.forms for tree in trees if 5 <= len(tree) <= 7}
    assert 0 < len(chosen) < len(trees)


def test_a_sample_has_the_fingerprint_that_version_1_results_hold(tmp_path):
    """The value is that of an earlier release, for this instance. Tags must not change it."""
    tags = {"upos": ["NOUN", "VERB"], "document": "1", "tagset": {"upos=NOUN", "upos=VERB"}}
    tree = Tree(["Cats", "sleep"], [2, 0], ["nsubj", "root"], ["cat", "sleep"], **tags)
    example = EncodedExample([(36, 1)], [3431, 7, 2085, 1], [2085, 3431, 7, 1])
    sample = Sample(tmp_path / "sample", 1)
    sample.add(AlignedInstance(tree, {"nsubj": "rev"}, "sleep Cats", example, [2, 1]), True)
    assert sample.fingerprint() == "8f632f6294ddb344"
