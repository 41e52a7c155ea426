import pytest
from msgspec.structs import replace

from step_trainer import load
from step_trainer.decoding.searches import Hypothesis
from step_trainer.formats.model_card import Sources

SENTENCES = Sources(single_sentences=True, longest=70, full_stops=True)


@pytest.fixture(scope="session")
def _copying_model(tiny_t5):
    return load(tiny_t5, "cpu")


@pytest.fixture
def copier(_copying_model):
    """A model of single sentences that writes `edit(source)`, and notes what it was `given`."""
    model = _copying_model
    model.card = replace(model.card, finetuned=True, sources=SENTENCES, escaped="")
    model.given, model.edit = [], lambda source: source

    def decode(inputs, settings):
        sources = [model.codec.decode(example.source_ids) for example in inputs]
        model.given += sources
        return [[Hypothesis(model.codec.encode(model.edit(source)), 0.0)] for source in sources]

    model.decode = decode
    return model
