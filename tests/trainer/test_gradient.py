import pytest
import torch

from step_datagen import StepError
from step_trainer import RunSettings, hardware
from step_trainer.accumulation import Gradient
from step_trainer.data.cutting import rounded_sizes
from step_trainer.optimizers import make_optimizer
from step_trainer.scoring import score_held_out
from step_trainer.t5 import blocks, kernels, packed
from tests.trainer.gradients import assert_same, fast, gradients_of, one_at_a_time
from tests.trainer.small_models import random_examples, small_model


@pytest.mark.parametrize("onednn", [False, True])
@pytest.mark.parametrize("unfused", [(), ("cpu",)], ids=["as on a GPU", "as on a CPU"])
def test_every_choice_of_kernels_gives_that_gradient(monkeypatch, onednn, unfused):
    if onednn and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("this build of torch has no oneDNN")
    monkeypatch.setattr(kernels, "_PREFER_ONEDNN", onednn)
    monkeypatch.setattr(blocks, "_UNFUSED_TRAINING", unfused)
    # GELU, because among this many ReLUs rounding flips one, in transformers too.
    model, examples = small_model("t5-1.1", vocab_size=300), random_examples(6, longest=170)
    expected = one_at_a_time(model, examples)
    assert_same(fast(model, examples), expected)


def test_the_gradient_does_not_depend_on_the_cut():
    model, examples = small_model(), random_examples(24)
    whole = fast(model, examples, budget={"padded_pairs": 10**9})
    counts = {whole[2]}
    for budget in {"padded_pairs": 3000}, {"activation_bytes": 3e6}, {"activation_bytes": 1}:
        cut = fast(model, examples, budget=budget)
        assert_same(cut, whole)
        counts.add(cut[2])
    assert len(counts) == 4 and {1, 24} < counts


def test_activation_checkpointing_repeats_the_same_dropout():
    model, examples = small_model(), random_examples(8)
    kept = fast(model, examples, dropout=0.2)
    assert_same(fast(model, examples, dropout=0.2, activation_checkpointing="always"), kept)
    assert fast(model, examples, dropout=0.2, seed=1)[0] != pytest.approx(kept[0], rel=1e-4)


@pytest.mark.parametrize("checkpointing", ["never", "always"])
def test_fillers_leave_the_gradient_as_it_is(monkeypatch, checkpointing):
    monkeypatch.setattr(blocks, "run_compiled_block", blocks.run_block)
    model, examples = small_model(), random_examples(19)
    filled = fast(model, examples, compile=True, activation_checkpointing=checkpointing)
    assert_same(filled, fast(model, examples))


def test_the_fillers_of_amx_leave_the_gradient_as_it_is(monkeypatch):
    model, examples = small_model(), random_examples(19)
    unfilled, rounded, grids = fast(model, examples), packed.rounded, []
    monkeypatch.setattr(hardware, "builds_kernels_by_shape", lambda *_: True)
    monkeypatch.setattr(packed, "rounded", lambda grid: grids.append(grid) or rounded(grid))
    assert_same(fast(model, examples), unfilled)
    assert grids


def test_rounding_leaves_few_sizes_and_little_filler():
    sizes = {tokens: rounded_sizes(1, tokens, 1)[1] for tokens in range(512, 16384)}
    assert len(set(sizes.values())) == 20
    assert all(tokens < size <= 1.25 * tokens for tokens, size in sizes.items())


def test_dropout_drops_its_share_and_keeps_the_mean():
    torch.manual_seed(0)
    dropped = kernels.dropout(torch.ones(1001, 999), 0.1)
    assert (dropped == 0).float().mean().item() == pytest.approx(0.1, abs=0.001)
    assert dropped.max().item() == pytest.approx(1 / 0.9, rel=1e-4)


