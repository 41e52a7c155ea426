import gzip

import pytest
from hypothesis import given

from tests.treeops.strategies import trees
from treeops import (
    Tree,
    TreeError,
    TreeopsError,
    format_conllu,
    parse_conllu,
    read_conllu,
    to_conllu,
)


def line(number, form, head, relation="dep", lemma="_"):
    return f"{number}\t{form}\t{lemma}\t_\t_\t_\t{head}\t{relation}\t_\t_\n"


FINE = "# sent_id = 1\n" + line(1, "Hi", 0, "root") + "\n"
FAULTS = {
    "no root": (line(1, "a", 2) + line(2, "b", 1), "line 4.*no root"),
    "two roots": (line(1, "a", 0) + line(2, "b", 0), "line 5.*several roots"),
    "cycle": (line(1, "a", 0) + line(2, "b", 3) + line(3, "c", 2), "line 5.*cycle"),
    "own head": (line(1, "a", 0) + line(2, "b", 2), "line 5.*cycle"),
    "head too high": (line(1, "a", 0) + line(2, "b", 3), "line 5.*between 0 and 2"),
    "negative head": (line(1, "a", 0) + line(2, "b", -1), "line 5.*between 0 and 2"),
    "unparsed": (line(1, "a", "_", "_"), "line 4.*parse the text"),
    "no relation": (line(1, "a", 0, "_"), "line 4.*a relation"),
    "few columns": ("1\ta\ta\t_\n", "line 4.*has 4"),
    "spaces": (line(1, "a", 0).replace("\t", "  "), "line 4.*tabs"),
    "no blank line": (line(1, "a", 0) + line(1, "b", 0), "line 5.*blank line"),
    "bad id": (line(1, "a", 0) + line("x", "b", 1), "line 5.*expected word 2"),
    "empty form": (line(1, "", 0), "line 4.*form"),
}
VARIANTS = {
    "byte-order mark": lambda data: b"\xef\xbb\xbf" + data,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "blank lines": lambda data: b"\n\n" + data + b"\n\n",
    "spaces on blank lines": lambda data: data.replace(b"\n\n", b"\n \t\n"),
    "no final newline": lambda data: data.rstrip(),
}
UNUSUAL = (
    "# only a comment\n\n"
    + line("1-2", "don't", "_", "_")
    + line(1, "do", 0, "root")
    + line(2, "n't", 1, "advmod", "not")
    + line("2.1", "go", "_", "_")
    + line(3, "New  York", 1, "obj")
    + line(4, "#", 1, "punct")
    + line(5, "_", 1, "punct")
)


@given(trees())
def test_writing_and_reading_lose_nothing(tree):
    assert list(parse_conllu(to_conllu(tree) * 2)) == [tree, tree]


def test_every_tree_keeps_its_documents_id():
    text = f"{FINE}# newdoc id = a b\n{FINE}{FINE}# newdoc id = c\n\n{FINE}# newdoc\n{FINE}"
    found = list(parse_conllu(text))
    assert [tree.document for tree in found] == [None, "a b", "a b", "c", None]
    for some in found, found[2:], [found[3], found[0]]:
        written = "".join(format_conllu(some))
        assert [tree.document for tree in parse_conllu(written)] == [t.document for t in some]
        assert written.count("newdoc id = a b") <= 1


def test_only_syntactic_words_are_read_and_whole():
    (tree,) = parse_conllu(UNUSUAL)
    assert tree.forms == ("do", "n't", "New  York", "#", "_")
    assert tree.lemmas == ("do", "not", "New  York", "#", "_")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named_with_its_file_and_line(fault, tmp_path):
    text, message = FAULTS[fault]
    (tmp_path / "bad.conllu").write_text(FINE + text)
    with pytest.raises(TreeopsError, match=f"bad.conllu, {message}"):
        list(read_conllu(tmp_path / "bad.conllu"))


@pytest.mark.parametrize("variant", VARIANTS)
def test_files_as_people_save_them(variant, treebank, tmp_path):
    (tmp_path / "saved").write_bytes(VARIANTS[variant](treebank.read_bytes()))
    assert list(read_conllu(tmp_path / "saved")) == list(read_conllu(treebank))


@pytest.mark.parametrize(("encoding", "number"), [("latin-1", 4), ("utf-16", 1)])
def test_another_encoding_is_refused(encoding, number, tmp_path):
    (tmp_path / "old").write_text(FINE + line(1, "café", 0), encoding=encoding)
    with pytest.raises(TreeopsError, match=f"old, line {number}: this is not UTF-8"):
        list(read_conllu(tmp_path / "old"))


def test_a_cut_gzip_file_is_refused(treebank, tmp_path):
    (tmp_path / "cut.gz").write_bytes(gzip.compress(treebank.read_bytes())[:-20])
    with pytest.raises(TreeopsError, match="cut short"):
        list(read_conllu(tmp_path / "cut.gz"))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (([], [], []), "at least one word"),
        ((["a", "b"], [0], ["root"]), "2 forms, 1 heads"),
        ((["a"], ["0"], ["root"]), "whole numbers"),
        ((["a\tb"], [0], ["root"]), "no tab"),
        (([3], [0], ["root"]), "must be text"),
    ],
)
def test_plain_lists_are_checked(columns, message):
    with pytest.raises(TreeError, match=message):
        Tree(*columns)


def test_a_spacy_sentence():
    spacy = pytest.importorskip("spacy")
    doc = spacy.tokens.Doc(
        spacy.vocab.Vocab(),
        words=["Go", "Cats", "\n", "often", "sleep"],
        heads=[0, 4, 4, 2, 4],
        deps=["ROOT", "nsubj", "dep", "advmod", "ROOT"],
        lemmas=["go", "cat", "", "", "sleep"],
    )
    assert Tree.from_spacy(list(doc.sents)[1]) == Tree(
        ["Cats", "often", "sleep"], [3, 3, 0], ["nsubj", "advmod", "root"], ["cat", None, "sleep"]
    )
    with pytest.raises(TreeError, match="several roots"):
        Tree.from_spacy(doc)
    with pytest.raises(TreeError, match="outside the sentence"):
        Tree.from_spacy(doc[1:2])
    with pytest.raises(TreeError, match="not parsed"):
        Tree.from_spacy(spacy.tokens.Doc(doc.vocab, words=["Hi"]))
