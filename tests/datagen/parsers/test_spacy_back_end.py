import shutil
import subprocess
import sys

import pytest
import spacy
from spacy.tokens import Doc

from step_datagen import StepError, parse_texts
from step_datagen.parsers import load_parser, prepare_parser
from step_datagen.parsers.embedded.back_end import EMBEDDED_PIPELINE
from step_datagen.parsers.spacy_back_end import trees_of
from step_datagen.parsers.treebank import read_treebank
from tests.datagen.parsers.contract import (
    AWKWARD,
    assert_ignores_history,
    assert_keeps_paragraphs_and_marks,
    assert_keeps_text,
)
from tests.datagen.parsers.stock_pipeline import train_stock_pipeline
from treeops import Tree, to_conllu


@pytest.fixture(scope="module")
def model(tmp_path_factory, treebank):
    """A throw-away pipeline that says `dobj`, as spaCy's English models do."""
    folder = tmp_path_factory.mktemp("spacy")
    train_stock_pipeline(read_treebank(treebank), folder, steps=10, rename={"obj": "dobj"})
    return str(folder)


@pytest.fixture(scope="module")
def parser(model):
    return load_parser("spacy", model)


def test_keeps_all_text(parser, prose):
    assert_keeps_text(parser, [*prose, *AWKWARD, "y" * 100_000])


def test_ignores_history(parser, model, prose):
    assert_ignores_history(parser, load_parser("spacy", model), prose)


def test_the_vocabulary_does_not_grow(parser):
    def size_after(letter):
        list(parser.parse([f"A {letter}{n}x sees {n}{letter}s." for n in range(30)]))
        # `len(vocab)` also counts the words that a memory zone has freed.
        return sum(1 for _ in parser._nlp.vocab), len(parser._nlp.vocab.strings)

    assert size_after("p") == size_after("q")


def test_warns_of_labels_that_are_not_ud(model, caplog):
    prepare_parser("spacy", model)
    assert "labels that are not UD: dobj." in caplog.text


def test_fingerprint_follows_the_content_and_not_the_path(model, tmp_path):
    copy = shutil.copytree(model, tmp_path / "copy")
    original = prepare_parser("spacy", model)
    assert prepare_parser("spacy", str(copy)) == original
    spacy.load(copy, exclude=["tagger"]).to_disk(copy)
    assert prepare_parser("spacy", str(copy)) != original


def test_whitespace_tokens_go_and_the_root_is_renamed():
    words, deps = ["Dogs", "\n", "bark", " "], ["nsubj", "dep", "ROOT", "ROOT"]
    doc = Doc(spacy.blank("en").vocab, words, heads=[2, 2, 2, 3], deps=deps)
    assert list(trees_of(doc)) == [Tree(["Dogs", "bark"], [2, 0], ["nsubj", "root"])]


def test_a_sentence_with_several_roots_is_dropped_by_name():
    words, deps = ["Yes", "\n", "no"], ["dep", "ROOT", "dep"]
    doc = Doc(spacy.blank("en").vocab, words, heads=[1, 1, 1], deps=deps)
    assert list(trees_of(doc)) == ["several roots"]


def test_unusable_pipelines_are_refused(tmp_path):
    with pytest.raises(StepError, match="spacy download"):
        prepare_parser("spacy", "no_such_pipeline")
    with pytest.raises(StepError, match="cannot load"):
        prepare_parser("spacy", str(tmp_path))
    spacy.blank("en").to_disk(tmp_path)
    with pytest.raises(StepError, match="gives no dependency trees"):
        prepare_parser("spacy", str(tmp_path))


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "spacy", None)
    with pytest.raises(StepError, match="pip install 'spacy"):
        prepare_parser("spacy", "any")


def test_the_embedded_pipeline_gives_the_same_trees_through_spacy(embedded, prose, caplog):
    prepare_parser("spacy", str(EMBEDDED_PIPELINE))
    assert not caplog.text
    through_spacy = load_parser("spacy", str(EMBEDDED_PIPELINE))
    for ours, spacys in zip(embedded.parse(prose), through_spacy.parse(prose), strict=True):
        assert to_conllu(spacys) == to_conllu(ours)
    assert_keeps_paragraphs_and_marks(through_spacy)
    with pytest.raises(StepError, match="lists of words need the embedded parser"):
        parse_texts([["Hi"]], model=EMBEDDED_PIPELINE)


def test_spacy_alone_loads_and_saves_the_embedded_pipeline(tmp_path):
    script = (
        "import sys, spacy; spacy.load(sys.argv[1]).to_disk(sys.argv[2]); "
        "print(*(token.dep_ for token in spacy.load(sys.argv[2])('Dogs bark.')))"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script, EMBEDDED_PIPELINE, tmp_path], text=True
    )
    assert output.split() == ["nsubj", "ROOT", "punct"]
