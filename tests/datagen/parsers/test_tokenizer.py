import pytest
from hypothesis import given
from hypothesis import strategies as st

from step_datagen.parsers.embedded.tokenizer import split_words


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("We didn't, can't and won't.", "We did n't , ca n't and wo n't ."),
        ("“It’s Anna’s,” she’d said…", "“ It ’s Anna ’s , ” she ’d said …"),
        ("I cannot go, I'm gonna stay", "I can not go , I 'm gon na stay"),
        ("the dogs' bowls at five o'clock", "the dogs ' bowls at five o'clock"),
        ("a well-known non-profit e-mail", "a well - known non-profit e-mail"),
        ("Dr. Lee (U.S.) met J. Ng, etc.", "Dr. Lee ( U.S. ) met J. Ng , etc."),
        ("$1,200.50, or 15% by 5:30pm", "$ 1,200.50 , or 15 % by 5:30 pm"),
        ("See https://example.org/a-b?c=1.", "See https://example.org/a-b?c=1 ."),
        ("<jo.b@example.org> and/or example.com", "< jo.b@example.org > and / or example.com"),
        ("Wait... what?! :) no--yes—maybe", "Wait ... what ?! :) no -- yes — maybe"),
        ("cafe\u0301s in R&D", "cafe\u0301s in R&D"),
        (" \n", ""),
    ],
)
def test_splits_as_ud_does(text, words):
    assert split_words(text) == words.split()


@given(st.text() | st.text("an't’.-@/:1 wU"))
def test_loses_no_character(text):
    words = split_words(text)
    assert all(words)
    assert "".join(words) == "".join(text.split())
