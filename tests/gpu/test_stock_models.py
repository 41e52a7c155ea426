"""Other families than T5, against transformers run on one example at a time."""

from contextlib import ExitStack

import msgspec
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.trainer.live_tensors import LiveTensors
from step_eval.heads.probing.masks import Mask
from step_eval.heads.probing.probe import Probe
from step_trainer import Model, RunSettings
from step_trainer.accumulation import Gradient
from step_trainer.budget import fixed_bytes
from step_trainer.data.cutting import example_of_lengths
from step_trainer.formats.model_card import ModelCard
from step_trainer.hardware import has_bf16
from step_trainer.preparing import choose_trained
from step_trainer.stock.lora import merge_adapters
from step_trainer.stock.trial import require_trainable
from tests.trainer.families import SIZES, random_network
from tests.trainer.gradients import fast, gradients_of
from tests.trainer.small_models import VOCABULARY, random_examples, small_model

MAIN = ["gpt2", "llama", "bart"]


def stock_model(family, device, **changes):
    tokens = {"vocab_size": VOCABULARY, "bos_token_id": 2, "eos_token_id": 1, "pad_token_id": 0}
    model = Model(random_network(family, **tokens, **changes), None, {}, ModelCard(kind="step"))
    generator = torch.Generator().manual_seed(0)
    model.relation_embeddings = torch.nn.Parameter(torch.randn(5, 32, generator=generator) / 5)
    model.operation_embeddings = torch.nn.Parameter(torch.randn(4, 32, generator=generator) / 5)
    return model.to(device)


def embedded(model, example, *more):
    """Start, rules, source and `more`, without the trainer's help."""
    embed = model.network.get_input_embeddings()
    start, rest = embed(torch.tensor([2, *example.source_ids, *more], device=model.device)).split(
        [1, len(example.source_ids) + len(more)]
    )
    rules = [model.relation_embeddings[r] + model.operation_embeddings[o] for r, o in example[0]]
    return torch.stack([*start, *rules, *rest])[None]


def summed_loss(model, example):
    target = list(example.target_ids)
    inputs = embedded(model, example)
    if model.network.config.is_encoder_decoder:
        given = {"decoder_input_ids": [2, 2, *target[:-1]], "labels": [-100, *target]}
    else:
        given = {"labels": [-100] * inputs.shape[1] + target}
        inputs = embedded(model, example, *target)
    given = {name: torch.tensor([ids], device=model.device) for name, ids in given.items()}
    return model.network.eval()(inputs_embeds=inputs, **given).loss * len(target)


def assert_near(found, expected):
    """A key's bias has no gradient but rounding, so the tolerance follows the whole."""
    assert found[0] == pytest.approx(expected[0], rel=2e-5)
    whole = torch.cat([gradient.flatten() for gradient in expected[1].values()]).norm()
    for name, gradient in expected[1].items():
        assert (found[1][name] - gradient).norm() <= 2e-5 * gradient.norm() + 1e-7 * whole, name


@pytest.mark.parametrize("family", MAIN)
def test_loss_and_gradients_equal_those_of_transformers_however_they_are_cut(device, family):
    model, examples = stock_model(family, device), random_examples(12)
    tokens = sum(len(example.target_ids) for example in examples)
    loss = sum(summed_loss(model, example) for example in examples) / tokens
    loss.backward()
    expected = loss.item(), gradients_of(model)
    whole = fast(model, examples, budget={"padded_pairs": 10**9})
    cut = fast(model, examples, budget={"padded_pairs": 9000}, activation_checkpointing="always")
    assert whole[2] == 1 and 2 < cut[2] < 12
    assert_near(whole, expected)
    assert_near(cut, expected)


@pytest.mark.parametrize("family", MAIN)
@pytest.mark.parametrize("checkpointing", ["never", "always"])
def test_bf16_stays_near_fp32(device, family, checkpointing):
    if device == "cuda" and not has_bf16(torch.device(device)):
        pytest.skip("this card has no bf16")
    model, examples = stock_model(family, device), random_examples(6)
    exact = fast(model, examples)
    rounded = fast(model, examples, "bf16", activation_checkpointing=checkpointing)
    assert rounded[0] == pytest.approx(exact[0], rel=0.01) and rounded[0] != exact[0]
    found, expected = (torch.cat([g.flatten() for g in r[1].values()]) for r in (rounded, exact))
    assert (found - expected).norm() < 0.1 * expected.norm()


def test_on_a_cpu_only_the_attention_leaves_bf16():
    types = {}

    class Types(TorchDispatchMode):
        def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
            if args and torch.is_tensor(args[0]):
                types.setdefault(operation.overloadpacket.__name__, set()).add(args[0].dtype)
            return operation(*args, **(kwargs or {}))

    with Types():
        fast(stock_model("llama", "cpu"), random_examples(3), "bf16")
    assert types["_scaled_dot_product_flash_attention_for_cpu_backward"] == {torch.float32}
    assert types["mm"] == {torch.bfloat16}