@pytest.mark.parametrize("architecture", ["t5", "t5-1.1"])
def test_dropout_stands_where_transformers_has_it(monkeypatch, architecture):
    model, examples = small_model(architecture, attn_implementation="eager"), random_examples(1)
    sizes = []

    def record(inputs, *_, **__):
        sizes.append(inputs.numel())
        return inputs

    monkeypatch.setattr(torch.nn.functional, "dropout", record)
    monkeypatch.setattr(kernels, "dropout", record)
    one_at_a_time(model.train(), examples)
    expected, sizes = sizes, []
    fast(model, examples, dropout=0.1)
    assert sizes == expected and len(sizes) == 4 + 2 * 4 + 3 * 6


@pytest.mark.parametrize(("precision", "allowed"), [("auto", True), ("fp32", False)])
def test_tf32_is_on_in_a_step_unless_fp32_was_asked_for(monkeypatch, precision, allowed):
    real, seen = kernels.summed_cross_entropy, []

    def watching(*arguments):
        seen.append(torch.backends.cuda.matmul.allow_tf32)
        return real(*arguments)

    monkeypatch.setattr(kernels, "summed_cross_entropy", watching)
    gradient = Gradient(small_model(), "fp32", 0.0, RunSettings(precision=precision))
    gradient.compute(gradient.prepare(random_examples(2)), 0)
    assert seen == [allowed] and not torch.backends.cuda.matmul.allow_tf32


def test_the_first_update_has_the_size_of_the_learning_rate():
    model = small_model()
    weight = model.t5.encoder.final_layer_norm.weight
    before = weight.detach().clone()
    fast(model, random_examples(8))
    make_optimizer("adafactor", model.parameters(), 0.01).step()
    assert (weight - before).square().mean().sqrt().item() == pytest.approx(0.01, rel=1e-3)


def device_that_holds(monkeypatch, tokens):
    """Fails in the loss, after earlier micro-batches have added to the gradient."""
    real = kernels.summed_cross_entropy

    def limited(hidden, weight, labels):
        if len(labels) > tokens:
            raise torch.OutOfMemoryError
        return real(hidden, weight, labels)

    monkeypatch.setattr(kernels, "summed_cross_entropy", limited)


def test_out_of_memory_halves_the_budget_and_repeats_the_step(monkeypatch):
    model, examples = small_model(), random_examples(24)
    expected = fast(model, examples)
    device_that_holds(monkeypatch, 60)
    gradient = Gradient(model, "fp32", 0.0, RunSettings())
    first_budget, batch = gradient.budget.activation_bytes, gradient.prepare(examples)
    gradient.compute(batch, 0)
    assert_same((gradient.loss.item(), gradients_of(model)), expected)
    assert (
        gradient.budget.activation_bytes
        == first_budget / 2**gradient.budget_halvings
        < first_budget
    )


def test_an_instance_that_never_fits_is_named(monkeypatch):
    device_that_holds(monkeypatch, 5)
    with pytest.raises(StepError, match=r"single instance of \d+ source and \d+ target"):
        fast(small_model(), random_examples(24))


def test_held_out_loss_equals_that_of_transformers():
    model, examples = small_model(), random_examples(20)
    budget = Gradient(model, "fp32", 0.0, RunSettings()).budget
    scores = score_held_out(model, examples, torch.float32, budget)
    assert scores["loss"] == pytest.approx(one_at_a_time(model, examples)[0], rel=1e-5)


def test_held_out_exact_match_counts_what_greedy_decoding_gets_right():
    model, examples = small_model("t5-1.1"), random_examples(10)
    outputs = model.predict_ids(examples, max_tokens=9)
    for wrong in outputs[:3]:
        wrong[-1] = (wrong[-1] + 1) % 64
    examples = [e._replace(target_ids=ids) for e, ids in zip(examples, outputs, strict=True)]
    budget = Gradient(model, "fp32", 0.0, RunSettings()).budget
    scores = score_held_out(model, examples, torch.float32, budget)
    assert scores["exact_match"] == 70
    assert scores["token_accuracy"] == pytest.approx(100 - 300 / sum(map(len, outputs)))
