"""What must hold of our readers for any input. Hypothesis and the fuzzer both call these."""

from contextlib import suppress

import treeops
from step_datagen import PairFormat, StepError, read_pair_records
from step_datagen.forest.conllu import read_forest
from step_datagen.pairs.pair_files import format_of, read_sources
from step_datagen.storage.text_files import read_lines


def check_conllu(text):
    """Both readers give the same trees or the same error, and skipping keeps sound text whole."""
    answers = []
    for read in treeops.parse_conllu, lambda *given: read_forest(*given, None).trees():
        try:
            answers.append(list(read(text, "a.conllu", 1)))
        except treeops.TreeopsError as error:
            answers.append(str(error))
    assert answers[0] == answers[1]
    faults = []
    forest = read_forest(text, "a.conllu", 1, None, on_fault=faults.append)
    if isinstance(answers[0], list):
        assert (list(forest.trees()), faults) == (answers[0], [])
    else:
        assert str(faults[0]) == answers[0]


def check_pair_file(path, data, pair_format=PairFormat()):
    """Pairs of filled texts or our own error; and `predict` finds no other sources."""
    path.write_bytes(data)
    pairs = sources = None
    with suppress(StepError):
        pairs = read_pair_records(path, pair_format)
        assert all(t and t == t.rstrip() for p in pairs for t in (p.source, *p.references))
    with suppress(StepError):
        placed = read_sources(read_lines(path), "a", format_of(str(path)), pair_format)
        sources = [source for _, source in placed]
    if pairs and sources is not None:
        assert sources == [pair.source for pair in pairs]


def check_round_trip(codec, text):
    """The text comes back, and was no control token on the way."""
    *ids, last = codec.encode(text)
    assert codec.decode(ids) == text
    tokenizer = codec.tokenizer
    assert last == tokenizer.eos_id
    assert {last, tokenizer.unknown_id, *tokenizer.sentinel_ids}.isdisjoint(ids)
    assert "<pad>" not in (tokenizer.vocabulary.pieces[n] for n in ids)
