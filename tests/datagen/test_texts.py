"""`parse_texts`, and what whole trees keep on their way through folders and commands."""

import io
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from step_datagen import (
    Documents,
    GenerateSettings,
    ParseSettings,
    Sentences,
    StepError,
    Trees,
    generate,
    parse,
    parse_texts,
    read_trees,
    verify,
)
from tests.conftest import ROOT
from tests.datagen.folders import contents
from treeops import parse_conllu, read_conllu, rewrite

FIXTURES = Path(__file__).parent / "inspection/fixtures"
TAGGED = ROOT / "examples/tagged.conllu"
TAGS = "upos", "xpos", "features", "misc"
FIELDS = "forms", "heads", "relations", "lemmas", *TAGS, "multiwords", "text"
TEXTS = ["I can't swim. She was seen (twice).\nA title", "", "“Don’t,” we said—and left."]


def whole(trees, others=("comments", "document")):
    """Trees compare by their words and arcs alone."""
    return [{name: getattr(tree, name) for name in (*FIELDS, *others)} for tree in trees]


def test_each_text_gives_its_whole_trees():
    (swim, seen, title), nothing, (left,) = parse_texts(TEXTS)
    assert nothing == [] and parse_texts([]) == [] and parse_texts([" \n", []]) == [[], []]
    assert swim.forms == ("I", "ca", "n't", "swim", ".")
    assert swim.upos == ("PRON", "AUX", "PART", "VERB", "PUNCT")
    assert swim.xpos == ("PRP", "MD", "RB", "VB", ".")
    assert swim.misc == ("_", "SpaceAfter=No", "_", "SpaceAfter=No", "_")
    assert seen.features[2] == "Tense=Past|VerbForm=Part|Voice=Pass"
    trees = swim, seen, title, left
    assert [tree.text for tree in trees] == [
        "I can't swim.",
        "She was seen (twice).",
        "A title",
        TEXTS[2],
    ]
    assert [rewrite(tree).text for tree in trees] == [tree.text for tree in trees]
    assert [tree.document for tree in trees] == ["1", "1", "1", "3"]


@pytest.mark.parametrize(
    ("subject", "agreement"),
    [
        ("I", "Number=Sing|Person=1"),
        ("We", "Number=Plur|Person=1"),
        ("The goat", "Number=Sing|Person=3"),
        ("We met the goats that", "Number=Plur|Person=3"),
        ("The goats", "Number=Plur|Person=3"),
    ],
)
def test_a_verb_agrees_with_its_subject(subject, agreement):
    ((tree,),) = parse_texts([f"{subject} nibbled the hedge and left the farm."])
    for verb in "nibbled", "left":
        features = tree.features[tree.forms.index(verb)]
        assert features == f"Mood=Ind|{agreement}|Tense=Past|VerbForm=Fin"


def test_patterns_may_ask_for_what_only_other_sentences_have():
    (without,), _ = parse_texts(["Oh, wow!", "It is Room 101."])
    assert "NumForm=Digit" in without.tagset
    assert rewrite(without, {"discourse[NumForm=Digit]": "ignore-dep"}).text == "Oh, wow!"


def test_a_list_of_words_gives_one_tree_with_those_words():
    sentences = [
        ["It", "rains", ".", "We", "can't", "go", "."],
        ("New York", "is", "e\u0301\u200b", "."),
        ["I", "ca", "n't", "go", "."],
        ["the", "dog", "saw", "a", "cat", ","] * 90,
    ]
    *split, raw = parse_texts([*sentences, "I can't go."])
    assert [[tree.forms for tree in trees] for trees in split] == [[tuple(s)] for s in sentences]
    assert whole(split[2], ()) == whole(raw, ())


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("One text.", "Put one text in a list"),
        (["Fine.", None], "text 2 is None"),
        ([b"bytes"], "text 1 is b'bytes'"),
        ([{"text": "A record."}], "text 1 is {'text'"),
        ([["a", " "]], "word 2 of text 1"),
        ([["a\tb"]], "word 1 of text 1"),
        ([[["nested"]]], "word 1 of text 1"),
    ],
)
def test_what_is_no_text_is_named(texts, message):
    with pytest.raises(StepError, match=message):
        parse_texts(texts)


def test_it_imports_nothing_heavy():
    script = (
        "import sys, step_datagen; step_datagen.parse_texts(['Hi']);"
        "assert not {'torch', 'ray', 'spacy', 'transformers', 'fsspec'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_lines_of_c4_are_spelt_back(c4):
    from step_datagen.storage.text_files import read_lines

    documents = (json.loads(line)["text"] for line in read_lines(c4)[:100])
    lines = [" ".join(line.split()) for text in documents for line in text.splitlines()]
    spelt = [
        "".join(
            form + " " * (misc == "_")
            for tree in trees
            for form, misc in zip(tree.forms, tree.misc or "_" * len(tree), strict=True)
        ).rstrip()
        for trees in parse_texts(lines)
    ]
    assert sum(map(str.__eq__, lines, spelt)) >= 0.995 * len(lines) > 500


@pytest.mark.parametrize("limit", [None, 3])
def test_folders_and_standard_output_have_the_same_whole_trees(run, tmp_path, limit):
    expected = [tree for trees in parse_texts(TEXTS) for tree in trees][:limit]
    trees = parse(Documents(TEXTS), tmp_path / "trees", ParseSettings(max_sentences=limit))
    assert whole(trees) == whole(read_trees(tmp_path / "trees")) == whole(expected)
    (source := tmp_path / "in.jsonl").write_text(
        "".join(json.dumps({"text": text}) + "\n" for text in TEXTS)
    )
    printed = run("parse", source, "--out", "-", *(["--max-sentences", limit] if limit else []))
    assert printed.out == run("export", tmp_path / "trees", "--format", "conllu").out
    assert whole(parse_conllu(printed.out), ["document"]) == whole(expected, ["document"])


def test_a_pipe_gives_conllu_and_leaves_no_file(run, refused, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"It rains.\n")))
    assert run("parse", "-", "--out", "-").out.startswith(
        "# newdoc id = 1\n# text = It rains.\n1\t"
    )
    assert "one process" in refused("parse", TAGGED, "--out", "-", "--workers", 2)
    assert "writes a folder" in refused("generate", TAGGED, "--out", "-")
    assert not list(tmp_path.iterdir())


