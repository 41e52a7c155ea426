"""What must hold of our readers for any input. Hypothesis and the fuzzer both call these."""

import re

import treeops
from step_datagen import PairFormat, StepError, format_of, read_pair_records, read_source_records
from step_datagen.forest.conllu import read_forest
from step_datagen.storage.text_files import read_lines

TEXT = r"([abc]+(?: [abc]+)*)"
PLAIN_FILES = {
    ".tsv": ("source\ttarget\n", rf"{TEXT}\t{TEXT}\n"),
    ".csv": ("source,target\n", rf"{TEXT},{TEXT}\n"),
    ".json": ("", rf'\{{"source": "{TEXT}", "target": "{TEXT}"\}}\n'),
}


def check_conllu(text):
    """Both readers give the same trees or the same error, and skipping keeps sound text whole.

    Returns the trees, or None if the text is refused.
    """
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
        return answers[0]
    assert str(faults[0]) == answers[0]
    return None


def check_pair_file(path, data, pair_format=PairFormat()):
    """The pairs of a file, or None if it is refused. `predict` finds the same sources in it."""
    path.write_bytes(data)
    pairs, refusal = _outcome(lambda: read_pair_records(path, pair_format), path)
    inputs, refusal_of_inputs = _outcome(lambda: _input_records(path, pair_format), path)
    if pair_format == PairFormat() and (plain := _plain_pairs(path, data)):
        assert pairs, refusal
        assert inputs, refusal_of_inputs
        assert [(pair.source, *pair.references) for pair in pairs] == plain
    if pairs is None:
        return None
    texts = [text for pair in pairs for text in (pair.source, *pair.references)]
    assert texts
    assert all(text and text == text.rstrip() for text in texts)
    if inputs is None:
        # Without targets a file can be ambiguous in more ways, and then a flag settles it.
        assert "--source-column" in refusal_of_inputs or "Add a header" in refusal_of_inputs
    elif not (len(pairs) == 1 and inputs[0].place == "record 1" and "line" in pairs[0].place):
        # A file of one JSON array of texts is the exception: one pair, or a list of inputs.
        assert [record.source for record in inputs if record.source] == [p.source for p in pairs]
    return pairs


def _outcome(read, path):
    """What `read` gives, or else its refusal, which names the file."""
    try:
        return read(), None
    except StepError as error:
        assert path.name in str(error)
        return None, str(error)


def _input_records(path, pair_format):
    return list(read_source_records(read_lines(path), str(path), format_of(str(path)), pair_format))


def _plain_pairs(path, data):
    """The pairs of a file so plain that no reader may refuse it, found without our readers."""
    header, row = PLAIN_FILES[path.suffix]
    text = data.decode(errors="replace")
    if not re.fullmatch(f"{header}(?:{row})+", text):
        return None
    return re.findall(row, text.removeprefix(header))


def check_round_trip(codec, text):
    """The text comes back, and was no control token on the way."""
    *ids, last = codec.encode(text)
    assert codec.decode(ids) == text
    tokenizer = codec.tokenizer
    assert last == tokenizer.eos_id
    assert {last, tokenizer.unknown_id, *tokenizer.sentinel_ids}.isdisjoint(ids)
    assert "<pad>" not in (tokenizer.vocabulary.pieces[n] for n in ids)
