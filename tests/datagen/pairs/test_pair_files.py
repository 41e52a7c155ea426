import csv
import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

from step_datagen import (
    PairFormat,
    StepError,
    holds_pairs,
    merge_references,
    read_pair_records,
    read_pairs,
)

PAIRS = [
    ("the cat saw a dog", "a dog was seen by the cat"),
    ('"Stop," she said; he did', 'he was told "stop"'),
    ("Zoë paid 1,5", "007"),
]
HEADER = ("Source", "Target")


def table(rows, delimiter=",", **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def raw(rows):
    return "".join("\t".join(row) + "\n" for row in rows)


def read(tmp_path, name, content, **layout):
    path = tmp_path / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_pairs(path, PairFormat(**layout))


SAVED = {
    "plain.tsv": raw(PAIRS),
    "packed.tsv.gz": gzip.compress(raw(PAIRS).encode()),
    "no-final-newline.txt": raw(PAIRS).rstrip(),
    "header-and-mark.tsv": "\ufeff" + raw([HEADER, *PAIRS]),
    "quoted.tsv": table(PAIRS, "\t"),
    "all-quoted.tsv": table([HEADER, *PAIRS], "\t", quoting=csv.QUOTE_ALL),
    "empty-rows.tsv": raw([("", ""), *PAIRS[:1], (" ",), *PAIRS[1:], ("", "")]),
    "empty-columns.tsv": raw([("", *pair, "") for pair in PAIRS]),
    "commas.csv": table(PAIRS),
    "CAPITALS.CSV": table([HEADER, *PAIRS]),
    "semicolons.csv": table(PAIRS, ";"),
    "hint.csv": "sep=;\r\n" + table(PAIRS, ";"),
    "title.csv": table([("My pairs", ""), ("", ""), HEADER, *PAIRS]),
    "joined.csv": table([HEADER, *PAIRS[:1], HEADER, *PAIRS[1:]]),
    "reordered.csv": table([("id", "output", "input"), *(("1", t, s) for s, t in PAIRS)]),
    "objects.jsonl": "\n\n".join(json.dumps({"id": 1, "target": t, "source": s}) for s, t in PAIRS),
    "array.json": json.dumps([{"source": s, "target": t} for s, t in PAIRS], indent=2),
    "one-line.json": json.dumps(PAIRS),
    "wrapped.json": json.dumps({"data": [{"src": s, "tgt": t} for s, t in PAIRS]}, indent=1),
    "notes.csv": table([(*HEADER, "notes"), *((*pair, "#N/A") for pair in PAIRS)]),
    "between.tsv": raw([("source", "score", "target"), *((s, "#DIV/0!", t) for s, t in PAIRS)]),
    "long-note.csv": table([(*HEADER, "page"), *((*pair, "word " * 30_000) for pair in PAIRS)]),
    "nan.jsonl": "\n".join(json.dumps({"src": s, "tgt": t, "x": float("nan")}) for s, t in PAIRS),
    "decomposed.tsv": raw(PAIRS).replace("ë", "e\u0308"),
    "stray-cr.tsv": raw(PAIRS).replace("cat saw", "cat\rsaw"),
    "arrays-with-header.json": json.dumps([HEADER, *PAIRS]),
    "arrays-reordered.jsonl": "\n".join(json.dumps(row[::-1]) for row in [HEADER, *PAIRS]),
    "arrays.jsonl": "\r\n".join(map(json.dumps, PAIRS)),
}


@pytest.mark.parametrize("name", SAVED)
def test_every_way_of_saving_gives_the_same_pairs(tmp_path, name):
    assert read(tmp_path, name, SAVED[name]) == PAIRS


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.tsv", "\t")])
def test_a_cell_can_hold_a_line_break(tmp_path, name, delimiter):
    pairs = [("one\ntwo", "three"), ("four", "five")]
    assert read(tmp_path, name, table(pairs, delimiter)) == pairs


def test_a_quote_that_is_a_word_does_not_swallow_lines(tmp_path):
    assert read(tmp_path, "a.tsv", '" a\tb\nc "\td\n') == [('" a', "b"), ('c "', "d")]


def test_the_quotes_that_excel_puts_around_commas_are_removed(tmp_path):
    assert read(tmp_path, "a.tsv", '"yes, I do"\tI do\n') == [("yes, I do", "I do")]


def test_a_first_pair_that_is_a_little_briefer_is_no_header(tmp_path):
    pairs = [("dogs bark", "bark dogs"), ("the old dogs bark", "bark the old dogs")]
    assert read(tmp_path, "a.tsv", raw(pairs)) == pairs


NAMED = raw([("active", "passive"), *PAIRS])
REFUSED = [
    ("a.tsv", NAMED, "line 1: 'active', 'passive' may be a header"),
    ("a.tsv", 'a b\tc\n"hello"\tgreeting\n', "line 2: a cell stands in quotes"),
    ("a.tsv", "a\tb\nc\n", "line 2: the target is missing"),
    ("a.tsv", "a\tb\n\n\tc\n", "line 3: the source is missing"),
    ("a.tsv", "a\tb\tc\n", "line 1: 3 columns"),
    ("a.tsv", "a,b\n", "line 1: one column"),
    ("a.tsv", "a\t#NAME?\n", "line 1: a cell holds a spreadsheet's formula error"),
    ("a.tsv", "source\ttarget\n", "holds no pairs"),
    ("a.tsv", "a\tb\nZoë\tc\n".encode("cp1252"), "line 2, byte 3: this is not UTF-8"),
    ("a.txt", "a\tb\n".encode("utf-16"), "not UTF-8"),
    ("a.csv", "source,target\nyes, I do,I do\n", "line 2: 3 cells, where the first row has 2"),
    ("a.csv", 'a,b\n"c,d\ne,f\n', "line 2: unexpected end of data"),
    ("a.csv", "yes, I do;I do\n", "comma, semicolon and tab"),
    ("a.csv", "input,source,target\na,b,c\n", "input and source could each be meant"),
    ("a.jsonl", '{"source": "a", "target": NaN}', "line 1: the target is missing"),
    ("a.jsonl", '{"source": "a", "target": []}', "line 1: the target is missing"),
    ("a.jsonl", '{"source": ["a", "b"], "target": ["B", "O"]}', "line 1: the source is a list"),
    ("a.json", '{"source": {"0": "a"}, "target": {"0": "b"}}', "columns, not records"),
    ("a.jsonl", '"a"', "line 1: this is no record"),
    ("a.csv", "Well, it rained.\nSo, we left.\n", "line 1: each line may be one sentence"),
    ("a.parquet", b"PAR1\x15 and no more", "cut short, corrupt or no Parquet"),
    ("a.tsv", b"PAR1\x15", "End its name in .parquet"),
    ("a.jsonl", '{"question": "a", "answer": "b"}', "among question, answer"),
    ("a.jsonl", '["a", "b"]\n["c"', "line 2: .*one JSON object on each line"),
    ("a.json", '[{"source": "a", "target": "b"},\n{"source": "c"}]', "record 2: no source and"),
    ("a.json", '[{"source": "a",\n"target"', "one array of them"),
    ("a.jsonl", '{"pair": {"en": "a", "cy": "b"}}', "among pair.en, pair.cy"),
    ("a.csv", 'source,target\na,b\nc,"d e', "line 3: unexpected end of data"),
    ("a.json", '[\n\n{"source": "a",\n"target" "b"}]', "line 4: Expecting ':'"),
    ("a.jsonl", '["a", "\\ud800"]', "half of a surrogate pair"),
    ("a.csv", "```csv\nsource,target\na,b\n```\n", "line 4: a Markdown fence"),
    ("a.json", '// mine\n[["a", "b"]]', "line 1: Expecting value, near '// mine'"),
    ("a.xlsx", b"PK", "Save the sheet as CSV"),
]


@pytest.mark.parametrize(("name", "content", "message"), REFUSED, ids=[r[2] for r in REFUSED])
def test_what_is_ambiguous_or_broken_is_refused_by_name(tmp_path, name, content, message):
    with pytest.raises(StepError, match=f"{name}.*{message}"):
        read(tmp_path, name, content)


def test_the_flags_settle_each_ambiguity(tmp_path):
    assert read(tmp_path, "a.tsv", NAMED, source_column="active", target_column="passive") == PAIRS
    assert read(tmp_path, "a.tsv", "a\tb\tc", source_column="3", target_column="1") == [("c", "a")]
    assert read(tmp_path, "a.tsv", '"a"\tb', quotes="literal") == [('"a"', "b")]
    assert read(tmp_path, "a.tsv", '"a"\tb', quotes="csv") == [("a", "b")]


def test_the_benchmarks_files_are_read_as_they_stand(shared):
    for path in (shared / "data").glob("[sa]*/*/*.tsv"):
        lines = [line.split("\t") for line in path.read_text().splitlines()]
        assert read_pairs(path) == [(source.strip(), target.strip()) for source, target in lines]


TASKS = [("Ask.", "owls hunt", "do owls hunt"), ("Deny.", "owls hunt", "owls do not hunt")]


@pytest.mark.parametrize("column", ["instruction", "Context", "system_prompt"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.csv"])
def test_a_part_of_the_source_is_never_dropped_without_a_word(tmp_path, caplog, name, column):
    def saved(rows):
        header = column, "input", "output"
        records = (json.dumps(dict(zip(header, row, strict=True))) for row in rows)
        return table([header, *rows]) if name == "a.csv" else "\n".join(records)

    rows = [*TASKS, ("Greet.", "", "hello")]
    for some in rows, rows[:1], rows[2:]:
        with pytest.raises(StepError, match=f"--source-column {column} --source-column input"):
            read(tmp_path, name, saved(some))
    assert read(tmp_path, name, saved(rows), source_column=(column, "input")) == [
        ("Ask. owls hunt", "do owls hunt"),
        ("Deny. owls hunt", "owls do not hunt"),
        ("Greet.", "hello"),
    ]
    assert len(read(tmp_path, name, saved(TASKS), source_column="input")) == 2
    assert not caplog.text.count("WARNING")
    assert read(tmp_path, name, saved([("", *TASKS[0][1:])])) == [TASKS[0][1:]]


def test_any_unused_column_is_named(tmp_path, caplog):
    read(tmp_path, "a.csv", "style,source,target\nformal,hi,hello")
    assert "not using the columns style" in caplog.text


def test_a_misspelt_part_of_the_source_is_refused(tmp_path):
    with pytest.raises(StepError, match="no record has the column tsak"):
        read(
            tmp_path,
            "a.jsonl",
            '{"task": "a", "in": "b", "output": "c"}',
            source_column=("tsak", "in"),
        )


def test_nested_values_have_dotted_names(tmp_path):
    record = json.dumps({"pair": {"en": "good", "cy": "da"}, "turns": [{"text": "hi"}]})
    flags = {"source_column": ("turns.0.text", "pair.en"), "target_column": "pair.cy"}
    assert read(tmp_path, "a.jsonl", record, **flags) == [("hi good", "da")]


@pytest.mark.parametrize(
    "content",
    ['a b\tc\n"Oh, no."\t"O, na."\n', '"Go."\t"Dos."\n', 'Title\nsource\ttarget\n"Go"\tdos\n'],
)
def test_quotes_that_may_be_text_are_not_removed_in_silence(tmp_path, caplog, content):
    assert '"' not in read(tmp_path, "a.tsv", content)[-1][0]
    assert "pass --quotes literal" in caplog.text


def test_a_flag_without_effect_is_named(tmp_path, caplog):
    read(tmp_path, "a.csv", "a b,b a", quotes="literal")
    assert "--quotes has no effect on CSV" in caplog.text


SENTENCES = [(f"the {n} was fed by us .", f"we fed the {n} .") for n in "abcdefghijkl"]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (("Long form", "Short form"), SENTENCES[:2]),
        (("what we were told", "what we say"), SENTENCES),
        (("Sentence in the passive", "Sentence in the active"), SENTENCES[:1]),
        (("0", "1"), PAIRS),
        (("text", "label"), [("fine", "yes")]),
        (("dish", "verdict"), [(f"soup{letter}", "good") for letter in "abcdefghijkl"]),
        (("en", "el"), [("cat", "γάτα"), ("dog", "σκύλος")]),
    ],
)
@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.json"])
def test_a_header_of_unknown_names_is_asked_about(tmp_path, name, header, rows):
    content = {"a.tsv": raw, "a.csv": table, "a.json": json.dumps}[name]([header, *rows])
    for flags in {}, {"source_column": "2", "target_column": "1"}:
        with pytest.raises(StepError, match=r"may be a header.*--source-column.*--no-header"):
            read(tmp_path, name, content, **flags)
    assert read(tmp_path, name, content, header=True) == rows
    assert read(tmp_path, name, content, header=False) == [header, *rows]
    if not header[0].isdigit():
        names = {"source_column": header[0], "target_column": header[1]}
        assert read(tmp_path, name, content, **names) == rows
    numbers = {"source_column": "1", "target_column": "2"}
    assert read(tmp_path, name, content, **numbers) == [header, *rows]


@pytest.mark.parametrize(
    "pairs",
    [
        [("walk", "walked"), ("sing", "sang"), ("go", "went")],
        [("Stop.", "Halt."), *SENTENCES],
        [("one two", "two one"), *SENTENCES],
        [("Ann fed the owl", "the owl was fed"), *SENTENCES[:3]],
    ],
)
def test_a_first_row_that_is_like_a_pair_needs_no_flag(tmp_path, pairs):
    assert read(tmp_path, "a.tsv", raw(pairs)) == pairs


def test_a_programs_pairs_are_not_asked_about():
    pairs = [("text", "label"), *SENTENCES]
    assert read_pairs(pairs) == pairs
    assert read_pairs([HEADER, *PAIRS]) == PAIRS


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("0", "0"),
        ("1.10", "1.10"),
        ("false", "false"),
        ('{"size":"größer","n":[1,2.50,null]}', '{"size": "größer", "n": [1, 2.50, null]}'),
        ('[{"a": 1}, "b"]', '[{"a": 1}, "b"]'),
        ("{}", "{}"),
    ],
)
def test_a_value_that_is_no_string_is_its_json_text(tmp_path, value, text):
    for line in f'{{"source": 7, "target": {value}}}', f"[7, {value}]":
        assert read(tmp_path, "a.jsonl", line) == [("7", text)]


