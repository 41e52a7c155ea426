import gzip
import json
import textwrap

import pytest
import zstandard

from step_datagen import ParseSettings, StepError, Trees, parse
from step_datagen.corpus import units
from tests.datagen.folders import contents
from tests.treeops.test_trees import VARIANTS


def two_frames(data):
    return zstandard.compress(data[:999]) + zstandard.compress(data[999:])


def letters(trees):
    return "".join(form for tree in trees for form in tree.forms)


def parse_file(path, data, **settings):
    path.write_bytes(data)
    return parse(path, path.with_name(f"{path.name}.out"), ParseSettings(**settings), workers=1)


@pytest.fixture(scope="module")
def expected(parsed):
    return list(Trees(parsed))


def test_no_text_is_lost(parsed, sample_text):
    assert letters(Trees(parsed)) == "".join(sample_text.read_text().split())
    assert Trees(parsed).counts.documents == 30


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("name", ["a.txt", "a.jsonl"])
def test_files_as_people_save_them(variant, name, sample_text, corpus, expected, tmp_path):
    data = (sample_text if name == "a.txt" else corpus).read_bytes()
    trees = parse_file(tmp_path / name, VARIANTS[variant](data))
    assert list(trees) == expected
    assert (trees.counts.documents, trees.counts.skipped) == (30, {})


@pytest.mark.parametrize(
    ("name", "compress"),
    [("a.json", bytes), ("a.json.gz", gzip.compress), ("A.JSONL.ZST", two_frames)],
)
def test_one_file_is_cut_into_units(name, compress, corpus, expected, tmp_path):
    assert list(parse_file(tmp_path / name, compress(corpus.read_bytes()), unit_kb=2)) == expected
    assert len(list(tmp_path.glob("*.out/*.zst"))) == 4


@pytest.fixture(scope="module")
def wrapped(sample_text):
    lines = sample_text.read_text().splitlines()
    return "\n\n".join(textwrap.fill(line, 50) for line in lines).encode()


@pytest.mark.parametrize(("name", "input_format"), [("book", "wrapped"), ("book.txt", None)])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_wrapped_text(name, input_format, line_end, wrapped, expected, tmp_path):
    data = wrapped.replace(b"\n", line_end)
    assert list(parse_file(tmp_path / name, data, input_format=input_format, unit_kb=1)) == expected


def test_wrapped_text_is_read_by_lines_when_asked(wrapped, tmp_path):
    trees = parse_file(tmp_path / "book.txt", wrapped, input_format="text")
    assert trees.counts.documents == sum(map(bool, wrapped.splitlines()))


def test_globs_and_folders(corpus, expected, tmp_path, caplog):
    lines = corpus.read_text().splitlines(keepends=True)
    (tmp_path / "in/deeper").mkdir(parents=True)
    for name, part in ("deeper/c", lines[20:]), ("a", lines[:10]), ("b", lines[10:20]):
        (tmp_path / f"in/{name}.jsonl").write_text("".join(part))
    (tmp_path / "in/README.md").write_text("Not a corpus.")
    (tmp_path / "in/.hidden.txt").write_text("Nor this.")
    assert list(parse(f"{tmp_path}/in/**/*.jsonl", tmp_path / "globbed")) == expected
    for _ in range(2):  # The second time, the output lies among the inputs.
        assert list(parse(tmp_path / "in", tmp_path / "in/out")) == expected
    assert "Left out 1 files" in caplog.text


def test_inputs_that_are_not_there_or_not_clear(refused, tmp_path, generated, parsed):
    (tmp_path / "table.csv").write_text("a,b\n")
    (tmp_path / "empty.txt").write_text("")
    (tmp_path / "ud").mkdir()
    for name in "LICENSE.txt", "train.conllu":
        (tmp_path / "ud" / name).write_text("")
    (tmp_path / "out").mkdir()
    for path, message in {
        tmp_path / "ud": "mixes kinds of files",
        tmp_path / "out": "lies within --out",
        parsed.parent: "holds folders that step-datagen wrote",
        tmp_path / "no.txt": "no such file",
        tmp_path / "*.json": "found no input",
        tmp_path / "table.csv": "pass --input-format",
        tmp_path / "empty.txt": "the input is empty",
        generated: "holds instances",
        parsed: "is parsed already",
        "nothing://a.txt": "Protocol not known",
    }.items():
        assert message in refused("parse", path, "--out", tmp_path / "out")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"{oops", "line 21: this is no JSON"),
        (b"[" * 100_000, "line 21: this is no JSON"),
        (b'{"body": "Hi."}', 'line 21: no "text"'),
        (b'{"text": null}', 'line 21: no "text"'),
        (b'{"text": "caf\xe9"}', "line 21, byte 14: this is not UTF-8"),
    ],
    ids=["no JSON", "deep", "no text", "null", "latin-1"],
)
def test_a_bad_line_stops_the_job_and_a_flag_skips_it(
    line, message, run, refused, corpus, expected, tmp_path
):
    lines = corpus.read_bytes().splitlines()
    (tmp_path / "in.jsonl").write_bytes(b"\n".join([*lines[:20], line, *lines[20:]]))
    command = "parse", tmp_path / "in.jsonl", "--out", tmp_path / "out", "--unit-kb", 1
    assert f"in.jsonl, {message}" in refused(*command)
    assert not (tmp_path / "out/manifest.json").exists()
    finished = {path: path.stat().st_ino for path in tmp_path.glob("out/*.zst")}
    assert len(finished) >= 4

    assert "1  document: bad line" in run(*command, "--skip-bad-lines").out
    assert list(Trees(tmp_path / "out")) == expected
    assert {path: path.stat().st_ino for path in finished} == finished


