import gc
import json
import os
import re
import subprocess
import sys
import tracemalloc
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from step_datagen import ParseSettings, StepError, parse
from step_datagen.jobs import job
from step_datagen.parsers import choose_parser, load_parser, prepare_parser
from step_datagen.parsers.embedded import network
from step_datagen.parsers.embedded.back_end import COMPONENT, EMBEDDED_PIPELINE
from step_datagen.parsers.embedded.decoding import LONGEST_SENTENCE, best_heads
from step_datagen.parsers.embedded.model import (
    LEXICON_FILE,
    MORPHOLOGY_FILE,
    WEIGHTS_FILE,
    ParserModel,
)
from step_datagen.parsers.scoring import paragraphs, score_parser
from step_datagen.storage.text_files import read_lines
from tests.datagen.folders import contents
from tests.datagen.parsers.contract import (
    AWKWARD,
    assert_ignores_history,
    assert_keeps_text,
    spaceless,
)
from tests.datagen.parsers.fp32 import Fp32Encoder
from treeops import Tree


def test_finds_sentences_lemmas_and_subtypes(embedded):
    first, second = embedded.parse(["The mice were chased by her cats. They didn’t return."])
    assert first == Tree(
        ["The", "mice", "were", "chased", "by", "her", "cats", "."],
        [2, 4, 4, 0, 7, 7, 4, 4],
        ["det", "nsubj:pass", "aux:pass", "root", "case", "nmod:poss", "obl:agent", "punct"],
        ["the", "mouse", "be", "chase", "by", "her", "cat", "."],
    )
    assert second.forms == ("They", "did", "n’t", "return", ".")
    assert second.lemmas == ("they", "do", "not", "return", ".")


@pytest.mark.parametrize(
    ("text", "lemma"),
    [
        ("She's been ill.", "have"),
        ("It rained. He’s finished the book.", "have"),
        ("She's here.", "be"),
        ("She'd left before noon.", "have"),
        ("She'd like some tea.", "would"),
        ("I saw Mary's cat.", "'s"),
    ],
)
def test_a_short_auxiliary_has_the_lemma_that_it_stands_for(embedded, text, lemma):
    *_, tree = embedded.parse([text])
    found = [lemma for form, lemma in zip(tree.forms, tree.lemmas, strict=True) if form[0] in "'’"]
    assert found == [lemma]


def test_accuracy_on_ewt_dev_from_raw_text(embedded, ewt_dev):
    report = score_parser(embedded, ewt_dev)
    assert report.scores.las >= 84
    assert report.scores.lemmas >= 96
    assert report.scores.sentences >= 88
    assert report.scores.upos >= 95
    assert report.scores.features >= 94
    assert report.dropped == {}


def test_typeset_text_parses_like_typewritten_text(embedded):
    plain = list(embedded.parse(["\"It's Anna's,\" he said -- and didn't move..."]))
    typeset = list(embedded.parse(["“It’s Anna’s,” he said — and didn’t move…"]))
    assert [(t.heads, t.relations) for t in typeset] == [(t.heads, t.relations) for t in plain]


def test_keeps_all_text(embedded, prose):
    assert_keeps_text(embedded, [*prose, *AWKWARD])


def test_ignores_history(embedded, prose):
    assert_ignores_history(embedded, load_parser("embedded", None), prose)


def test_no_sentence_spans_two_paragraphs(embedded):
    assert [tree.forms for tree in embedded.parse(["The old", "man"])] == [("The", "old"), ("man",)]


def test_a_long_paragraph_parses_well_across_its_windows(embedded):
    sentence = "The farmer sold three sheep to his neighbour."
    assert list(embedded.parse([" ".join([sentence] * 60)])) == [*embedded.parse([sentence])] * 60