def test_numpys_values_are_read_as_pythons():
    rows = [{"source": "a", "target": np.int64(3)}, {"src": "b", "tgt": np.array(["c", "d"])}]
    assert read_pairs(rows) == [("a", "3"), ("b", "c"), ("b", "d")]


def test_references_are_lists_of_strings_or_rows_of_one_source():
    rows = [("big", ["large", "huge"]), ("small", "tiny"), ("big", "vast"), ("big", "huge")]
    assert [target for _, target in read_pairs(rows)] == ["large", "huge", "tiny", "vast", "huge"]
    assert merge_references(read_pair_records(rows)) == [
        ("big", ("large", "huge", "vast"), "the table, row 1"),
        ("small", ("tiny",), "the table, row 2"),
    ]


def test_parquet_is_read_as_json_is(tmp_path):
    rows = [
        {"id": 1, "input": "big", "output": ["large", "huge"], "pair": {"en": "one", "n": 1}},
        {"id": 2, "input": "small", "output": ["tiny"], "pair": {"en": "two", "n": 2}},
    ]
    parquet.write_table(pa.Table.from_pylist(rows), path := tmp_path / "a.parquet")
    assert read_pairs(path) == [("big", "large"), ("big", "huge"), ("small", "tiny")]
    assert read_pair_records(path, PairFormat(source_column="pair.en", target_column="pair"))[
        1
    ] == (
        "two",
        ('{"en": "two", "n": 2}',),
        f"{path}, row 2",
    )


@pytest.mark.parametrize("name", ["a.tsv", "a.csv", "a.jsonl"])
def test_indentation_and_runs_of_spaces_are_kept(tmp_path, name):
    pairs = [("    if a:\n\tb  =  1", "def f():\n    return  2"), ("c   d", "e")]
    padded = [HEADER, *((f"\n{source}\n", f"{target} ") for source, target in pairs)]
    separator = "\t" if name == "a.tsv" else ","
    content = "\n".join(map(json.dumps, padded)) if "json" in name else table(padded, separator)
    assert read(tmp_path, name, content) == pairs


def test_a_file_of_pairs_is_told_from_one_of_lines(tmp_path):
    files = {"a.tsv": "a\tb", "b.tsv": "a, b", "a.csv": "a;b", "b.csv": "a", "a.txt": "a\tb"}
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    found = [name for name in (*files, "a.jsonl") if holds_pairs(tmp_path / name)]
    assert found == ["a.tsv", "a.csv", "a.jsonl"]
