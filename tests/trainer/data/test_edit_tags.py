import random

import pytest

from step_trainer.data.alignment import align
from step_trainer.data.edit_tags import Edit, EditTags, tag_source
from step_trainer.data.examples import EncodedExample

DELETED = Edit.DELETED, None


def example(source, target):
    """Each character is a token, and the full stop is end-of-sequence."""
    return EncodedExample((), list(f"{source}.".encode()), list(f"{target}.".encode()))


def tags_of(source, target):
    named = [
        sorted(edit.name.lower() + (chr(token) if token else "") for edit, token in tags)
        for tags in tag_source(example(source, target))
    ]
    return {token: tags for token, tags in zip(f"{source}.", named, strict=True) if tags}


def test_a_copy_has_no_tags():
    assert tags_of("abc", "abc") == {}


def test_an_insertion_tags_both_its_neighbours():
    assert tags_of("abc", "[ab]]c") == {
        "a": ["inserted_before["],
        "b": ["inserted_after]"],
        "c": ["inserted_before]"],
    }


def test_a_deletion_is_jumped_over():
    assert tags_of("abcd", "ad") == {
        "a": ["jumped_from"],
        "b": ["deleted"],
        "c": ["deleted"],
        "d": ["jumped_to"],
    }


def test_a_moved_phrase_is_not_deleted_and_inserted():
    assert tags_of("abcde", "cdeab") == {
        "a": ["jumped_back_to", "jumped_to"],
        "b": ["jumped_from"],
        "c": ["jumped_to"],
        "e": ["jumped_from"],
        ".": ["jumped_to"],
    }


@pytest.mark.parametrize("length", [150, 200, 1000, 4000])
def test_a_long_text_of_frequent_tokens_is_aligned_as_it_was_edited(length):
    source = random.Random(length).choices(range(40), k=length)
    # It loses a passage, moves another to the front, and gets a new token after every seventh.
    kept = [*range(100, 120), *range(30), *range(60, 100), *range(120, length)]
    source[29:31], source[59:61], source[99:101], source[119:121] = (
        (n, n + 1)
        for n in range(50, 58, 2)  # No token at a cut could come from elsewhere.
    )
    origins = [n for origin in kept for n in ([origin] if origin % 7 != 3 else [origin, None])]
    assert align(source, [99 if n is None else source[n] for n in origins]) == origins


def test_a_text_of_one_token_is_aligned():
    assert align([7] * 2000, [7, 8] * 2000)[::2] == list(range(2000))


@pytest.mark.parametrize("longest", [5, 30, 4096])
def test_an_alignment_joins_equal_tokens_and_copies_none_twice(longest):
    rng = random.Random(longest)
    for _ in range(20):
        source, target = (rng.choices(range(6), k=rng.randint(1, longest)) for _ in "st")
        pairs = [(n, target[at]) for at, n in enumerate(align(source, target)) if n is not None]
        assert all(source[n] == token for n, token in pairs)
        assert len(dict(pairs)) == len(pairs)


def test_rare_tags_are_left_out_and_inseparable_ones_count_once():
    tags = EditTags([example("ab", "a<>b")] * 4 + [example("ab", "ab!")])
    assert list(tags.shares.values()) == [4 / 15, 4 / 15]
    table = tags.table([example("ab", "ab!"), example("cd", "c<>d")])
    assert table.tolist() == [[0, 0], [0, 0], [0, 0], [1, 0], [0, 1], [0, 0]]


def test_targets_that_are_no_edits_of_their_sources_have_no_tags():
    assert EditTags([example("abcdef", "abc")] * 9).shares[DELETED] == 3 / 7
    assert not EditTags([example("abcdef", "xyz")] * 9).shares
