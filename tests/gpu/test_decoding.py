import pytest
import torch

from step_eval.heads.probing.masks import Mask
from step_eval.heads.probing.probe import Probe
from step_trainer.decoding import predicting
from tests.trainer.small_models import embed_one, random_examples, small_model


@pytest.fixture
def model(device):
    """Its outputs are varied, and end at many different lengths."""
    model = small_model("t5-1.1", num_decoder_layers=2)
    with torch.no_grad():
        model.t5.lm_head.weight[1] *= 1.5
    return model.to(device)


@pytest.fixture(scope="module")
def inputs():
    return [example._replace(target_ids=()) for example in random_examples(16)]


@pytest.mark.parametrize("beams", [1, 3])
def test_outputs_equal_those_of_generate(model, inputs, beams):
    expected = [
        model.t5.generate(inputs_embeds=embed_one(model, pair), max_new_tokens=40, num_beams=beams)
        for pair in inputs
    ]
    outputs = model.predict_ids(inputs, beams=beams, max_tokens=40)
    assert outputs == [ids[0, 1:].tolist() for ids in expected]
    lengths = set(map(len, outputs))
    assert len(lengths) > 4 and 40 in lengths


@pytest.mark.parametrize("beams", [1, 2])
def test_an_output_does_not_depend_on_its_batch(monkeypatch, model, inputs, beams):
    together = model.predict_ids(inputs, beams=beams, max_tokens=20)
    assert together == [model.predict_ids([i], beams=beams, max_tokens=20)[0] for i in inputs]
    monkeypatch.setitem(predicting._MOST_ROWS, model.device.type, 6)
    assert together == model.predict_ids(inputs[::-1], beams=beams, max_tokens=20)[::-1]


def test_no_inputs_give_no_outputs(model):
    assert model.predict_ids([]) == []


def test_masking_a_head_equals_zeroing_its_weights_in_transformers(device, monkeypatch):
    model = small_model(attn_implementation="eager").to(device)
    examples = [example for example in random_examples(8) if example.rule_ids]
    probe = Probe(model)
    (batch,) = probe.batches(examples)
    masked, whole = probe.score(batch, Mask(((1, 2),))), probe.score(batch)
    for example, found, unmasked in zip(batch.values(), masked, whole, strict=True):
        layers = iter(range(100))

        # transformers passes each layer's attention weights through dropout.
        def dropout(tensor, *_, rules=len(example.rule_ids), layers=layers, **__):
            if tensor.dim() == 4 and next(layers) == 1:
                tensor[:, 2, :, :rules] = 0
            return tensor

        monkeypatch.setattr(torch.nn.functional, "dropout", dropout)
        labels = torch.tensor([example.target_ids], device=device)
        with torch.no_grad():
            mean = model.t5(inputs_embeds=embed_one(model, example), labels=labels).loss
        assert found.loss == pytest.approx(mean.item() * labels.numel(), rel=1e-5)
        assert found.loss != pytest.approx(unmasked.loss, rel=1e-5)
