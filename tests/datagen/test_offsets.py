import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from step_datagen import StepError, parse_texts


def test_offsets_count_in_the_unchanged_text():
    sentences = ["We saw a cafe\u0301", "It was  sh\xadut.[1]", "They \x1b[1mleft\x1b[0m 👩‍👩‍👧"]
    text = "\ufeff {}\r\n\r\n{}\t{}\n".format(*sentences)
    located, empty = parse_texts([text, " "], offsets=True)
    assert [text[start:end] for start, end, _ in located] == sentences and empty == []
    assert [sentence.tree for sentence in located] == parse_texts([text])[0]


@settings(max_examples=150, deadline=None, derandomize=True)
@given(
    st.lists(st.sampled_from(["We ran. ", "It fell", "\n", "\u1112\u1161"]) | st.text(), max_size=9)
)
def test_sentences_are_in_order_and_hold_every_letter(parts):
    text = "".join(parts)
    (located,) = parse_texts([text], offsets=True)
    bounds = [0, *(bound for start, end, _ in located for bound in (start, end)), len(text)]
    assert bounds == sorted(bounds)
    outside = "".join(text[a:b] for a, b in zip(bounds[::2], bounds[1::2], strict=True))
    assert not any(character.isalnum() for character in outside)


def test_a_list_of_words_has_no_offsets():
    with pytest.raises(StepError, match="give strings"):
        parse_texts([["We", "ran"]], offsets=True)
