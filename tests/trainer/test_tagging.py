"""Fine-tuning's loss for edit tags."""

import dataclasses

import pytest
import torch
from msgspec.structs import replace

from step_trainer import FinetuneSettings, RunSettings, finetune, load
from step_trainer.accumulation import Gradient
from step_trainer.data.edit_tags import EditTags
from step_trainer.preparing import start_tagger
from tests.trainer.gradients import assert_same, gradients_of, one_at_a_time
from tests.trainer.small_models import embed_one, random_examples, same_weights, small_model

WORDS = "cat", "saw", "dog", "mouse", "house", "man"
PAIRS = [(f"the {a} {b}", f"( the {a} ) {b}") for a in WORDS[:3] for b in WORDS[3:]]
FAST = FinetuneSettings(recipe="fast", epochs=4)


@pytest.mark.parametrize(("prefix", "activation_bytes"), [(0, 1e9), (3, 1e9), (3, 1)])
def test_the_gradient_is_that_of_a_tagger_on_stock_transformers(prefix, activation_bytes):
    examples = [e._replace(target_ids=e.source_ids[3:] or [1]) for e in random_examples(9, 20, 0)]
    model, tags = small_model(prefix=prefix), EditTags(examples)
    start_tagger(model, examples, 2.0)
    torch.nn.init.normal_(model.tagger.head, std=0.1)

    loss, untagged = one_at_a_time(model, examples)
    tokens = sum(len(example.target_ids) for example in examples)
    odds = torch.tensor([share / (1 - share) for share in tags.shares.values()])
    for example in examples:
        states = model.t5.encoder(inputs_embeds=embed_one(model, example))[0][0, prefix:]
        states = states / states.square().mean(1, keepdim=True).sqrt()
        chances = (states @ model.tagger.head.T + odds.log()).sigmoid()
        right = chances.where(torch.from_numpy(tags.table([example])).bool(), 1 - chances)
        (-2.0 / max(1, tags.entropy) * right.log().sum() / tokens).backward()
    expected = loss, gradients_of(model)

    gradient = Gradient(model, "fp32", 0.0, RunSettings())
    gradient.budget = dataclasses.replace(gradient.budget, activation_bytes=activation_bytes)
    gradient.compute(gradient.prepare(examples, extra_loss=model.tagger), 0, model.tagger)
    assert_same((gradient.loss.item(), gradients_of(model)), expected, tolerance=1e-4)
    name = "t5.encoder.final_layer_norm.weight"
    assert not torch.allclose(untagged[name], expected[1][name], rtol=0.05)


def test_the_fast_recipe_tags_and_leaves_no_tagger_in_the_model(step_model, tmp_path):
    tuned = finetune(step_model, PAIRS, FAST, out=tmp_path)
    assert same_weights(load(tmp_path), tuned)
    untagged = finetune(step_model, PAIRS, replace(FAST, tag_weight=0))
    assert not same_weights(tuned.network.encoder, untagged.network.encoder)


def test_pairs_that_share_no_words_are_learnt_without_tags(step_model):
    pairs = [(f"the {word} saw the man", "( )") for word in WORDS]
    tuned = [finetune(step_model, pairs, replace(FAST, tag_weight=weight)) for weight in (0, 4)]
    assert same_weights(*tuned) and tuned[1].card.stages[-1].settings["tag_weight"] == 0


@pytest.mark.parametrize(
    ("given", "warns"),
    [
        ({"tag_weight": 2, "lora_rank": 2}, True),
        ({"tag_weight": 0, "lora_rank": 2}, False),
        ({"lora_rank": 2}, False),
        ({"tag_weight": 2}, False),
    ],
)
def test_a_tag_weight_that_is_given_in_vain_is_warned_of(tiny_t5, caplog, given, warns):
    finetune(tiny_t5, PAIRS, replace(FAST, epochs=1, **given))
    assert ("--tag-weight" in caplog.text) == warns


def test_an_interrupted_run_resumes_with_its_tagger(step_model, tmp_path):
    def stop(epoch, model):
        assert model.tagger
        if epoch == 3:
            raise KeyboardInterrupt

    run = RunSettings(save_every=1)
    with pytest.raises(KeyboardInterrupt):
        finetune(step_model, PAIRS, FAST, out=tmp_path, run=run, after_epoch=stop)
    resumed = finetune(step_model, PAIRS, FAST, out=tmp_path)
    assert same_weights(resumed, finetune(step_model, PAIRS, FAST))


@pytest.mark.parametrize("recipe", ["fast", "paper"])
@pytest.mark.parametrize("best_epoch", [1, 4])
def test_a_finished_run_goes_on_with_its_tagger(step_model, tmp_path, recipe, best_epoch):
    def tune(epochs, out):
        settings = FinetuneSettings(recipe=recipe, epochs=epochs, decay_share=0, tag_weight=4)
        return finetune(
            step_model, PAIRS, settings, out=out, after_epoch=lambda n, _: n == best_epoch
        )

    tune(2, tmp_path)
    assert same_weights(tune(4, tmp_path), tune(4, None))