@pytest.mark.parametrize("family", MAIN)
def test_dropout_is_the_models_own_unless_it_is_given(device, family):
    model, examples = stock_model(family, device), random_examples(4)
    losses = [fast(model, examples, dropout=rate)[0] for rate in (0.0, None, 0.5, 0.0)]
    assert losses[0] == losses[3] != losses[2] != losses[1]
    assert (losses[1] == losses[0]) == (family == "llama")


@pytest.mark.parametrize("family", MAIN)
@pytest.mark.parametrize("beams", [1, 3])
def test_a_batch_decodes_as_generate_does_one_input(device, family, beams):
    model, inputs = stock_model(family, device), random_examples(8, longest=12)
    options = {"max_new_tokens": 12, "num_beams": beams}
    start = 2 * model.network.config.is_encoder_decoder
    options |= {"max_new_tokens": 13, "forced_bos_token_id": 2} if start else {}
    expected = [model.network.generate(inputs_embeds=embedded(model, e), **options) for e in inputs]
    inputs = [example._replace(target_ids=()) for example in inputs]
    outputs = model.predict_ids(inputs, beams=beams, max_tokens=12)
    assert outputs == [ids[0, start:].tolist() for ids in expected]


@pytest.mark.parametrize("family", SIZES)
def test_further_families_pass_the_trial_and_train(device, family):
    model = stock_model(family, device)
    require_trainable(model.setup(torch.float32, 0.0, False), family)
    loss, gradients, _ = fast(model, random_examples(3, longest=8))
    assert 3 < loss < 12 and gradients["relation_embeddings"].any()


@pytest.mark.parametrize("family", MAIN)
def test_masking_the_prefix_in_every_head_equals_zeroing_its_values(device, family):
    probe = Probe(model := stock_model(family, device))
    examples = [e._replace(rule_ids=((0, 0), (1, 1))) for e in random_examples(3, longest=10)]
    (batch,) = probe.batches(examples)
    whole, masked = probe.score(batch), probe.score(batch, Mask(tuple(probe.heads)))

    def zero_values(module, inputs, output):
        output[:, 1:3, -32:] = 0  # GPT-2's values are the last third of one projection.

    with torch.no_grad(), ExitStack() as hooks:
        for name, module in model.named_modules():
            if name.endswith(("v_proj", "c_attn")) and ".decoder." not in name:
                hooks.enter_context(module.register_forward_hook(zero_values))
        expected = [summed_loss(model, example).item() for example in batch.values()]
    assert [score.loss for score in masked] == pytest.approx(expected, rel=1e-5)
    assert [score.loss for score in whole] != pytest.approx(expected, rel=1e-4)
    (batch,) = probe.batches([e._replace(target_ids=()) for e in random_examples(6, longest=10)])
    assert probe.decode(batch, max_tokens=9) == probe.model.predict_ids(
        [*batch.values()], max_tokens=9
    )


@pytest.mark.parametrize("family", [*MAIN, "t5"])
def test_adapters_start_at_nothing_and_merge_into_the_weights(device, family):
    model = small_model().to(device) if family == "t5" else stock_model(family, device)
    model.weights_path, examples = "anywhere", random_examples(5)
    before = fast(model, examples)[0]
    model.zero_grad()
    choose_trained(model, "auto", lora_rank=2)
    loss, gradients, _ = fast(model, examples)
    assert loss == pytest.approx(before, rel=1e-5)
    moved = {name.rpartition(".")[2] for name, gradient in gradients.items() if gradient.any()}
    assert moved == {"lora_up", "relation_embeddings", "operation_embeddings"}
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight -= 0.1 * gradients[name].sign() / 64
    adapted = fast(model, examples)[0]
    merge_adapters(model.network)
    model.card = msgspec.structs.replace(model.card, adapters=None)
    assert fast(model, examples)[0] == pytest.approx(adapted, rel=1e-5) != before


@pytest.mark.parametrize("family", MAIN)
@pytest.mark.parametrize("checkpointing", ["never", "always"])
def test_the_measured_model_of_memory_is_an_upper_bound(family, checkpointing):
    model = stock_model(family, "cpu")
    gradient = Gradient(model, "fp32", 0.1, RunSettings(activation_checkpointing=checkpointing))
    batch = gradient.prepare([example_of_lengths(30, 40)] * 8)
    with LiveTensors(*model.parameters()) as tensors:
        gradient.compute(batch, 0)
    ((plan, _),), backbone = batch.parts, gradient.budget.backbone
    estimate = fixed_bytes(model, backbone) + backbone.activation_bytes(plan.shape, plan.recompute)
    assert 0.3 * estimate < tensors.peak <= estimate


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_decoding_reads_each_token_once(family):
    model, read = stock_model(family, "cpu"), []
    model.network.get_input_embeddings().register_forward_hook(
        lambda _, ids, __: read.append(ids[0].shape[1])
    )
    (output,) = model.predict_ids([example_of_lengths(9, 0)], max_tokens=5)
    assert read == [10, 1, 1, 1, 1] and len(output) == 5
