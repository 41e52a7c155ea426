import pytest

from step_datagen.tokens.vocabulary import Vocabulary

VOCABULARY = Vocabulary(["▁a", *(f"<0x{byte:02X}>" for byte in range(256)), "<extra_id_0>", "mRNA"])


@pytest.mark.parametrize("text", ["€", "é", "🙂", "{", "漢字"])
def test_byte_pieces_are_decoded(text):
    assert VOCABULARY.decode([0, *(1 + byte for byte in text.encode()), 0]) == f"a{text} a"


def test_bytes_that_are_no_character_show_as_such():
    assert VOCABULARY.decode([0, 1 + 0xE2, 0]) == "a\ufffd a"


def test_an_added_token_is_a_word():
    assert VOCABULARY.decode([0, 258, 0]) == "a mRNA a"
