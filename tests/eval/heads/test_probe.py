import copy
import statistics

import pytest
import torch
from scipy import stats

from step_datagen.storage.resuming import ResumableFolder
from step_eval.heads.probing.comparison import compare
from step_eval.heads.probing.masks import Mask, draw_masks
from step_eval.heads.probing.probe import Probe
from step_eval.metrics.statistics import RatioSums
from step_trainer import FinetuneSettings, RunSettings, finetune
from step_trainer.data.examples import EncodedExample
from tests.trainer.small_models import embed_one, embed_padded


@pytest.fixture(scope="module")
def probe(model):
    return Probe(model)


@pytest.fixture(scope="module")
def batch(probe, instances):
    return dict(enumerate(instance.example for instance in instances))


def losses_of(scores):
    return [own.loss for own in scores]


def weights_of(probe, batch, mask):
    layers, zero_masked = [], probe.masking_hook(batch, mask)

    def watch(layer, weights):
        zero_masked(layer, weights)
        layers.append(weights.clone())

    probe.watch(batch.values(), watch)
    return torch.stack(layers)


def logits_of(probe, batch, mask):
    with probe.hooked([*batch.values()], probe.masking_hook(batch, mask)) as micro:
        return torch.cat(list(probe.backbone.logits(micro)))


@torch.no_grad()
def plain_transformers(model, example, t5=None, **options):
    """One example alone, so without any padding."""
    inputs = embed_one(model, example)
    labels = torch.tensor([example.target_ids])
    return (t5 or model.t5)(inputs_embeds=inputs, labels=labels, **options)


def test_without_a_mask_logits_and_losses_are_those_of_transformers(model, probe, batch):
    outputs = [plain_transformers(model, example) for example in batch.values()]
    expected = torch.cat([output.logits[0] for output in outputs])
    torch.testing.assert_close(logits_of(probe, batch, Mask()), expected, atol=1e-4, rtol=0)
    losses = [output.loss.item() * output.logits.shape[1] for output in outputs]
    assert losses_of(probe.score(batch)) == pytest.approx(losses, rel=1e-5)


def test_watched_weights_are_those_of_transformers(model, probe, batch):
    eager = copy.deepcopy(model.t5)
    for part in eager, eager.encoder, eager.decoder:
        part.config._attn_implementation = "eager"
    ours = weights_of(probe, batch, Mask())
    for row, example in enumerate(batch.values()):
        theirs = plain_transformers(model, example, eager, output_attentions=True)
        expected = torch.cat(theirs.encoder_attentions)
        length = expected.shape[-1]
        torch.testing.assert_close(ours[:, row, :, :length, :length], expected)
        assert not ours[:, row, :, :, length:].any()


@pytest.mark.parametrize(("layer", "head"), [(0, 1), (1, 0)])
def test_a_masked_head_loses_the_prefix_and_nothing_else(probe, batch, layer, head):
    mask = Mask(((layer, head),))
    assert len({len(example.rule_ids) for example in batch.values()}) > 3
    expected = weights_of(probe, batch, Mask())
    for row, example in enumerate(batch.values()):
        assert expected[layer, row, head, :, : len(example.rule_ids)].all()
        expected[layer, row, head, :, : len(example.rule_ids)] = 0
    assert torch.equal(weights_of(probe, batch, mask)[: layer + 1], expected[: layer + 1])
    assert (logits_of(probe, batch, mask) - logits_of(probe, batch, Mask())).abs().max() > 0.01


def test_masking_equals_taking_the_prefix_out_of_that_heads_values(model, probe, batch):
    """A zero value and a zero weight add the same, if nothing is renormalised."""
    t5, width, expected = copy.deepcopy(model.t5), model.t5.config.d_kv, []
    for example in batch.values():

        def silence(module, inputs, values, rules=example.rule_ids):
            values[:, : len(rules), width : 2 * width] = 0

        with t5.encoder.block[0].layer[0].SelfAttention.v.register_forward_hook(silence):
            expected.append(plain_transformers(model, example, t5).logits[0])
    ours = logits_of(probe, batch, Mask(((0, 1),)))
    torch.testing.assert_close(ours, torch.cat(expected), atol=1e-4, rtol=0)


def test_controls_mask_as_many_heads_and_positions_and_never_padding(probe, batch):
    treated, look_up = [(0, 0), (1, 1)], probe.heads
    masks = draw_masks(treated, look_up, probe.heads, 10, "seed")
    assert [len(masks[name]) for name in ("masked", "other", "random")] == [1, 10, 10]
    assert all(set(mask.heads).isdisjoint(treated) for mask in masks["other"])
    assert len({mask.heads for mask in masks["random"]}) > 2
    scattered = set()
    for name, mask in ((own, mask) for own in masks for mask in masks[own]):
        weights = weights_of(probe, batch, mask)
        for row, example in enumerate(batch.values()):
            prefix = len(example.rule_ids)
            length = prefix + len(example.source_ids)
            zero = (weights[:, row, :, :length, :length] == 0).all(-2)
            assert sorted(zero.sum(-1).flatten().tolist()) == [0, 0, prefix, prefix]
            assert not zero[..., length - 1].any(), "end-of-sequence"
            positions = tuple(zero.any(0).any(0).nonzero().flatten().tolist())
            if name != "random":
                assert positions == tuple(range(prefix))
            elif row == 1:
                scattered.add(positions)
    assert len(scattered) > 5


