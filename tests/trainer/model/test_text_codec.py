import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from step_datagen import TextEncoder
from step_trainer.model.text_codec import TextCodec


@pytest.fixture(scope="module")
def codec():
    return TextCodec(TextEncoder("google-t5/t5-small"))


PIECES = [
    "&",
    "#",
    "60",
    ";",
    " ",
    "<",
    "e",
    "\u0301",
    "</s>",
    "<extra_id_0>",
    "＜unk＞",
    "▁",
    "\n",
]


@given(st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
def test_any_text_comes_back_and_is_no_control_token(codec, text):
    *ids, last = codec.encode(text)
    tokenizer = codec.tokenizer
    assert codec.decode([*ids, last]) == re.sub(" +", " ", text).strip(" ")
    assert last == tokenizer.eos_id
    assert {0, last, tokenizer.unknown_id, *tokenizer.sentinel_ids}.isdisjoint(ids)


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("did n't AT&T say : über #1 ; .", "did n't AT&T say : über #1 ; ."),
        ("_<_departure_time", "_&#60;_departure_time"),
        ("{ ½ }", "&#123; &#189; &#125;"),
        ("&#60;", "&#38;#60;"),
    ],
)
def test_only_what_the_tokenizer_would_lose_is_escaped(codec, text, escaped):
    assert codec.escape(text) == escaped
    assert codec.decode(codec.encode(text)) == text


@pytest.mark.parametrize("output", ["&#9999999;", "&#55296;", "&#;"])
def test_a_number_that_is_no_character_stays_as_the_model_wrote_it(codec, output):
    assert codec.decode(codec.tokenizer.encode(output)) == output
