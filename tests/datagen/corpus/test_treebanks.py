"""CoNLL-U Plus, and faulty sentences."""

import pytest

import treeops
from step_datagen import ParseSettings, StepError, Trees, parse
from step_datagen.parsers.treebank import read_treebank

USUAL = ["ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC"]
SOUND = "1\tOwls\towl\t_\t_\t_\t2\tnsubj\t_\t_\n2\thunt\thunt\t_\t_\t_\t0\troot\t_\t_\n\n"


def with_columns(text, names):
    lines = [f"# global.columns = {' '.join(names)}"]
    for line in text.split("\n"):
        cells = dict(zip(USUAL, line.split("\t"), strict=False))
        lines.append("\t".join(cells.get(n, "*") for n in names) if "\t" in line else line)
    return "\n".join(lines)


@pytest.mark.parametrize(
    "names",
    [[*USUAL, "NE"], USUAL, ["ID", "FORM", "LEMMA", "HEAD", "DEPREL"], ["ID", *USUAL[:0:-1]]],
    ids=" ".join,
)
@pytest.mark.parametrize("skip", [False, True])
def test_the_comment_decides_the_columns_in_every_unit(treebank, tmp_path, names, skip):
    path = tmp_path / "a.conllup"
    path.write_text(with_columns(treebank.read_text() * 10, names), newline="\r\n")
    expected = list(treeops.read_conllu(treebank)) * 10
    trees = parse(path, tmp_path / "out", ParseSettings(unit_kb=1, skip_bad_lines=skip))
    assert len(list((tmp_path / "out").glob("*.zst"))) > 1
    assert list(trees) == list(treeops.read_conllu(path)) == expected
    assert [sentence.tree for sentence in read_treebank(path)] == expected


def test_joined_files_each_have_their_columns():
    text = with_columns(SOUND, ["ID", "FORM", "HEAD", "DEPREL"]) + with_columns(SOUND, USUAL)
    assert [tree.lemmas[0] for tree in treeops.parse_conllu(text)] == ["Owls", "owl"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (with_columns(SOUND, ["ID", "FORM", "NE"]), "line 2: a tree needs HEAD"),
        (SOUND.replace("_\n", "_\t*\n"), "this line has 11. Name any other columns"),
        (with_columns(SOUND * 300, [*USUAL, "NE"]) + SOUND, "line 902: .*names 11 columns"),
    ],
    ids=["no heads", "no comment", "a short line in a later unit"],
)
def test_columns_that_give_no_tree_are_refused(tmp_path, text, message):
    (tmp_path / "a.conllu").write_text(text)
    with pytest.raises(StepError, match=message):
        parse(tmp_path / "a.conllu", tmp_path / "out", ParseSettings(unit_kb=1))


@pytest.mark.parametrize(
    "fault",
    [("2\tnsubj", "0\troot"), ("0\troot", "1\tdep"), ("\towl", ""), ("Owls", "\udce9")],
    ids=["two roots", "a cycle", "nine columns", "not UTF-8"],
)
def test_a_faulty_sentence_is_skipped_and_counted(run, refused, tmp_path, fault):
    text = SOUND * 5 + SOUND.replace(*fault) + SOUND * 5
    (tmp_path / "a.conll").write_text(text, errors="surrogateescape")
    job = "parse", tmp_path / "a.conll", "--max-sentences", 8, "--out", tmp_path / "out"
    message = refused(*job)
    assert "a.conll, line 1" in message and "--skip-bad-lines" in message
    assert "1  sentence: bad line" in run(*job, "--skip-bad-lines").out
    assert list(Trees(tmp_path / "out")) == list(treeops.parse_conllu(SOUND * 8))


def test_a_stray_cr_is_a_space_to_both_readers(tmp_path):
    (path := tmp_path / "a.conllu").write_bytes(f"# text = Owls\rhunt\n{SOUND}".encode())
    assert list(treeops.read_conllu(path)) == list(parse(path, tmp_path / "out")) != []


def test_a_skipped_sentence_still_starts_its_document():
    faults, text = [], f"{SOUND}# text = \udce9\n# newdoc id = b\n{SOUND}{SOUND}"
    trees = treeops.parse_conllu(text, on_fault=faults.append)
    assert [tree.document for tree in trees] == [None, "b"]
    assert [str(fault).split(":")[0] for fault in faults] == ["CoNLL-U, line 4"]
