"""The code in an export's card gives what `predict` gives, also for untidy text in any script."""

import pytest
import transformers
from msgspec.structs import replace

from step_trainer import FinetuneSettings, export, finetune
from tests.trainer.exports.cards import run_card

PAIRS = [("café", "café au lait"), ("to 大阪", "大阪"), ("a ספר", "ספר")]
SOURCES = [source for source, _ in PAIRS]


@pytest.fixture(scope="module")
def tuned(step_model):
    """It writes scripts that its export is not told of, as a model does that has learnt to copy."""
    settings = FinetuneSettings(
        recipe="paper",
        epochs=250,
        learning_rate=4e-2,
        decay_share=0.5,
        dropout=0,
        embeddings="trained",
    )
    model = finetune(step_model, PAIRS, settings)
    model.card = replace(model.card, escaped="")
    return model


@pytest.mark.parametrize("format", ["transformers", "ctranslate2"])
def test_the_snippet_gives_what_predict_gives(tuned, tmp_path, format):
    folder = tmp_path / 'it\'s "a" \U0001f642'
    export(tuned, folder, format=format, check=SOURCES)
    cases = dict(PAIRS) | {
        "": "",
        " \n": "",
        "café\n": "café au lait",
        "cafe\u0301": "café au lait",
    }
    assert run_card(folder, list(cases)) == tuned.predict(list(cases)) == list(cases.values())
    card = (folder / "README.md").read_text()
    assert card.index("Give it one sentence at a time") < card.index("```python")


def test_the_tokenizer_alone_leaves_a_mark_of_every_character(tuned, tmp_path):
    export(tuned, tmp_path, check=SOURCES)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    ids = tokenizer("to 京 and \U00020bb7, \U0010fffd.").input_ids
    assert tokenizer.decode(ids, skip_special_tokens=True) == "to &#20140; and \ufffd, \ufffd."


@pytest.mark.parametrize("format", ["transformers", "ctranslate2-fp32"])
def test_a_long_inputs_output_is_not_cut_sooner_than_by_predict(step_model, tmp_path, format):
    """The model writes one word without end, so its output is as long as the limit."""
    settings = FinetuneSettings(recipe="paper", epochs=20, learning_rate=4e-2, embeddings="trained")
    model = finetune(step_model, [("cat", "cat " * 100)], settings)
    export(model, tmp_path / "export", format=format, check=["cat"])
    text = "cat " * 200
    ((expected,), (output,)) = model.predict([text]), run_card(tmp_path / "export", [text])
    assert len(output.split()) >= len(expected.split()) > model.card.default_limit