@pytest.mark.parametrize(
    "paragraph", ["x" * 100_000, "(!" * 50_000, ", " * 2000, "and " * 2000], ids=len
)
def test_pathological_paragraphs_give_bounded_sentences(embedded, paragraph):
    trees = list(embedded.parse([paragraph]))
    assert max(map(len, trees)) <= LONGEST_SENTENCE
    assert spaceless(form for tree in trees for form in tree.forms) == spaceless([paragraph])


def test_new_words_leave_no_memory_behind(embedded):
    def parse_new_words(letter):
        list(embedded.parse([f"A {letter}{n}x sees {n}{letter}s." for n in range(100)]))
        gc.collect()
        sys._clear_type_cache()  # It is bounded, and keeps a string from each `finditer`.
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        after = [parse_new_words(letter) for letter in "abcdef"]
    finally:
        tracemalloc.stop()
    # Keeping the 800 later words would take over 40 kB.
    assert after[-1] - after[1] < 20_000


@given(
    st.integers(1, 9).flatmap(
        lambda n: arrays(np.float32, (3, n, n), elements=st.integers(-3, 3), fill=st.nothing())
    )
)
def test_any_scores_decode_to_a_tree(scores):
    for heads in best_heads(scores).tolist():
        numbered = [0 if head == word else head + 1 for word, head in enumerate(heads)]
        relations = ["dep" if head else "root" for head in numbered]
        assert len(Tree("w" * len(heads), numbered, relations)) == len(heads)


def test_a_cycle_is_broken_at_its_cheapest_arc():
    scores = np.array([[[9, 0, 0], [1, 0, 5], [4, 5, 0]]], np.float32)
    assert best_heads(scores).tolist() == [[0, 2, 0]]


def shipped_files():
    return [file for file in EMBEDDED_PIPELINE.rglob("*") if file.is_file()]


def test_is_small_and_carries_its_terms():
    assert sum(file.stat().st_size for file in shipped_files()) <= 20_000_000
    terms = (EMBEDDED_PIPELINE / "LICENSE.md").read_text("utf-8")
    assert all(name in terms for name in ("CC BY-SA 4.0", "Silveira", "Apache"))


def test_holds_only_text_and_numbers():
    for file in shipped_files():
        if file.name != WEIGHTS_FILE:
            assert file.read_text("utf-8").strip()
    with np.load(EMBEDDED_PIPELINE / COMPONENT / WEIGHTS_FILE, allow_pickle=False) as weights:
        assert {weights[name].dtype.kind for name in weights} == {"i", "f"}


def test_holds_no_sentence_of_the_treebank(shared):
    """The lexicon has short single words only, and the weights are numbers."""
    texts = [
        line.removeprefix("# text = ")
        for part in (shared / "data/ud-ewt").iterdir()
        for line in read_lines(part)
        if line.startswith("# text = ")
    ]
    assert len(texts) == 14_545
    lexicon = json.loads((EMBEDDED_PIPELINE / COMPONENT / LEXICON_FILE).read_bytes())
    stored = set(strings_in(lexicon)) - set(lexicon["tags"])
    assert len(stored) > 20_000
    assert not [text for text in stored if " " in text or "@" in text[1:-1] or len(text) > 20]
    tables = json.loads((EMBEDDED_PIPELINE / COMPONENT / MORPHOLOGY_FILE).read_bytes())["tables"]
    for case in (case for table in tables for case in table["features"]):
        _, *clues = case.split("\t")
        words = [clue for clue in clues if clue not in lexicon["tags"] + lexicon["relations"]]
        assert len(words) <= 2 and not re.search(r"[ @\d]", "".join(words))
    prose = " ".join(
        " ".join(file.read_text("utf-8").split())
        for file in shipped_files()
        if file.parent == EMBEDDED_PIPELINE
    )
    for text in texts:
        if len(text.split()) >= 3:
            assert spaceless([text]).lower() not in stored
            assert text not in prose


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.items() if isinstance(value, dict) else value:
            yield from strings_in(list(item) if isinstance(item, tuple) else item)


