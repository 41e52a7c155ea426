import pytest
from hypothesis import given
from hypothesis import strategies as st

from step_datagen.parsers.characters import without_invisible
from step_datagen.parsers.embedded.tokenizer import split_run, split_words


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
        ("cafe\u0301s in R&D", "caf\xe9s in R&D"),
        ("by \u200eOla Lund\u200e, \u202a in\u200bdoors", "by Ola Lund , indoors"),
        ("so \ufe0f it is\u034fn\u1fbft \u3164 ❤\ufe0f", "so it is n\u1fbft ❤\ufe0f"),
        ("a hand\xadbook, \u2066yes\u2069!", "a handbook , yes !"),
        ("(धन्यवाद) שָׁלוֹם, น้ำ.", "( धन्यवाद ) שָׁלוֹם , น้ำ ."),
        ("می\u200cروم.", "می\u200cروم ."),
        ("a👨\u200d🍳🇳🇴👍🏽!", "a 👨\u200d🍳 🇳🇴 👍🏽 !"),
        ("Boʼs cat wonʼt, dogsʼ too", "Bo ʼs cat wo nʼt , dogs ʼ too"),
        ("I‘m sure it isn′t, we＇ll see", "I ‘m sure it is n′t , we ＇ll see"),
        ("‘Hawaiʻi’ at 5′", "‘ Hawaiʻi ’ at 5 ′"),
        (" \n", ""),
    ],
)
def test_splits_as_ud_does(text, words):
    assert split_words(text) == words.split()


@given(st.text() | st.text("an't’.-@/:1 wU"))
def test_loses_no_character(text):
    words = split_words(text)
    assert all(words)
    assert "".join(words) == "".join(without_invisible(text)[0].split())
    assert all("".join(split_run(run)) == run for run in text.split())
