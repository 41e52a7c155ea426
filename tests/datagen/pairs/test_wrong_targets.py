"""What looks like a pair or a reference, and is none."""

import itertools
import json
import logging

import pytest

from step_datagen import PairFormat, StepError, read_pairs

VERBS = "".join(f"{verb},{verb}s\n" for verb in ("hum", "dig", "nod"))
TOPICS = ["art", "law", "money", "sport", "war", "weather"]


def read(tmp_path, name, text, **flags):
    (tmp_path / name).write_text(text)
    return read_pairs(tmp_path / name, PairFormat(**flags))


@pytest.mark.parametrize(
    "rows",
    [
        [("Ida left Oslo", ["B-PER", "O", "B-LOC"])],
        [("it rains", ["O", "O"]), ("Ida", ["B-PER"])],
        [("Owls hunt.", ["NOUN", "VERB", "PUNCT"])],
        [("the owl hunts", ["det", "nsubj", "root"])],
        [("so it goes", ["0", "0", "1"])],
        [("Ida fed it", ["it", "was", "fed", "by", "Ida"])],
        [("unkind", ["un", "kind"])],
        [("the owl hunts", ["the owl", "hunts"])],
        [("ship", ["ʃ", "ɪ", "p"])],
        [(f"story {n}", list(two)) for n, two in enumerate(itertools.combinations(TOPICS, 2))],
    ],
)
def test_a_list_of_tags_or_tokens_is_refused(rows):
    with pytest.raises(StepError, match=r"row 1: .*tags or tokens.*Join them into one text"):
        read_pairs(rows)
    one_a_row = [(source, item) for source, items in rows for item in items]
    assert read_pairs(one_a_row) == one_a_row


@pytest.mark.parametrize(
    "rows",
    [
        [("big", ["large", "huge", "vast"])],
        [("very big", ["huge", "vast"])],
        [("Ida fed it", ["it was fed", "it got fed", "fed"])],
        [("When did the bridge open?", ["1932", "1932", "1932"])],
        [("Who hunts at night?", ["owls", "Owls", "bats"])],
        [(f"phrase {n}", ["yes", "yeah"]) for n in range(20)],
        [("Which state?", ["US", "USA"]), ("Who?", ["the owl", "an owl"]), ("Go", ["va", "vas"])],
    ],
)
def test_a_list_of_whole_answers_is_several_references(rows):
    assert set(read_pairs(rows)) == {(source, item) for source, items in rows for item in items}


def test_the_rows_with_several_references_are_counted(caplog):
    caplog.set_level(logging.INFO)
    read_pairs([("big", ["large", "huge"]), ("small", ["tiny", "tiny"]), ("wet", "damp")])
    assert "1 of 3 rows have several references" in caplog.text


@pytest.mark.parametrize(
    "error",
    [
        *("#SPILL!", "#CALC!", "#NULL!", " #N/A", "#NOM?", "#VALEUR!", "#WERT!", "#NV", "#NAAM?"),
        *("#¿NOMBRE?", "#¡REF!", "#N/D", "#ИМЯ?", "#ДЕЛ/0!", "Err:509", "Fehler:502", "Err :510"),
    ],
)
@pytest.mark.parametrize("row", ["a;{}", "{};a"])
def test_a_formula_error_is_refused_in_any_language(tmp_path, error, row):
    with pytest.raises(StepError, match=r"line 2: .*formula error"):
        read(tmp_path, "a.csv", "source;target\n" + row.format(error))


@pytest.mark.parametrize("text", ["#WOW!", "#NLP", "#1", "#why?", "It said #NAME?", "Error:404"])
def test_a_hashtag_is_text(tmp_path, text):
    assert read(tmp_path, "a.csv", f"source,target\na,{text}") == [("a", text)]


@pytest.mark.parametrize(
    "header", ["0,1", "1,2", '"V1","V2"', "_c0,_c1", "f0,f1", "Spalte1,Spalte2"]
)
def test_the_names_that_a_program_made_up_are_asked_about(tmp_path, header):
    with pytest.raises(StepError, match=r"line 1: .* may be a header"):
        read(tmp_path, "a.csv", f"{header}\n{VERBS}")
    assert read(tmp_path, "a.csv", f"{header}\n{VERBS}", header=True)[0] == ("hum", "hums")


@pytest.mark.parametrize("header", ["source,is it right?", "input,what we would like it to be"])
def test_a_row_that_names_the_source_is_asked_about(tmp_path, header):
    with pytest.raises(StepError, match=r"line 1: .* may be a header"):
        read(tmp_path, "a.csv", f"{header}\n{VERBS}")


def test_rows_that_count_are_pairs(tmp_path):
    assert read(tmp_path, "a.csv", "x0,x1\nx1,x2\n") == [("x0", "x1"), ("x1", "x2")]


def test_joined_files_with_their_columns_in_two_orders_are_refused(tmp_path):
    with pytest.raises(StepError, match="line 3: the header stands here again, in another order"):
        read(tmp_path, "a.csv", "source,target\na,b\ntarget,source\nd,c\n")


@pytest.mark.parametrize(
    "lines",
    [
        lambda a, b, c: [[a], [b, c]],
        lambda a, b, c: [[], [a, b], [c]],
        lambda a, b, c: [a, [b, c]],
        lambda a, b, c: [{"data": [a]}, {"data": [b, c]}],
    ],
)
@pytest.mark.parametrize("as_record", [list, lambda pair: {"src": pair[0], "tgt": pair[1]}])
def test_joined_arrays_give_all_their_records(tmp_path, lines, as_record):
    pairs = [("a b", "b a"), ("c d", "d c"), ("e f", "f e")]
    text = "\n".join(map(json.dumps, lines(*map(as_record, pairs))))
    assert read(tmp_path, "a.json", text) == pairs
