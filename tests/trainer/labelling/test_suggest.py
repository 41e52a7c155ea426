"""`suggest`: what it reads, leaves out, chooses and writes."""

import json
import math
import random
import shutil
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import pytest
from msgspec.structs import replace

from step_datagen import StepError, read_pairs
from step_trainer import FinetuneSettings, count_trained_on, finetune, load, suggest
from step_trainer.cli import main
from step_trainer.decoding.searches import Hypothesis
from step_trainer.labelling import suggesting
from step_trainer.labelling.near_copies import copy_keys

PAIRS = [
    ("The tall crane lifted 12 beams onto the roof.", "12 beams were lifted onto the roof."),
    ("Owls hunt at night.", "At night owls hunt."),
    ("Zebulon", "ZEBULON"),
]
WORDS = [
    "owl",
    "fox",
    "elk",
    "bee",
    "ant",
    "cat",
    "dog",
    "hen",
    "cow",
    "pig",
    "ram",
    "yak",
    "eel",
    "cod",
    "bat",
    "rat",
    "emu",
    "ape",
    "jay",
    "gnu",
]


def sentences(count, first_word="The"):
    draw = random.Random(first_word)
    for _ in range(count):
        yield f"{first_word} {' '.join(draw.choices(WORDS, k=5))}."


@pytest.fixture(scope="module")
def folder(tiny_t5, tmp_path_factory):
    out = tmp_path_factory.mktemp("tuned")
    finetune(tiny_t5, PAIRS, FinetuneSettings(epochs=1), out=out)
    return out


@pytest.fixture
def copier(folder):
    """It copies, doubts only what starts with `Odd`, and notes what it is asked."""
    model = load(folder, "cpu")
    model.asked = 0

    def decode(inputs, settings):
        model.asked += len(inputs)
        odd = (model.codec.decode(example.source_ids).startswith("Odd") for example in inputs)
        return [
            [Hypothesis(example.source_ids, math.log(0.2 if is_odd else 0.999))]
            for example, is_odd in zip(inputs, odd, strict=True)
        ]

    model.decode = decode
    return model


def sources(*arguments, **options):
    return [answer.source for answer in suggest(*arguments, **options)]


@pytest.mark.parametrize(
    ("one", "other", "near"),
    [
        ("Owls hunt at night.", "owls  hunt, at night", True),
        ("Café owners open early.", "Cafe\u0301 owners open early.", True),
        ("Take 20 mg every day.", "Take 2.5 mg every day.", True),
        ("The red van left the yard at dawn.", "The blue van left the yard at dawn.", True),
        ("The red van left the yard at dawn.", "The van left the yard at dawn.", True),
        ("The red van left the yard at dawn.", "The blue van left the yard at dusk.", False),
        ("Owls hunt at night.", "Foxes hunt at night.", False),
        ("Dogs chase cats.", "Cats chase dogs.", False),
        ("3 May 2020", "4 May 2021", False),
        ("a + b * c", "a - b / c", False),
    ],
)
def test_what_a_near_copy_is(one, other, near):
    assert bool(copy_keys(one) & copy_keys(other)) == near


def test_doubted_sentences_are_preferred_wherever_they_stand(copier):
    pool = [*sentences(600), *sentences(30, "Odd")]
    chosen = sources(copier, pool, 20)
    assert len(set(chosen)) == 20 and sum(text.startswith("Odd") for text in chosen) >= 16
    assert sources(copier, pool[::-1], 20) == chosen
    assert sources(copier, pool, 20, seed=1) != chosen


def test_the_least_sure_come_first(copier):
    answers = suggest(copier, [*sentences(40), *sentences(3, "Odd")], 5)
    assert [answer.probability for answer in answers] == pytest.approx([0.2] * 3 + [0.999] * 2)


def test_the_next_model_looks_at_other_sentences(copier):
    pool = list(sentences(2000, "Odd"))
    chosen = sources(copier, pool, 20)
    copier.card = replace(copier.card, source_keys=(*copier.card.source_keys, "0" * 32))
    assert len(set(chosen) & set(sources(copier, pool, 20))) < 5


def test_sentences_without_a_chance_are_not_answered_and_change_nothing(copier, monkeypatch):
    pool = [*sentences(1000, "Odd"), *sentences(1000)]
    random.Random(0).shuffle(pool)
    chosen = sources(copier, pool, 10)
    assert copier.asked < 700
    monkeypatch.setattr(suggesting, "_ANSWERED_AT_ONCE", len(pool))
    assert sources(copier, pool, 10) == chosen


