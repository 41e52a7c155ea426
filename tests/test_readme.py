"""The README's first commands run as they stand, with the real model, and print what it says."""

import re
from contextlib import chdir

import pytest

from step_datagen import read_pairs
from tests.test_docs import BLOCK, README, ROOT, commands_in, output_of, text_of

EXAMPLE = ROOT / "examples/neutral"
SCORE = r"([\d.]+) \[([\d.]+), ([\d.]+)\]"


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clone")
    (folder / "examples").symlink_to(ROOT / "examples")
    return folder


@pytest.fixture(scope="module")
def printed(clone):
    """What each block prints: training, rewriting and testing."""
    blocks = [block for note, _, block in BLOCK.findall(text_of(README)) if "real model" in note]
    with chdir(clone):
        return ["".join(map(output_of, commands_in(block))) for block in blocks]


def test_the_paragraph_is_rewritten_as_shown(printed):
    (shown,) = [block for _, kind, block in BLOCK.findall(text_of(README)) if kind == "text"]
    assert printed[1] == shown


def test_the_score_is_within_a_few_points_of_the_one_shown(printed):
    """Processors round differently, which may turn an unsure output or two of the 50."""
    shown = re.search(rf"In our run it was {SCORE}", text_of(README))
    found = re.search(rf"Exact match.*?{SCORE}", printed[2])
    assert float(found[1]) == pytest.approx(float(shown[1]), abs=4)
    assert float(found[2]) < float(found[1]) < float(found[3])


def test_the_report_shows_the_wrong_outputs_and_the_surest(printed, clone):
    report = text_of(clone / "runs/neutral.html")
    assert "in 50 examples" in report and "most confident first" in report
    assert any(source in report for source, _ in read_pairs(EXAMPLE / "test.tsv"))


def test_the_pairs_shown_are_training_pairs():
    page = text_of(README)
    table = page[page.index("| source | target |") :].partition("\n\n")[0]
    shown = {tuple(row.strip("| ").split(" | ")) for row in table.splitlines()[2:]}
    assert shown and shown <= set(read_pairs(EXAMPLE / "train.tsv"))


def test_the_test_pairs_and_the_paragraph_are_not_trained_on():
    train, test = (dict(read_pairs(EXAMPLE / f"{part}.tsv")) for part in ("train", "test"))
    assert (len(train), len(test)) == (100, 50)
    assert not train.keys() & test.keys()
    assert not any(source in text_of(EXAMPLE / "feedback.txt") for source in train)