def test_show_gives_whole_trees(run, tmp_path):
    parse(TAGGED, tmp_path)
    row = json.loads(run("show", tmp_path, "--json", "--limit", 1).out)
    assert row["text"] == "Anna Berg didn't open the old door."
    assert (row["upos"][2], row["xpos"][2], row["features"][2]) == ("AUX", "_", "Tense=Past")
    assert row["multiwords"] == [{"first": 3, "last": 4, "form": "didn't", "misc": "_"}]
    assert run("show", tmp_path).out.startswith(row["text"] + "\n")


def test_sentences_are_whole(tmp_path):
    sentences = Sentences(TAGGED, GenerateSettings(held_out=0), tmp_path)
    assert whole(sentences.read_shard(0, "train")) == whole(read_conllu(TAGGED))


@pytest.mark.parametrize("faulty", ["", "1\tnot CoNLL-U\n\n"])
def test_a_treebank_stays_whole_across_units(tmp_path, faulty):
    sentences = TAGGED.read_text("utf-8").partition("\n\n")[2].rstrip() + "\n\n"
    parts = sentences, "# newdoc id = a b\n", sentences * 20, "# newdoc\n\n", sentences * 8
    (tmp_path / "in.conllu").write_text(parts[0] + faulty + "".join(parts[1:]) + faulty, "utf-8")
    settings = ParseSettings(unit_kb=1, skip_bad_lines=bool(faulty))
    trees = parse(tmp_path / "in.conllu", tmp_path / "out", settings)
    assert len(list(tmp_path.glob("out/*.zst"))) > 3
    assert whole(trees) == whole(parse_conllu("".join(parts)))
    assert [tree.document for tree in trees] == [None] * 3 + ["a b"] * 60 + [None] * 24


def test_a_real_treebank_stays_whole(shared):
    path = shared / "data/ud-sequoia/fr_sequoia-ud-dev.conllu.gz"
    assert whole(read_trees(path)) == whole(read_conllu(path))


def test_a_document_has_the_id_of_its_record(tmp_path):
    records = [{"id": id_, "text": "It rains."} for id_ in ("a\nb", None, "", "x-1")]
    (tmp_path / "in.jsonl").write_text("\n\n".join(map(json.dumps, records)))
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "in.parquet")
    pq.write_table(pa.table({"text": ["Yes."], "id": [0]}), tmp_path / "numbers.parquet")
    inputs = [tmp_path / name for name in ("in.jsonl", "in.parquet", "numbers.parquet")]
    ids = [tree.document for tree in parse(inputs, tmp_path / "out")]
    assert ids == ["a b", "2", "3", "x-1", "a b", "2-2", "2-3", "x-1", "0"]


def test_documents_are_numbered_across_units_whatever_ends_their_lines(tmp_path):
    ends = "\n", "\r\n", "\r", "\n\n"
    text = "".join(f"This is line number {n}.{ends[n % 4]}" for n in range(1, 121))
    (tmp_path / "in.txt").write_bytes(text.encode())
    trees = parse(tmp_path / "in.txt", tmp_path / "out", ParseSettings(unit_kb=1))
    assert [(t.document, t.forms[-2]) for t in trees] == [(str(n),) * 2 for n in range(1, 121)]


def test_trees_of_format_2_open():
    verify(FIXTURES / "trees-2")
    expected = parse_conllu((FIXTURES / "trees-2.conllu").read_text("utf-8"))
    assert whole(Trees(FIXTURES / "trees-2")) == whole(expected)


def test_a_folder_of_format_1_is_mended_as_format_1(treebank, tmp_path, caplog):
    folder = shutil.copytree(FIXTURES / "trees-1", tmp_path / "trees")
    (folder / "00000-00000.msgpack.zst").unlink()
    parse(treebank, folder, ParseSettings(max_sentences=3))
    verify(folder)
    assert contents(folder).keys() == contents(FIXTURES / "trees-1").keys()
    assert [tree.text for tree in Trees(folder)] == [None] * 3
    assert "no tags, features or spacing" in caplog.text


def test_instances_do_not_depend_on_the_annotations(corpus, parsed, tmp_path):
    shards = [
        generate(source, tmp_path / name, GenerateSettings()).fingerprint
        for name, source in {"bare": corpus, "whole": parsed}.items()
    ]
    assert shards[0] == shards[1]