def test_memory_does_not_grow_with_the_pool(copier, monkeypatch):
    monkeypatch.setattr(suggesting, "_ANSWERED_AT_ONCE", 32)

    def peak(count):
        tracemalloc.start()
        suggest(copier, sentences(count, "Odd"), 5)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(10)
    assert peak(2400) < 1.3 * peak(600)


def test_training_pairs_other_labels_and_near_copies_are_left_out(copier, caplog):
    pool = [
        "The tall crane lifted 9 pipes onto the roof. Bees dance. OWLS HUNT AT NIGHT!",
        *("Zebulon", "Ants march.", "bees dance", "Eels swim.", "", "-----"),
    ]
    chosen = sources(copier, pool, labelled=[("Ants march.", "March, ants.")])
    assert sorted(text.lower().rstrip(".") for text in chosen) == ["bees dance", "eels swim"]
    assert "only 2 of the others" in caplog.text
    with pytest.raises(StepError, match="nothing to suggest: of 1 sentences, 1 are labelled"):
        suggest(copier, ["Zebulon"])


def test_a_model_that_is_tuned_again_knows_both_sets_of_pairs(folder):
    again = finetune(folder, [("Eels swim.", "Swim, eels.")], FinetuneSettings(epochs=1))
    assert sources(again, ["Zebulon", "Eels swim.", "Ants march."], max_tokens=2) == ["Ants march."]


