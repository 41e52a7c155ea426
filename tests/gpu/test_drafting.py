"""Drafting gives the plain greedy outputs, which here are those of transformers' `generate`."""

import random
from collections import Counter, defaultdict

import pytest
import torch
from msgspec.structs import replace

from step_trainer.data.examples import EncodedExample
from step_trainer.decoding import drafts
from step_trainer.decoding.settings import DecodeSettings
from step_trainer.formats.model_card import DraftRule
from step_trainer.t5 import repacked, sparse_relu
from step_trainer.t5.decoder import CachedT5Decoder
from tests.trainer.small_models import VOCABULARY, embed_one, small_model

LIMIT = 24
_generator = random.Random(0)
SOURCES = {
    "empty": [],
    "one token": [7],
    "one token repeated": [9] * 30,
    "a phrase repeated": [5, 6, 7] * 10,
    "very long": _generator.choices(range(2, VOCABULARY), k=600),
    **{f"{n} tokens": _generator.choices(range(2, VOCABULARY), k=n) for n in (3, 8, 13, 21)},
}
INPUTS = [EncodedExample((), [*ids, 1]) for ids in SOURCES.values()]


def generate(model, example):
    found = model.t5.generate(inputs_embeds=embed_one(model, example), max_new_tokens=LIMIT)
    return found[0, 1:].tolist()


@torch.no_grad()
def log_probability(model, example, ids):
    labels = torch.tensor([ids], device=model.device)
    return -len(ids) * model.t5(inputs_embeds=embed_one(model, example), labels=labels).loss.item()


@pytest.fixture(params=[("t5-1.1", 0), ("t5-1.1", 3), ("t5", 3)], ids=str)
def case(request, device):
    """A model and its outputs. It drafts by rules from those, so that most drafts are right."""
    model = small_model(*request.param, num_decoder_layers=2)
    # With tied embeddings, a random T5 only repeats one token.
    model.t5.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.t5.shared.weight))
    outputs = [generate(model.to(device), example) for example in INPUTS]
    examples = [e._replace(target_ids=ids) for e, ids in zip(INPUTS, outputs, strict=True)]
    # Real rules keep what single pairs do a secret. These are to know it by heart.
    seen = defaultdict(Counter)
    for context, action in (case for example in examples for case in drafts._cases(example)):
        seen[context][action] += 20
    rules = [
        DraftRule(c, *actions.most_common(1)[0], actions.total()) for c, actions in seen.items()
    ]
    model.card = replace(model.card, draft_rules=tuple(rules))
    return model, outputs


@pytest.fixture
def passes(monkeypatch):
    """For each pass of the decoder, the number of tokens in each row."""
    counts, read = [], CachedT5Decoder.read

    def counting(self, tokens, starts):
        counts.append(list(map(len, tokens)))
        return read(self, tokens, starts)

    monkeypatch.setattr(CachedT5Decoder, "read", counting)
    return counts


def test_right_and_wrong_drafts_leave_the_outputs_as_they_are(case, passes):
    model, expected = case
    tokens = sum(map(len, expected))
    assert [model.predict_ids([e], max_tokens=LIMIT)[0] for e in INPUTS] == expected
    assert len(passes) < tokens / 2

    passes.clear()
    assert model.predict_ids(INPUTS, max_tokens=LIMIT) == expected
    assert any(len(set(counts)) > 2 for counts in passes), "the rows go at their own pace"

    for limit in 1, 2, 5:
        assert model.predict_ids(INPUTS, max_tokens=limit) == [ids[:limit] for ids in expected]

    passes.clear()
    model.card = replace(model.card, draft_rules=())  # A random model does not copy.
    assert [model.predict_ids([e], max_tokens=LIMIT)[0] for e in INPUTS] == expected
    assert sum(map(sum, passes)) > tokens, "some drafts were wrong"
    assert model.predict_ids(INPUTS, max_tokens=LIMIT) == expected


@pytest.mark.parametrize("settings", [{}, {"n_best": 3}])
def test_probabilities_are_those_of_teacher_forcing(device, settings):
    model, inputs = small_model("t5-1.1", 3).to(device), INPUTS[-3:]
    for _ in "plain", "repacked":
        found = model.decode(inputs, DecodeSettings(max_tokens=8, **settings))
        for example, hypotheses in zip(inputs, found, strict=True):
            assert len(hypotheses) >= settings.get("n_best", 1)
            for ids, ours in hypotheses:
                assert ours == pytest.approx(log_probability(model, example, ids), abs=1e-3)


@pytest.mark.parametrize("threads", [1, 2])
def test_repacked_weights_follow_the_model(monkeypatch, threads):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(sparse_relu, "_MOST_ACTIVE_SHARE", 1)
    model, example = small_model(), INPUTS[-1]
    narrowing = model.t5.decoder.block[0].layer[-1].DenseReluDense.wo.weight

    def check():
        for _ in range(2):
            ((found,),) = model.decode([example], DecodeSettings(max_tokens=4))
            expected = log_probability(model, example, found.ids)
            assert found.log_probability == pytest.approx(expected, abs=1e-4)

    check()
    assert repacked.repacked_layers(model.t5, 1)
    with torch.no_grad():
        narrowing.mul_(-3)
    check()
    narrowing.data = narrowing.data * -2
    check()
    narrowing.grad = torch.zeros_like(narrowing)  # As in training, whose updates go unseen.
    narrowing.data.mul_(-2)
    check()
