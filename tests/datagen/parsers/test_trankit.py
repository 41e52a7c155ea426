"""The real trankit on a throw-away model. Slow: `make test-trankit`.

Set STEP_CACHE to keep trankit's environment from one run to the next.
"""

import os
import shutil
import subprocess

import pytest

from step_datagen import StepError
from step_datagen.parsers import load_parser, prepare_parser
from step_datagen.parsers.scoring import score_parser
from step_datagen.parsers.trankit_environment import install
from step_datagen.parsers.treebank import read_treebank
from tests.datagen.parsers.contract import AWKWARD, assert_ignores_history, assert_keeps_text

pytestmark = pytest.mark.trankit

ENCODER = "xlm-roberta-base"
TRAINING = """
import sys, trankit
folder, conllu, text = sys.argv[1:]
for task in ("tokenize", "posdep", "lemmatize"):
    trankit.TPipeline({
        "category": "customized", "task": task, "save_dir": folder, "gpu": False, "max_epoch": 1,
        "train_conllu_fpath": conllu, "dev_conllu_fpath": conllu,
        "train_txt_fpath": text, "dev_txt_fpath": text,
    }).train()
trankit.verify_customized_pipeline("customized", folder, "xlm-roberta-base")
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory, treebank):
    folder = tmp_path_factory.mktemp("trankit")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("STEP_CACHE", os.environ.get("STEP_CACHE", str(folder)))
        text = folder / "text.txt"
        # One paragraph, since trankit pads each to the encoder's full length.
        text.write_text("".join(s.text for s in read_treebank(treebank)).strip() + "\n")
        conllu = folder / "tagged.conllu"
        conllu.write_text(treebank.read_text("utf-8").replace("\t_\t_\t_\t", "\tX\t_\t_\t"))
        subprocess.run([install(), "-I", "-c", TRAINING, folder, conllu, text], check=True)
        # Training and parsing look for the encoder in different places; spare a second download.
        model = folder / ENCODER / "customized"
        for download in (model / ENCODER).glob("models--*"):
            download.rename(folder / ENCODER / download.name)
        yield str(model)
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def parser(model):
    parser = load_parser("trankit", model)
    yield parser
    parser.close()


def test_keeps_all_text(parser, prose):
    assert_keeps_text(parser, [*prose[:2], *AWKWARD])


def test_each_paragraph_gets_its_own_sentences(parser, prose):
    for paragraph, items in zip(prose, parser.parse_paragraphs(prose), strict=True):
        trees = [item for item in items if not isinstance(item, str)]
        assert items and all(tree.upos and tree.text in paragraph for tree in trees)


def test_blank_input_gives_nothing(parser):
    assert list(parser.parse([" "])) == []


def test_can_be_scored(parser, treebank):
    report = score_parser(parser, read_treebank(treebank)[:4])
    assert report.scores.words > 0
    assert "parser failed" not in report.dropped


def test_ignores_history_and_reports_its_death(parser, model, prose):
    fresh = load_parser("trankit", model)
    assert_ignores_history(parser, fresh, prose[:2])
    fresh._process.kill()
    with pytest.raises(StepError, match="trankit ended with status -9"):
        list(fresh.parse(prose))


def test_fingerprint_ignores_the_path(model, tmp_path):
    (tmp_path / ENCODER).symlink_to(os.path.dirname(model))
    elsewhere = str(tmp_path / ENCODER / "customized")
    assert prepare_parser("trankit", model) == prepare_parser("trankit", elsewhere)


def test_unknown_language_is_refused_with_the_known_ones(model):
    with pytest.raises(StepError, match=r"the languages are .*english"):
        prepare_parser("trankit", "englsh")