def test_the_folder_alone_cannot_confirm_a_guess(copier, folder, tmp_path, monkeypatch, caplog):
    assert not any(b"Zebulon" in file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert count_trained_on(copier.card, ["Zebulon", "Ants march."]) == 1
    monkeypatch.setenv("STEP_CACHE", str(tmp_path))
    assert count_trained_on(copier.card, ["Zebulon"]) is None
    assert sources(copier, ["Zebulon"]) == ["Zebulon"]
    assert "name their files with --labelled" in caplog.text


def test_finetuning_needs_no_cache(tiny_t5, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("STEP_CACHE", str(tmp_path / "file"))
    assert finetune(tiny_t5, PAIRS, FinetuneSettings(epochs=1)).card.finetuned


def test_a_folder_of_notes_gives_whole_sentences(copier, tmp_path, caplog):
    wrapped = [
        "The long ladder was left beside the north wall of the old barn for a week.",
        "Nobody has moved the heavy crates that came with the morning train.",
    ]
    (tmp_path / "old").mkdir()
    (tmp_path / "old/a.txt").write_text(textwrap.fill(" ".join(wrapped), 50), newline="\r\n")
    (tmp_path / "d.txt").write_text(
        "Rain is falling on the roof of the house that stands in old\nLima."
    )
    (tmp_path / "b.md").write_text("- Bees dance. Ants march.\n\n- Eels swim.", "utf-8-sig")
    (tmp_path / "c.jsonl").write_text(json.dumps({"source": "Hens peck.\nCows graze."}))
    (tmp_path / ".hidden.txt").write_text("Rats hide.")
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\0")
    places = {answer.source: answer.place for answer in suggest(copier, tmp_path)}
    short = "Bees dance.", "Ants march.", "Eels swim.", "Hens peck.", "Cows graze."
    assert places.keys() == {
        *wrapped,
        *short,
        "Rain is falling on the roof of the house that stands in old Lima.",
    }
    assert places["Eels swim."] == f"{tmp_path}/b.md, line 3"
    assert "left out 1 files of unknown kind" in caplog.text
    assert sorted(sources(copier, tmp_path / "old/a.txt")) == sorted(wrapped)


def test_links_to_folders_are_followed_once_and_any_name_will_do(copier, tmp_path):
    notes, elsewhere = tmp_path / "notes", tmp_path / "elsewhere"
    notes.mkdir()
    elsewhere.mkdir()
    (notes / "link").symlink_to(elsewhere)
    (elsewhere / "back").symlink_to(notes)
    (elsewhere / "caf\udce9.txt").write_text("Bees dance.")
    suggest(copier, notes, out=tmp_path / "round.tsv")
    assert read_pairs(tmp_path / "round.tsv") == [("Bees dance.", "Bees dance.")]


def test_a_list_of_sentences_without_stops_stays_a_list(copier, tmp_path):
    lines = ["the owl sat on the fence", "a fox ran over the long field", "is it a hen or a duck?"]
    lines += [text.lower().rstrip(".") for text in sentences(20)]
    (tmp_path / "pool.txt").write_text("\n".join(lines))
    assert sorted(sources(copier, [tmp_path / "pool.txt"])) == sorted(lines)


def test_a_model_of_whole_texts_gets_each_note_whole(copier, tmp_path):
    copier.card = replace(copier.card, sources=replace(copier.card.sources, single_sentences=False))
    (tmp_path / "a.txt").write_text("Bees dance.\n\nAnts march. Eels swim.\n")
    assert sources(copier, tmp_path) == ["Bees dance.\n\nAnts march. Eels swim."]


def test_a_text_that_is_too_long_does_not_stop_the_rest(copier, caplog):
    assert sources(copier, ["x9" * 9000, "Bees dance."]) == ["Bees dance."]
    assert "input 1 has more than 4096 tokens" in caplog.text


def test_the_file_reads_back_unchanged_and_holds_no_formula(copier, tmp_path, caplog):
    texts = ["=SUM(A1:A9)", "007", '"Quoted", she said', "+49 30 1234", "naïve ½ 日本", "'tis so"]
    answers = suggest(copier, texts, out=tmp_path / "new/round.tsv")
    caplog.clear()
    assert read_pairs(tmp_path / "new/round.tsv") == [(a.source, a.output) for a in answers]
    assert "WARNING" not in caplog.text
    assert sorted(answer.source for answer in answers) == sorted(texts)
    cells = (tmp_path / "new/round.tsv").read_text("utf-8-sig").replace("\n", "\t").split("\t")
    assert cells[:2] == ["source", "target"] and not any(c.startswith(("=", "+")) for c in cells)


def test_the_command_writes_what_finetune_takes(folder, tiny_t5, tmp_path):
    model = shutil.copytree(folder, tmp_path / "moved")
    pool, test, out = tmp_path / "pool.txt", tmp_path / "test.tsv", tmp_path / "round.tsv"
    pool.write_text("Owls hunt at night.\nBees dance.\nEels swim.\n")
    test.write_text("source\ttarget\nEels swim.\tSwim, eels.\n")
    line = f"suggest --model {model} {pool} --count 5 --labelled {test} --max-tokens 1 --out {out}"
    assert main(line.split()) == 0
    # The output was cut, so the source stands in for it.
    assert read_pairs(out) == [("Bees dance.", "Bees dance.")]
    line = f"finetune --model {tiny_t5} --train {test} --train {out} --epochs 1 --out {tmp_path}/m"
    assert main(line.split()) == 0


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("mine.tsv --out mine.tsv", "may hold your corrections"),
        ("mine.tsv --out new.csv", "ends in .tsv"),
        ("mine.tsv --out mine.tsv/new.tsv", "no folder that you may write to"),
        ("missing.txt --out new.tsv", "missing.txt: there is no such file"),
        ("mine.tsv --count 0 --out new.tsv", "--count"),
    ],
)
def test_a_mistake_is_named_before_torch_is_imported(folder, tmp_path, flags, message):
    (tmp_path / "mine.tsv").write_text("mine")
    script = "import sys; sys.modules['torch'] = None; import step_trainer.__main__"
    command = [sys.executable, "-c", script, "suggest", "--model", folder, *flags.split()]
    ended = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert ended.returncode == 1 and message in ended.stderr and "Traceback" not in ended.stderr
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"mine.tsv": "mine"}


def test_a_file_that_appears_meanwhile_is_not_replaced(copier, tmp_path):
    def texts():
        (tmp_path / "round.tsv").write_text("mine")
        yield "Bees dance."

    with pytest.raises(StepError, match="exists"):
        suggest(copier, texts(), out=tmp_path / "round.tsv")
    assert (tmp_path / "round.tsv").read_text() == "mine"


def test_inputs_that_are_no_texts_are_refused(copier, tmp_path):
    with pytest.raises(TypeError, match="not one string"):
        suggest(copier, "notes")
    with pytest.raises(TypeError, match="input 2 is None"):
        suggest(copier, ["Bees dance.", None])
    with pytest.raises(StepError, match="hold no text"):
        suggest(copier, Path(tmp_path))
