"""`predict` on a text file whose lines are broken at a margin."""

import json
import textwrap

import pytest
from msgspec.structs import replace

import step_trainer
from step_datagen import is_wrapped
from step_trainer.cli import main

PARAGRAPHS = [
    [
        "The long ladder was left beside the north wall of the old barn for a week.",
        "Nobody has moved the heavy crates that came with the morning train from Leeds.",
    ],
    ["The roof of the shed behind the orchard lets the rain in whenever the wind turns."],
]
TEXT = "\n\n\n".join(textwrap.fill(" ".join(sentences), 48) for sentences in PARAGRAPHS) + "\n"


@pytest.fixture
def predict(copier, monkeypatch, tmp_path, capsys):
    monkeypatch.setattr(step_trainer, "load", lambda *_, **__: copier)

    def run(*flags, line_end="\n"):
        (tmp_path / "notes.txt").write_text(TEXT, newline=line_end)
        assert main(["predict", "--model", "step-small", str(tmp_path / "notes.txt"), *flags]) == 0
        return capsys.readouterr().out

    return run


def sentences_in(output):
    records = map(json.loads, output.splitlines())
    return [[" ".join(s["output"].split()) for s in record["sentences"]] for record in records]


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_the_model_gets_whole_sentences_and_the_lines_stay(predict, line_end):
    assert sentences_in(predict("--json", line_end=line_end)) == [
        PARAGRAPHS[0],
        [],
        [],
        PARAGRAPHS[1],
    ]
    assert predict(line_end=line_end) == TEXT


@pytest.mark.parametrize("flags", [["--input-format", "text"], ["--no-by-sentence"]])
def test_each_line_is_an_input_when_asked(predict, flags):
    assert len(sentences_in(predict("--json", *flags))) == len(TEXT.splitlines())


def test_a_model_whose_sources_had_no_stops_gets_the_lines(predict, copier):
    copier.card = replace(copier.card, sources=replace(copier.card.sources, full_stops=False))
    assert len(sentences_in(predict("--json"))) == len(TEXT.splitlines())


def test_requests_that_stand_on_a_line_each_are_not_wrapped():
    requests = [
        "Book me a table for two at the place by the river",
        "and a taxi",
        "what time does the last train leave on Sundays",
        "thanks",
        "is the museum open late on the first of the month?",
    ]
    assert is_wrapped(TEXT.splitlines())
    assert not is_wrapped(requests)
    assert not is_wrapped([sentence for paragraph in PARAGRAPHS for sentence in paragraph])


def test_one_line_that_passes_the_margin_does_not_hide_a_short_wrapped_file():
    address = "https://example.org/" + "barns/" * 15
    assert is_wrapped([*TEXT.splitlines(), "", address])
