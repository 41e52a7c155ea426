"""What stands between the other libraries' parsers and the rest of datagen."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from step_datagen import StepError
from step_datagen.parsers import prepare_parser
from step_datagen.parsers.library_parser import (
    LONGEST_PIECE,
    LONGEST_PUNCTUATION,
    LONGEST_RUN,
    pieces,
    tree_or_reason,
)
from tests.datagen.parsers.contract import spaceless
from treeops import Tree


def test_ordinary_paragraphs_pass_unchanged(prose):
    paragraphs = [*prose, "See https://example.org/" + "a-long-path/" * 10]
    assert list(pieces(paragraphs)) == paragraphs


def test_a_long_paragraph_is_cut_between_sentences():
    cut = list(pieces(["It rains again today. " * 1000]))
    assert len(cut) == 5
    assert all(piece.startswith("It") and piece.endswith(".") for piece in cut)


@given(st.lists(st.tuples(st.text("a(. 。", min_size=1, max_size=3), st.integers(1, 4000))))
def test_pieces_are_bounded_and_lose_nothing(repeats):
    paragraph = "".join(text * count for text, count in repeats)
    cut = list(pieces([paragraph]))
    assert spaceless(cut) == spaceless([paragraph])
    for piece in cut:
        assert 0 < len(piece) <= LONGEST_PIECE
        assert max(map(len, piece.split())) <= LONGEST_RUN
        assert "(" * (LONGEST_PUNCTUATION + 1) not in piece


@pytest.mark.parametrize(
    ("heads", "reason"),
    [
        ([0, 0, 1], "several roots"),
        ([2, 3, 1], "no root"),
        ([0, 3, 2], "cycle"),
        ([0, 1, 9], "invalid tree"),
        ([0, 1, None], "invalid tree"),
    ],
)
def test_a_bad_tree_gives_a_fixed_reason(heads, reason):
    assert tree_or_reason([("w", head, "dep", *[None] * 4) for head in heads]) == reason


def test_the_root_is_found_by_its_head_and_a_word_may_hold_a_space():
    tree = tree_or_reason(
        [("10 000", 2, "root", *[None] * 4), ("cats", 0, "obj", "cat", "NOUN", "", "Number=Plur")]
    )
    assert (tree.upos, tree.xpos, tree.features) == (("_", "NOUN"), None, ("_", "Number=Plur"))
    assert tree == Tree(["10 000", "cats"], [2, 0], ["dep", "root"], ["10 000", "cat"])


def test_trankit_names_the_command_that_builds_its_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("STEP_CACHE", str(tmp_path))
    with pytest.raises(StepError, match="step-datagen install-trankit"):
        prepare_parser("trankit", None)


def test_trankit_refuses_a_folder_that_it_would_try_to_download(tmp_path):
    folder = tmp_path / "xlm-roberta-base" / "customized"
    folder.mkdir(parents=True)
    with pytest.raises(StepError, match="verify_customized_pipeline"):
        prepare_parser("trankit", str(folder))
