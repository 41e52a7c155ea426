import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import spacy_udpipe
from ufal import udpipe

from step_datagen import StepError
from step_datagen.parsers import load_parser, prepare_parser, udpipe_back_end
from tests.datagen.parsers.contract import (
    AWKWARD,
    assert_ignores_history,
    assert_keeps_paragraphs_and_marks,
    assert_keeps_text,
)
from treeops import Tree

CONTRACTION = """\
1	Anna	Anna	PROPN	NE	Case=Nom	2	nsubj	_	_
2	geht	gehen	X	_	_	0	root	_	_
3-4	zum	_	_	_	_	_	_	_	_
3	zu	zu	X	_	_	5	case	_	_
4	dem	der	X	_	_	5	det	_	_
5	Markt	Markt	X	_	_	2	obl	_	_
6	.	.	X	_	_	2	punct	_	_

"""
TOKENIZER = "epochs=2;dimension=16;batch_size=10;segment_size=10;learning_rate=0.02"
QUICK_TOKENIZER = "epochs=1;dimension=16;batch_size=10;segment_size=10"
TAGGER = "models=1;iterations=1"
PARSER = "iterations=5;hidden_layer=20;structured_interval=0;embedding_form=10;learning_rate=0.1"


def train(path, conllu, tokenizer=TOKENIZER, parser=PARSER):
    reader, sentences = udpipe.InputFormat.newConlluInputFormat(), udpipe.Sentences()
    reader.setText(conllu)
    while reader.nextSentence(sentence := udpipe.Sentence()):
        sentences.append(sentence)
    trained = udpipe.Trainer.train(
        "morphodita_parsito", sentences, udpipe.Sentences(), tokenizer, TAGGER, parser
    )
    path.write_bytes(trained)
    return str(path)


@pytest.fixture(scope="module")
def model(tmp_path_factory, treebank):
    conllu = treebank.read_text("utf-8").replace("\t_\t_\t_\t", "\tX\t_\t_\t")
    return train(tmp_path_factory.mktemp("udpipe") / "toy.udpipe", conllu)


@pytest.fixture(scope="module")
def parser(model):
    return load_parser("udpipe", model)


def test_keeps_all_text(parser, prose):
    assert_keeps_text(parser, [*prose, *AWKWARD, "y" * 20_000])


def test_ignores_history(parser, model, prose):
    assert_ignores_history(parser, load_parser("udpipe", model), prose)


def test_trees_are_whole_and_right_around_multiword_tokens(tmp_path):
    parser = load_parser("udpipe", train(tmp_path / "german.udpipe", CONTRACTION * 10))
    expected = Tree(
        ["Anna", "geht", "zu", "dem", "Markt", "."],
        [2, 0, 5, 5, 2, 2],
        ["nsubj", "root", "case", "det", "obl", "punct"],
        ["Anna", "gehen", "zu", "der", "Markt", "."],
    )
    first, second = parser.parse(["Anna geht zum Markt . Anna geht zum Markt ."])
    assert first == second == expected
    assert (first.upos[0], first.xpos[0], first.features[0]) == ("PROPN", "NE", "Case=Nom")
    assert (first.text, first.multiwords) == ("Anna geht zum Markt .", ((3, 4, "zum", "_"),))
    assert_keeps_paragraphs_and_marks(parser)


def test_unusable_models_are_refused_before_any_work(model, tmp_path):
    with pytest.raises(StepError, match=r"neither a file nor a language.* en, "):
        prepare_parser("udpipe", str(tmp_path / "missing.udpipe"))
    cut = tmp_path / "cut.udpipe"
    shutil.copy(model, cut).write_bytes(cut.read_bytes()[:-100])
    with pytest.raises(StepError, match="cut short"):
        prepare_parser("udpipe", str(cut))
    with pytest.raises(StepError, match="lacks a tokenizer or a parser"):
        prepare_parser("udpipe", train(cut, CONTRACTION, tokenizer="none", parser="none"))
    with pytest.raises(StepError, match="lacks a tokenizer or a parser"):
        prepare_parser("udpipe", train(cut, CONTRACTION * 3, QUICK_TOKENIZER, parser="none"))


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Where a server on loopback, in place of the publisher's, looks for the English model."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setattr(udpipe_back_end, "MODELS_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(spacy_udpipe.utils, "MODELS_DIR", str(tmp_path / "none"))
        monkeypatch.setenv("STEP_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield tmp_path / spacy_udpipe.utils.LANGUAGES["en"]
        server.shutdown()


def test_a_language_is_downloaded_once_and_a_failure_leaves_nothing(model, published, tmp_path):
    with pytest.raises(StepError, match=r"Could not download .*404"):
        prepare_parser("udpipe", "en")
    shutil.copy(model, published).write_bytes(published.read_bytes()[:500])
    with pytest.raises(StepError, match="no whole model"):
        prepare_parser("udpipe", "en")
    assert {file.suffix for file in (tmp_path / "cache/udpipe").iterdir()} <= {".lock"}

    shutil.copy(model, published)
    assert prepare_parser("udpipe", "en") == prepare_parser("udpipe", model)
    published.unlink()
    assert list(load_parser("udpipe", None).parse(["Anna geht"]))