def test_a_bad_line_can_be_mended_in_place(run, refused, corpus, expected, tmp_path):
    path = tmp_path / "in.jsonl"
    command = "parse", path, "--out", tmp_path / "out", "--unit-kb", 1
    path.write_bytes(corpus.read_bytes() + b"oops\n")
    refused(*command)
    path.write_bytes(corpus.read_bytes().replace(b"harbour", b"harbor"))
    assert "the input has changed" in refused(*command)
    path.write_bytes(corpus.read_bytes())
    assert run(*command).status == 0
    assert list(Trees(tmp_path / "out")) == expected


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("a.json.gz", lambda data: gzip.compress(data)[:-900]),
        ("a.json.gz", lambda data: gzip.compress(data)[:-8] + bytes(8)),
        ("a.json.gz", lambda data: gzip.compress(data)[:200] + bytes(900)),
        ("a.json.zst", lambda data: two_frames(data)[:-9]),
    ],
)
def test_a_damaged_file_is_named(name, damage, corpus, tmp_path):
    with pytest.raises(StepError, match=rf"{name}, line \d+: the file is cut short or corrupt"):
        parse_file(tmp_path / name, damage(corpus.read_bytes()), skip_bad_lines=True)
    assert not contents(tmp_path / f"{name}.out")


def test_utf_16_is_refused(sample_text, tmp_path):
    with pytest.raises(StepError, match=r"a\.txt, line 1: this is not UTF-8 text, but UTF-16"):
        parse_file(
            tmp_path / "a.txt", sample_text.read_text().encode("utf-16"), skip_bad_lines=True
        )


def test_odd_web_text_is_kept_or_counted(tmp_path):
    texts = ["A\0dog\x1b barks\ud800.\u2028It\xa0runs\u200b 🐕.", " \n\t", ""]
    data = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    trees = parse_file(tmp_path / "a.jsonl", data)
    assert letters(trees) == "Adogbarks.Itruns🐕."
    assert trees.counts.noted == {
        "control characters replaced by a space": 3,
        "invisible characters removed": 1,
    }
    assert trees.counts.skipped == {"document: empty": 2}


def test_long_lines_are_cut_and_enormous_ones_counted(sample_text, tmp_path, monkeypatch):
    monkeypatch.setattr("step_datagen.corpus.paragraphs.LONGEST_PARAGRAPH", 500)
    long = " ".join(sample_text.read_text().split()) + " " + "x" * 1200
    enormous = "y" * (units.LONGEST_DOCUMENT_BYTES + 1)
    trees = parse_file(tmp_path / "a.txt", f"{long}\n{enormous}\nThe end.\n".encode())
    assert letters(trees) == long.replace(" ", "") + "Theend."
    assert trees.counts.skipped == {"document: over 16 MB": 1}
    assert trees.counts.noted["cuts in paragraphs of over 500 characters"] > 15


def test_the_filter_comes_after_the_limit_on_documents(corpus, tmp_path):
    trees = parse_file(tmp_path / "a.json", corpus.read_bytes(), contains="?", max_documents=10)
    assert trees.counts.documents == 1
    assert trees.counts.skipped == {"document: lacks the text of --contains": 9}


@pytest.mark.parametrize("limit", [{"max_documents": 7}, {"max_sentences": 54}])
def test_limits_stop_before_the_rest_is_read(limit, corpus, expected, tmp_path):
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(corpus.read_bytes())[:-200])
    (tmp_path / "b.json.gz").write_bytes(b"never opened")
    inputs, settings = sorted(tmp_path.glob("*.gz")), ParseSettings(unit_kb=1, **limit)
    for _ in range(2):
        assert list(parse(inputs, tmp_path / "out", settings)) == expected[:54]


@pytest.mark.parametrize("wanted", [1, 8, 31, 32, 100, 5000])
def test_max_sentences_is_exact_across_units_and_files(
    wanted, corpus, treebank, expected, tmp_path
):
    settings = ParseSettings(unit_kb=1, max_sentences=wanted)
    trees = list(parse([treebank, corpus], tmp_path / "out", settings))
    assert trees[12:] == expected[: max(0, wanted - 12)]
    assert len(trees) == min(wanted, 12 + len(expected))
    manifest = json.loads((tmp_path / "out/manifest.json").read_text())
    assert len(manifest["shards"]) + 1 == len(contents(tmp_path / "out"))


def test_max_documents_refuses_lines_that_it_cannot_count(tmp_path):
    with pytest.raises(StepError, match="lone CR"):
        parse_file(tmp_path / "a.txt", b"Ann swims.\rBo runs.\rCy sings.\r", max_documents=2)
    trees = parse_file(tmp_path / "b.txt", b"Ann swims.\r\nBo runs.\r\nCy sings.", max_documents=2)
    assert letters(trees) == "Annswims.Boruns."


@pytest.mark.parametrize("indent", [None, 2])
def test_one_json_array_is_a_corpus_too(documents, parsed, tmp_path, indent):
    data = json.dumps([{"text": text} for text in documents], indent=indent).encode()
    assert list(parse_file(tmp_path / "a.json.gz", gzip.compress(data))) == list(Trees(parsed))
    assert parse_file(tmp_path / "b.json", data, max_documents=2).counts.documents == 2
    with pytest.raises(StepError, match="starts a JSON array, but is none"):
        parse_file(tmp_path / "c.json", data[:-9])
    with pytest.raises(StepError, match='record 2: no "text" here'):
        parse_file(tmp_path / "d.json", b'[{"text": "Owls hunt."}, {}]')


def test_colour_codes_are_no_words(tmp_path):
    assert letters(parse_file(tmp_path / "a.txt", b"\x1b[1;32mOwls\x1b[0m hunt.")) == "Owlshunt."
