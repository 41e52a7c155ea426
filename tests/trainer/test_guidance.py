import dataclasses

import numpy as np
import pytest
import torch

from step_datagen import GenerateSettings, Sentences
from step_eval.heads.probing.probe import Probe
from step_trainer import PretrainSettings, RunSettings, pretrain
from step_trainer.accumulation import Gradient
from step_trainer.data.curriculum import Curriculum
from step_trainer.data.tree_examples import ExampleMaker
from step_trainer.data.tree_source import TreeSource
from step_trainer.fast_recipe import AuxiliaryLoss
from tests.trainer.gradients import assert_same, gradients_of
from tests.trainer.small_models import embed_one, random_examples, small_model
from treeops import Tree, operations


@pytest.fixture(scope="module")
def sentences(treebank, tiny_t5, tmp_path_factory):
    settings = GenerateSettings(tokenizer=str(tiny_t5), held_out=0)
    return Sentences(treebank, settings, tmp_path_factory.mktemp("trees"))


def guided_source(sentences, batch_size):
    source = TreeSource(sentences, batch_size, 0)
    source.curriculum = Curriculum(100, with_aux_labels=True)
    return source


def ids_of(examples):
    return [example[:3] for example in examples]


def test_guides_say_what_the_tree_says(plain_model):
    tree = Tree(["cat", "saw", "cat"], [2, 0, 2], ["nsubj", "root", "obj"])
    maker = ExampleMaker(
        "step", plain_model.tokenizer, ["det", "nsubj", "obj", "root"], operations()
    )
    (example,) = maker.examples([tree], [{"obj": "bracket-3", "det": "rev"}], True)
    assert plain_model.tokenizer.decode(example.target_ids) == "cat saw ( cat )"
    # The items: 1 det=rev, 2 obj=bracket-3, 3 to 5 the words, 6 end-of-sequence.
    words = [(3, 6, 4, 2, 15), (4, 6, 6, 4, 15), (5, 2, 4, 3, 9)]
    assert list(map(tuple, example.aux_labels.source)) == [
        (1, 0, 0, 0, 0),
        (2, 0, 0, 0, 0),
        *words,
        (6, 0, 0, 0, 0),
    ]
    assert [item for item in example.aux_labels.target if item] == [3, 4, 5, 6]
    assert len(example.aux_labels.target) == len(example.target_ids)


def test_the_curriculum_ends_in_the_full_sampler(sentences):
    source, plain = guided_source(sentences, 12), TreeSource(sentences, 12, 0)
    assert not any(example.target_ids for example in source.batch(45))
    for example, full in zip(source.batch(46), plain.batch(46), strict=True):
        present = {relation - 1 for *_, relation, _ in example.aux_labels.source}
        assert example.rule_ids == tuple(rule for rule in full.rule_ids if rule[0] in present)
        assert example.target_ids == full.target_ids
    assert ids_of(source.batch(46)) != ids_of(plain.batch(46))
    assert ids_of(source.batch(95)) == ids_of(plain.batch(95))
    assert source.curriculum.sampled_tokens(95, 32128) is None


@pytest.mark.parametrize("step", [1, 60])
def test_the_guided_gradient_does_not_depend_on_the_cut(step_model, sentences, step):
    model, examples = step_model.copy(), guided_source(sentences, 8).batch(step)

    def gradient_of(checkpointing, **budget):
        gradient = Gradient(model, "fp32", 0.0, RunSettings(activation_checkpointing=checkpointing))
        gradient.budget = dataclasses.replace(gradient.budget, **budget)
        extra_loss = AuxiliaryLoss(*model.rule_embeddings)
        batch = gradient.prepare(examples, np.arange(50), extra_loss)
        gradient.compute(batch, 0, extra_loss)
        return gradient.loss.item(), gradients_of(model), len(batch.parts)

    whole = gradient_of("never", activation_bytes=1e9)
    cut = gradient_of("always", activation_bytes=1)
    assert_same(cut, whole, tolerance=1e-4)
    assert (whole[2], cut[2]) == (1, 8)
    of_decoder = whole[1]["t5.decoder.final_layer_norm.weight"]
    assert whole[1]["relation_embeddings"].any() and bool(of_decoder.any()) == (step == 60)


def test_a_sampled_softmax_is_the_softmax_over_those_tokens():
    model, (example,) = small_model(), random_examples(1, longest=9)
    gradient = Gradient(model, "fp32", 0.0, RunSettings())
    gradient.compute(gradient.prepare([example], np.array([5, 7, 7])), 0)
    labels = torch.tensor(example.target_ids)
    logits = model.t5(inputs_embeds=embed_one(model, example), labels=labels[None]).logits[0]
    absent = sorted(set(range(64)) - {5, 7, *example.source_ids, *example.target_ids})
    expected = torch.nn.functional.cross_entropy(
        logits.index_fill(1, torch.tensor(absent), -1e9), labels
    )
    assert len(absent) > 40 and gradient.loss.item() == pytest.approx(expected.item(), rel=1e-5)


def test_the_recipe_teaches_a_head_to_find_each_words_rule(
    plain_model, treebank, sentences, tmp_path
):
    settings = PretrainSettings(
        recipe="fast",
        max_steps=120,
        batch_size=12,
        learning_rate=0.05,
        rule_scale=1,
        eval_instances=0,
    )
    model = pretrain(plain_model, treebank, tmp_path, settings, from_trees=sentences.settings)
    examples, layers = guided_source(sentences, 12).batch(50), []
    Probe(model).watch(examples, lambda _, weights: layers.append(weights))
    hits = [
        int(layers[1][row, 0, position].argmax()) == rule - 1
        for row, example in enumerate(examples)
        for position, (_, rule, *_) in enumerate(example.aux_labels.source)
        if 0 < rule <= len(example.rule_ids)
    ]
    assert sum(hits) > 0.6 * len(hits) > 20