def test_no_control_is_drawn_from_too_few_heads(probe):
    masks = draw_masks([(0, 0), (0, 1)], [(0, 0), (0, 1), (1, 0)], probe.heads, 5, "seed")
    assert list(masks) == ["masked", "random"]


def test_a_result_does_not_depend_on_the_batch(probe, batch):
    mask = Mask(((0, 0), (1, 1)), scatter="seed")
    alone = [probe.score({n: e}, mask)[0].loss for n, e in batch.items()]
    assert losses_of(probe.score(batch, mask)) == pytest.approx(alone, rel=1e-5)


def test_bf16_stays_close_to_fp32(model, probe, batch):
    rough, mask = Probe(model, "bf16"), Mask(((0, 0), (1, 1)))
    losses = losses_of(rough.score(batch, mask))
    assert losses != losses_of(probe.score(batch, mask)) == pytest.approx(losses, rel=0.01)


class MaskOfEveryPosition(Mask):
    def positions(self, instance, prefix_length, length):
        return range(length)


def with_loud_encoder_attention(model):
    """Without this, rounding decides whether a tiny model learns to use that attention at all."""
    model = copy.deepcopy(model)
    for block in model.t5.encoder.block:
        block.layer[0].SelfAttention.o.weight.data *= 100
    return model


def test_teacher_forcing_agrees_with_greedy_decoding(model, instances, tmp_path):
    """On a model that has learnt some of its sentences, so that both answers occur."""
    pairs = [(" ".join(instance.tree.forms),) * 2 for instance in instances]
    settings = FinetuneSettings(
        epochs=60, learning_rate=0.03, prefix_learning_rate=0.1, dropout=0, embeddings="trained"
    )
    start = with_loud_encoder_attention(model)
    tuned = finetune(start, pairs[:5], settings, run=RunSettings(precision="fp32"))
    probe = Probe(tuned)
    examples = [EncodedExample((), *map(tuned.codec.encode, pair)) for pair in pairs]
    batch = dict(enumerate(examples))

    inputs, real = embed_padded(tuned, examples)
    rows = tuned.t5.generate(inputs_embeds=inputs, attention_mask=real, max_new_tokens=24).tolist()
    generated = [
        row[1 : 1 + len(e.target_ids)] == e.target_ids
        for row, e in zip(rows, examples, strict=True)
    ]
    assert [own.exact for own in probe.score(batch)] == generated
    assert 0 < sum(generated) < len(generated)

    everything = Mask(tuple(probe.heads))
    # This model can do without its prefix, so two masks hide words too.
    scattered, blind = everything._replace(scatter="seed"), MaskOfEveryPosition(everything.heads)
    for mask in blind, scattered, everything:
        outputs = probe.decode(batch, mask, 24)
        decoded = [ids == e.target_ids for ids, e in zip(outputs, examples, strict=True)]
        assert [own.exact for own in probe.score(batch, mask)] == decoded
    assert probe.decode(batch, scattered, 24) != probe.decode(batch, Mask(), 24)
    assert sum(own.exact for own in probe.score(batch, blind)) < sum(generated)

    found = compare(
        probe, examples, 12, {"masked": [everything]}, ResumableFolder(tmp_path), "sums", ""
    )
    assert found.unmasked["accuracy"] == pytest.approx(100 * sum(generated) / 12)
    assert found.masked("accuracy") == pytest.approx(100 * sum(decoded) / 12)


def test_an_interval_is_the_paired_t_interval():
    changes, change = [-100, 0, 0, -100, 100, -100, 0], RatioSums([0.0])
    for own in changes:
        change.add([own], 1)
    low, high = stats.ttest_1samp(changes, 0).confidence_interval()
    summary = change.summary()
    assert (summary.mean - summary.margin, summary.mean + summary.margin) == pytest.approx(
        (low, high)
    )


def test_an_interval_allows_for_draws_that_disagree():
    draws, change = [0, -100, 0, 0], RatioSums([0.0] * 4)
    for _ in range(50):
        change.add(draws, 1)
    low, high = stats.ttest_1samp(draws, 0).confidence_interval()
    assert change.summary().mean == statistics.fmean(draws)
    assert change.summary().margin == pytest.approx((high - low) / 2)


def test_loss_changes_are_weighted_by_tokens():
    change = RatioSums([0.0])
    for tokens in (2, 5, 30):
        change.add([0.5 * tokens], tokens)
    assert (change.summary().mean, change.summary().margin) == pytest.approx((0.5, 0), abs=1e-6)
