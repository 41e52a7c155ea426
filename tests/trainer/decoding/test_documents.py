import json
import math
from itertools import product
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import step_datagen
from step_datagen import StepError
from step_trainer.decoding.documents import describe_sources, sentence_spans
from step_trainer.decoding.output_lines import json_line
from step_trainer.decoding.searches import Hypothesis
from step_trainer.formats.model_card import ModelCard

PIECES = [
    *["The owl hunts", "it sleeps by day", "Dr. Lee", "e.g.", "3.5", "U.S.", "We left", "and", "I"],
    *[".", ".", "?", "!", "...", ",", ":", '"', "(", ")", "[1]", "-", "1.", "*", "#", "---", "|"],
    *[" ", " ", " ", " ", "  ", "\t", "\xa0", "\n", "\n", "\r\n", "\n\n", "\u2028", "\x0c", "\x85"],
    *[
        "e\u0301",
        "\u0301",
        "\u200b",
        "\ufeff",
        "\x00",
        "\x1b[31m",
        "東京。",
        "👩‍👩‍👧",
        "</s>",
        "&#10;",
    ],
    "a line that is long enough to have been wrapped by a mail program",
]
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=3), max_size=40).map("".join)


def test_a_model_that_copies_gives_back_any_text(copier):
    @settings(max_examples=300, deadline=None, derandomize=True)
    @given(texts)
    def check(text):
        (answer,) = copier.answer([text])
        expected = text
        if len(lines := text.splitlines()) == 1:
            is_lone_sentence = [text[s.start : s.end] for s in answer.sentences] == [text.strip()]
            expected = text.strip() if is_lone_sentence or text.isspace() else lines[0]
        assert normalize("NFC", answer.output) == normalize("NFC", expected)
        for sentence in answer.sentences:
            assert sentence.output == normalize("NFC", text[sentence.start : sentence.end])

    check()


@pytest.mark.parametrize(
    "marked",
    [
        "<Owls hunt.> <Mice hide!>  <Do they sleep?>\t<Nobody knows.>",
        "<Dear Dr. Lee,>\r\n\r\n<We met Mr. Ode at 5 p.m. on Friday.>\r\n\r\n<Yours,>\r\n<Ann>",
        "<To do:>\n- <we feed the owl>\n  * <we clean its cage>\n2. <we leave>\n\u2022 <we rest>\n",
        "1. <Stir the soup.> 2. <Serve it hot.>",
        "## <Findings>\n\n-----\n> <The roof leaks.>",
        "<we saw dr. lee today.> <she weighs 3.5 kg.> <it went well>",
        "<We visited Anna.> <she was well.>",
        "<They sell fruit, e.g. Cox apples, in the U.S. and Canada.>",
        "<He works for Acme Inc.> <The pay is good.>",
        '<She said, "Go home.">\n<"Why?" he asked.>',
        "<The bridge opened in 1902.[1]> <It has two tracks.>",
        "<We tripped.><It hurt.>",
        "<The owl that lives in the barn behind our house hunts every night and\nsleeps all day.> "
        "<We like it.>\n<So do the Lees.>",
        "<we feed the owl every morning before we go to work>\n<we clean its cage on sundays>",
        "<i have a new owl> <i bought it at the market last week> <i am going to feed it now>",
        "<who feeds the owl ? | the farmer>",
    ],
)
def test_each_sentence_is_answered_and_the_rest_stays(copier, marked):
    copier.edit = "<{}>".format
    quoted = "\n> "
    text = marked.replace(quoted, "\0").replace("<", "").replace(">", "").replace("\0", quoted)
    assert copier.predict([text]) == [marked]


def test_odd_spacing_is_hidden_from_the_model_and_put_back(copier):
    copier.edit = lambda source: source.replace("I walk", "She walks")
    text = "Every day after lunch and again before it gets dark outside I\nwalk  for\t3\xa0km."
    (output,) = copier.predict([text])
    assert copier.given == [" ".join(text.split())]
    assert output.split() == copier.edit(copier.given[0]).split()
    assert output.count("\n") == 1 and output.endswith("walks  for\t3\xa0km.")


def test_spacing_that_training_had_is_the_models_business(copier):
    copier.card = replace(copier.card, escaped=" \t")
    copier.edit = lambda source: " ".join(source.split())
    assert copier.predict(["owls  hunt\tmice"]) == ["owls hunt mice"]
    assert copier.given == ["owls  hunt\tmice"]


@pytest.mark.parametrize("by_sentence", [True, False])
def test_python_cleans_an_input_as_a_file_is_cleaned(copier, by_sentence):
    found = copier.predict(["", " \n", " owls hunt \r\n", "cafe\u0301\n"], by_sentence=by_sentence)
    assert found == ["", "", "owls hunt", "caf\xe9"]
    assert copier.given == ["owls hunt", "caf\xe9"]


def test_what_is_no_string_is_named(copier):
    with pytest.raises(TypeError, match="input 2 is nan"):
        copier.predict(["owls", math.nan])