def test_a_model_of_another_format_is_refused(tmp_path):
    lexicon = json.loads((EMBEDDED_PIPELINE / COMPONENT / LEXICON_FILE).read_bytes())
    (tmp_path / LEXICON_FILE).write_text(json.dumps(lexicon | {"version": 2}))
    with pytest.raises(StepError, match="has format version 2"):
        ParserModel(tmp_path)


def test_needs_neither_spacy_nor_torch():
    script = (
        "import sys, step_datagen.parsers as p; assert 'numpy' not in sys.modules;"
        "print(p.prepare_parser('embedded', None));"
        "list(p.load_parser('embedded', None).parse(['Hi']));"
        "assert not {'spacy', 'torch'} & set(sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.strip() == prepare_parser("embedded", None)


def test_a_gpu_and_an_unknown_parser_are_refused():
    with pytest.raises(StepError, match="CPU only"):
        load_parser("embedded", None, gpu=True)
    with pytest.raises(StepError, match="embedded, spacy, udpipe, trankit"):
        prepare_parser("stanza", None)


def test_a_tree_does_not_depend_on_its_neighbours(embedded, ewt_dev):
    texts = list(paragraphs(ewt_dev))[:300]
    together = list(embedded.parse(texts))
    assert together == [tree for text in texts for tree in embedded.parse([text])]
    assert Counter(embedded.parse(texts[::-1])) == Counter(together)


def test_8_bits_lose_nothing_on_any_genre(embedded, ewt_dev, shared, monkeypatch):
    lines = read_lines(shared / "data/ud-ewt/en_ewt-ud-dev.conllu.gz")
    genres = [line.split()[3].partition("-")[0] for line in lines if line.startswith("# sent_id")]
    monkeypatch.setattr(network, "Int8Encoder", Fp32Encoder)
    fp32 = load_parser("embedded", None)
    for genre in sorted(set(genres)):
        gold = [sentence for sentence, own in zip(ewt_dev, genres, strict=True) if own == genre]
        ours, before = (score_parser(parser, gold).scores.las for parser in (embedded, fp32))
        print(f"{genre}: {ours:.2f}, in fp32 {before:.2f}")
        assert ours > before - 0.3


@pytest.mark.parametrize("model_hash", ["332904a478e33a4e4672f8e7867c275e", None])
def test_a_job_that_a_release_began_under_the_name_spacy_resumes(
    model_hash, sample_text, tmp_path, monkeypatch
):
    settings = ParseSettings(unit_kb=1)
    parse(sample_text, tmp_path / "whole", settings)
    with monkeypatch.context() as stopping, pytest.raises(ZeroDivisionError):
        real = job._ShardWriter.__call__
        stopping.setattr(
            job._ShardWriter, "__call__", lambda s, u: 1 / (u.number - 2) and real(s, u)
        )
        parse(sample_text, tmp_path / "stopped", settings)
    draft = json.loads((path := tmp_path / "stopped/work/manifest.json").read_bytes())
    assert draft["settings"]["parser"] == "embedded"
    draft["settings"]["parser"] = "spacy"
    draft["parser_fingerprint"] = model_hash or "int8-1d5197eb683110417e7709715c1a63b7"
    path.write_text(json.dumps(draft))
    parse(sample_text, tmp_path / "stopped", settings)
    assert contents(tmp_path / "stopped") == contents(tmp_path / "whole")


def test_the_model_decides_between_embedded_and_spacy():
    ours = str(EMBEDDED_PIPELINE / COMPONENT)
    for name in None, "spacy":
        assert choose_parser(name, None) == choose_parser(name, ours) == "embedded"
        assert choose_parser(name, "en_core_web_sm") == "spacy"
    with pytest.raises(StepError, match="pass --parser spacy"):
        choose_parser("embedded", "en_core_web_sm")


def test_onnx_runtime_is_told_not_to_report_home(embedded):
    assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
