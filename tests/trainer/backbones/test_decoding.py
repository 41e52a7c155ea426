import pytest
import torch

from step_trainer.backbones import decoding
from tests.trainer.small_models import embed_one, random_examples, small_model


@pytest.fixture(scope="module")
def model():
    """Its outputs are varied, and end at many different lengths."""
    model = small_model("t5-1.1", num_decoder_layers=2)
    with torch.no_grad():
        model.t5.lm_head.weight[1] *= 1.5
    return model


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
    monkeypatch.setitem(decoding._MOST_ROWS, "cpu", 6)
    assert together == model.predict_ids(inputs[::-1], beams=beams, max_tokens=20)[::-1]


def test_no_inputs_give_no_outputs(model):
    assert model.predict_ids([]) == []