def test_a_plain_sentence_does_not_wait_for_the_parser(copier, monkeypatch):
    monkeypatch.setattr(step_datagen, "parse_texts", None)
    plain = ["Dr. Lee paid $3.50 for it.", "The U.S. team won!", "owls hunt", "We ran. We hid."]
    assert copier.predict(plain) == plain


def test_a_piece_that_is_far_too_long_is_named(copier, caplog):
    long = "The owl saw " + "a very small mouse and " * 8 + "a rat."
    inputs = ["Owls hunt.", f"Owls hunt. {long}"]
    short, document = copier.answer(inputs)
    assert not short.too_long and [s.too_long for s in document.sentences] == [False, True]
    copier.predict(inputs)
    assert "input 2 may lack text: characters 11 to" in caplog.text
    assert "input 1" not in caplog.text


def test_a_piece_that_no_model_can_take_is_refused_with_its_place(copier):
    with pytest.raises(StepError, match=r"input 1, characters 11 to \d+, has more than 4096"):
        copier.predict(["Owls hunt.\n" + "x9" * 9000])


def test_an_output_that_is_cut_has_no_probability(copier, caplog):
    encode = copier.codec.encode
    copier.decode = lambda *_: [[Hypothesis(encode("Yes."), -0.1)], [Hypothesis([9] * 5, -0.1)]]
    (answer,) = copier.answer(["We ran. We hid."])
    assert [s.probability for s in answer.sentences] == [math.exp(-0.1), 0]
    record = json.loads(json_line(answer, {}, False))
    assert (record["probability"], record["cut"]) == (0, True)
    assert [sentence["cut"] for sentence in record["sentences"]] == [False, True]
    copier.predict(["We ran. We hid."])
    assert "input 1 was cut" in caplog.text


def test_a_documents_n_best_are_the_best_combinations(copier):
    choices = [{"a": 0.5, "b": 0.4, "c": 0.1}, {"d": 0.9, "e": 0.06}, {"f": 0.6, "g": 0.35}]
    copier.decode = lambda *_: [
        [Hypothesis(copier.codec.encode(text), math.log(p)) for text, p in own.items()]
        for own in choices
    ]
    (found,) = copier.predict_n_best(["We ran.\nWe hid.\nWe won."], n_best=5)
    every = {
        "\n".join(texts): math.prod(own[text] for own, text in zip(choices, texts, strict=True))
        for texts in product(*choices)
    }
    assert dict(found) == pytest.approx(dict(sorted(every.items(), key=lambda x: -x[1])[:5]))
    assert [p for _, p in found] == sorted((p for _, p in found), reverse=True)


def test_json_keeps_a_records_keys_even_if_ours_have_their_names(copier):
    (answer,) = copier.answer(["Owls hunt."])
    record = json.loads(json_line(answer, {"id": 7, "output": "a", "input_output": "b"}, False))
    assert list(record.items())[:3] == [
        ("id", 7),
        ("input_input_output", "a"),
        ("input_output", "b"),
    ]
    assert record["output"] == "Owls hunt."


@pytest.mark.parametrize(
    ("usual", "rare", "single"),
    [
        ("Owl {} hunts.", "Owl {} hunts. It sleeps.", True),
        ("Dr. Lee saw owl {} in the U.S. today.", "Owl {}", True),
        ("Owl {} hunts. It sleeps.", "Owl {} hunts.", False),
        ("who feeds owl {} ? | the farmer", "owl {}", False),
        ("name: owl {}\nfood: mice", "owl {}", False),
    ],
)
def test_training_tells_which_kind_a_model_is(usual, rare, single):
    sources = [(usual if number else rare).format(number) for number in range(20)]
    assert describe_sources(sources).single_sentences == single


def test_the_cards_kind_decides_unless_the_caller_does(copier):
    copier.edit, text = "<{}>".format, "Owls hunt. Mice hide."
    assert copier.predict([text], by_sentence=False) == [f"<{text}>"]
    copier.card = replace(copier.card, sources=describe_sources([text] * 5))
    assert copier.predict([text]) == [f"<{text}>"]
    assert copier.predict([text], by_sentence=True) == ["<Owls hunt.> <Mice hide.>"]


def test_a_model_that_was_trained_on_list_items_gets_their_markers(copier):
    copier.card = replace(copier.card, sources=describe_sources(["- Owls hunt mice.", "Cats nap."]))
    copier.predict(["- Mice hide.\n- Cats nap."])
    assert copier.given == ["- Mice hide.", "- Cats nap."]


def test_sources_without_stops_are_not_cut_at_an_abbreviation_or_a_clause(copier):
    sources = describe_sources(["the firm said it had sold a plant", "prices fell"])
    copier.card = replace(copier.card, sources=sources)
    texts = ["In Reno Nev. Acme said nothing", "the firm said on monday it had sold its last plant"]
    copier.predict(texts)
    assert copier.given == texts


def test_a_card_without_a_record_is_of_sentences_unless_its_pairs_had_lines():
    stored = ModelCard(finetuned=True, longest_target=20)
    assert stored.by_sentence and ModelCard(kind="step").by_sentence
    assert not replace(stored, escaped="\n<").by_sentence and not ModelCard().by_sentence
    assert sentence_spans(["Owls hunt. Mice hide."], stored) == [[(0, 10), (11, 21)]]
