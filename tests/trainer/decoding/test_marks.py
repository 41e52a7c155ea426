"""Marks: what an output does to its source, and no training target did."""

import json

import pytest

from step_trainer import FinetuneSettings, ModelCard, finetune, load
from step_trainer.decoding.marks import count_changes, marks_of
from step_trainer.decoding.searches import Hypothesis

THINGS = ["pump", "valve", "belt", "fan", "door", "lamp", "pipe", "hose", "tank", "gate"]
PAIRS = [(f"We check the {thing}.", f"We will check the {thing}.") for thing in THINGS]
SOURCE = "We give 2000 IU (daily) to Rex."


def marks(pairs, source, output):
    found = marks_of(ModelCard(target_changes=count_changes(pairs)), source, output)
    return {mark.kind: mark.reason for mark in found}


@pytest.mark.parametrize(
    ("output", "kind", "reason"),
    [
        (SOURCE, "unchanged", "it leaves the source unchanged"),
        ("We will give 2000 IU (daily) to Rex Roe.", "new_name", "it brings the capitalised word"),
        ("We will give 2000 IU to Rex.", "lost_word", "it loses the word 'daily'"),
        ("We never give 2000 IU (daily) to Rex.", "new_word", "it brings the new word 'never'"),
        ("We will give 2000 IU IU (daily) to Rex.", "repeat", "it repeats 'iu'"),
        ("We will give 2000 IU (daily to Rex.", "unpaired_bracket", "it leaves the bracket '('"),
    ],
)
def test_a_change_is_marked_unless_a_target_makes_it(output, kind, reason):
    found = marks(PAIRS, SOURCE, output)
    assert list(found) == [kind] and found[kind].startswith(reason)
    assert not marks([*PAIRS, (SOURCE, output)], SOURCE, output)


@pytest.mark.parametrize(
    ("source", "output"),
    [
        (SOURCE, "We will give 2000 IU (daily) to Rex."),
        ("Rex carried it.", "Rex will carry it."),
        ("We thought so.", "We will think so."),
        ("It is very very old :)", "It will be very very old :)"),
        ("Today we pay 1,200.50.", "We will pay 1,200.50 today."),
    ],
)
def test_what_the_source_explains_is_not_marked(source, output):
    assert not marks(PAIRS, source, output)


def test_too_few_pairs_and_cards_of_earlier_releases_mark_nothing():
    assert not marks(PAIRS[:9], SOURCE, SOURCE)
    assert not marks_of(ModelCard(finetuned=True), SOURCE, SOURCE)


def test_each_sentence_of_a_document_has_its_own_marks(tiny_t5, tmp_path):
    finetune(tiny_t5, PAIRS, FinetuneSettings(epochs=1), out=tmp_path)
    stored = json.loads((tmp_path / "step.json").read_text())["target_changes"]
    assert stored["lost_word"] == 0 and set(stored.values()) == {0}

    model = load(tmp_path, "cpu")
    outputs = "We will check the fan.", "We will check the belts."
    model.decode = lambda *_: [[Hypothesis(model.codec.encode(text), 0.0)] for text in outputs]
    (answer,) = model.answer(["We check the fan. We check the loose belts."])
    reason = "it loses the word 'loose', which no training target does"
    mark = {"kind": "lost_word", "reason": reason}
    record = json.loads(json.dumps(answer.as_record()))
    assert [sentence["marks"] for sentence in record["sentences"]] == [[], [mark]]
    assert record["marks"] == [mark] and answer.marks[0].kind == "lost_word"
