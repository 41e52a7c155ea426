"""`step-train finetune`: several files, a folder in use, and what its log may show."""

import subprocess
import sys

import pytest

from step_datagen import Pair
from step_trainer import FinetuneSettings, Model, finetune
from step_trainer.cli import main
from step_trainer.data.corrections import with_corrections
from step_trainer.decoding.searches import Hypothesis
from step_trainer.hub.names import read_card

PAIRS = "Ms Okafor coughs\tcoughs Ms Okafor\nshe rests\trests she\n"


@pytest.fixture
def command(tiny_t5, tmp_path):
    (tmp_path / "a.tsv").write_text(PAIRS)
    files = "--train", tmp_path / "a.tsv", "--out", tmp_path / "out"
    return ["finetune", *map(str, files), "--model", str(tiny_t5), "--epochs", "1"]


def test_a_later_files_correction_wins():
    def pairs(*texts):
        return [Pair(source, (target,), "") for source, target in texts]

    first = pairs(("a b", "wrong"), ("a b", "wrong too"), ("c", "one"), ("c", "two"))
    assert with_corrections([first, pairs(("a  b", "right"))]) == pairs(
        ("c", "one"), ("c", "two"), ("a  b", "right")
    )


def test_the_command_trains_on_all_its_files(command, tmp_path):
    (tmp_path / "b.tsv").write_text("she rests\tshe rested\nhe eats\the ate\n")
    assert main([*command, "--train", str(tmp_path / "b.tsv")]) == 0
    assert read_card(tmp_path / "out").stages[-1].data == "3 pairs"


def test_a_used_folder_is_refused_in_words_before_torch_is_loaded(command, tmp_path):
    assert main(command) == 0
    program = "import sys; sys.modules['torch'] = None; import step_trainer.cli as c; c.main()"

    def error(*more):
        words = [sys.executable, "-c", program, *command, *more]
        return subprocess.run(words, capture_output=True, text=True).stderr

    assert "seed was 0 and is now 1" in error("--seed", "1")
    assert "the dev pairs have changed" in error("--dev", str(tmp_path / "a.tsv"))
    (tmp_path / "a.tsv").write_text(PAIRS + "he eats\teats he\n")
    assert "the training pairs have changed" in error()


@pytest.mark.parametrize("is_terminal", [False, True])
def test_only_a_terminal_shows_a_pair(is_terminal, command, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    assert main(command) == 0
    assert ("Okafor" in capsys.readouterr().err) == is_terminal


def test_a_metric_of_ones_own_chooses_the_epoch(plain_model):
    scores = iter([0.1, 0.3, 0.2])
    tuned = finetune(
        plain_model,
        [("a b", "b a")],
        FinetuneSettings(epochs=3),
        dev=[("c d", "d c")],
        dev_metric=lambda outputs: len(outputs) * next(scores),
    )
    assert tuned.card.epoch == 2


def test_a_dev_document_is_answered_as_predict_answers_it(plain_model, monkeypatch):
    def copy(model, inputs, settings):
        seen.extend(model.codec.decode(example.source_ids) for example in inputs)
        return [[Hypothesis(list(example.source_ids), 0.0)] for example in inputs]

    seen, document = [], "It rains. We stay at home."
    monkeypatch.setattr(Model, "decode", copy)
    pairs = [("She coughs a lot.", "She coughed a lot.")]
    tuned = finetune(plain_model, pairs, FinetuneSettings(epochs=1), dev=[(document, document)])
    assert set(seen) == {"It rains.", "We stay at home."}
    assert tuned.card.stages[-1].scores == {"dev exact_match": 100}
