import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from step_datagen import StepError, TextEncoder
from step_trainer.data.text_codec import TextCodec
from tests.datagen.tokens.gemma_tokenizer import save_gemma_tokenizer
from tests.readers import check_round_trip
from tests.trainer.families import TOKENIZERS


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
    "\r\n",
    "\t",
    "\xa0",
    " " * 31,
    "&#32;",
    "&#32*4;",
    "None",
    "<|endoftext|>",
]


@pytest.fixture(scope="module", params=["google-t5/t5-small", *TOKENIZERS.values(), "gemma"])
def any_codec(request, tmp_path_factory):
    if request.param == "gemma":
        return TextCodec(TextEncoder(save_gemma_tokenizer(tmp_path_factory.mktemp("gemma"))))
    return TextCodec(TextEncoder(request.param))


@given(text=st.text() | st.lists(st.sampled_from(PIECES)).map("".join))
@example(text="def f(x=None):\n    if x:\n\t\treturn  x \n\n")
@example(text=" " * 100)
def test_any_text_comes_back_and_is_no_control_token(any_codec, text):
    check_round_trip(any_codec, text)


@pytest.mark.parametrize(
    ("text", "escaped"),
    [
        ("did n't AT&T say : über #1 ; .", "did n't AT&T say : über #1 ; ."),
        ("_<_departure_time", "_&#60;_departure_time"),
        ("{ ½ }", "&#123; &#189; &#125;"),
        ("&#60;", "&#38;#60;"),
        ("if x:\n    y", "if x:&#10;&#32*3; y"),
        (" a  b ", "&#32;a&#32; b&#32;"),
    ],
)
def test_only_what_the_tokenizer_would_lose_is_escaped(codec, text, escaped):
    assert codec.escape(text) == escaped
    assert codec.decode(codec.encode(text)) == text


@pytest.mark.parametrize("output", ["&#9999999;", "&#55296;", "&#;", "&#32*999;"])
def test_a_number_that_is_no_character_stays_as_the_model_wrote_it(codec, output):
    assert codec.decode(codec.tokenizer.encode(output)) == output


@pytest.mark.parametrize("space", ["\xa0", "\u202f", "\u3000", " \u2009"])
def test_spaces_are_made_plain_unless_they_are_kept(codec, space):
    text = f"{space}ten{space} miles "
    assert codec.plain_spaces(text) == "ten miles"
    assert codec.plain_spaces(text, kept=codec.escaped_characters(text)) == text


def with_added(folder, words, special=()):
    tokenizer = AutoTokenizer.from_pretrained("google-t5/t5-small")
    tokenizer.add_tokens(list(words))
    tokenizer.add_tokens(list(special), special_tokens=True)
    tokenizer.save_pretrained(folder)
    return TextCodec(TextEncoder(folder)), tokenizer


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    return with_added(tmp_path_factory.mktemp("added"), ["mRNA", "mRNAs", "{", "<b>"], ["<sep>"])


def test_added_tokens_give_the_ids_that_transformers_gives(extended):
    codec, tokenizer = extended
    text = "the mRNA dose <b> { mRNAs <sep> two"
    assert codec.encode(text) == tokenizer(text).input_ids
    assert codec.tokenizer.decode(codec.encode(text)) == text


@given(st.lists(st.sampled_from([*PIECES, "mRNA", "s", "{", "<b>", "<sep>", "&#;"])).map("".join))
def test_any_text_comes_back_and_uses_the_added_tokens(extended, text):
    codec, tokenizer = extended
    check_round_trip(codec, text)
    assert codec.encode(text).count(tokenizer.convert_tokens_to_ids("<b>")) == text.count("<b>")


def test_added_tokens_that_would_change_a_text_are_refused(tmp_path):
    codec, _ = with_added(tmp_path, ["#60;x"])
    with pytest.raises(StepError, match=r"added tokens .* break up '<x'"):
        codec.encode("<x")
