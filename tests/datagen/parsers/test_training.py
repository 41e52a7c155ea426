"""`train-parser`. version_1/ is a parser of width 32, trained on examples/tagged.conllu."""

import json
from pathlib import Path

import pytest

from step_datagen import (
    Documents,
    ParseSettings,
    StepError,
    TrainParserSettings,
    parse,
    train_parser,
)
from step_datagen.cli import main
from step_datagen.parsers import load_parser
from step_datagen.parsers.training import run
from step_datagen.parsers.training.tokenizer import learn_tokenizer
from step_datagen.parsers.treebank import read_treebank
from tests.conftest import ROOT
from tests.datagen.folders import contents
from tests.datagen.parsers.contract import AWKWARD, assert_keeps_text
from treeops import Tree, read_conllu, to_conllu

TAGGED = ROOT / "examples/tagged.conllu"
STORED = Path(__file__).parent / "version_1"


def test_it_learns_a_treebank_whole_and_parses_by_model(tmp_path, capsys):
    (treebank := tmp_path / "train.conllu").write_text(TAGGED.read_text("utf-8") * 40, "utf-8")
    out = str(tmp_path / "parser")
    assert main(f"train-parser --train {treebank} --out {out} --width 32 --epochs 80".split()) == 0
    printed = capsys.readouterr()
    assert printed.out.split()[:2] == ["LAS", "100.00"] and "80/80" in printed.err
    gold = list(read_conllu(TAGGED))
    text = Documents([" ".join(tree.text for tree in gold)])
    trees = list(parse(text, tmp_path / "trees", ParseSettings(model=out)))
    assert trees == gold
    for name in "upos", "features", "text":
        assert [getattr(tree, name) for tree in trees] == [getattr(tree, name) for tree in gold]
    assert trees[2].multiwords == gold[2].multiwords
    assert main(["score-parser", str(TAGGED), "--model", out, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["lemmas"] == 100


def test_a_stopped_run_resumes_to_the_same_parser(tmp_path, monkeypatch):
    settings, real = TrainParserSettings(epochs=4, width=8), run._train_epoch
    assert train_parser(TAGGED, tmp_path / "whole", settings) == {}
    with monkeypatch.context() as stopping, pytest.raises(ZeroDivisionError):
        stopping.setattr(run, "_train_epoch", lambda *given: real(*given) / (given[3] - 2))
        train_parser(TAGGED, tmp_path / "stopped", settings)
    with pytest.raises(StepError, match="is not finished"):
        load_parser("embedded", str(tmp_path / "stopped"))
    with pytest.raises(StepError, match="epochs was 4"):
        train_parser(TAGGED, tmp_path / "stopped", TrainParserSettings(epochs=5, width=8))
    monkeypatch.setattr(run, "_train_epoch", lambda *given: real(*given) / (given[3] >= 2))
    train_parser(TAGGED, tmp_path / "stopped", settings)
    assert contents(tmp_path / "stopped") == contents(tmp_path / "whole")


def test_a_version_1_parser_opens_and_keeps_all_text(prose):
    parser = load_parser("embedded", str(STORED))
    assert (
        list(parser.parse(["L'enfant aime le chat du voisin ?"])) == list(read_conllu(TAGGED))[2:]
    )
    (tree,) = parser.parse(["L'enfant aime le chat du voisin ?"])
    assert (tree.upos[1], tree.features, tree.multiwords[0].form) == ("NOUN", None, "du")
    assert_keeps_text(parser, [*prose[:20], *AWKWARD])


def test_a_bert_may_lend_its_vectors(tmp_path):
    settings = TrainParserSettings(
        epochs=1, width=8, embeddings="sentence-transformers/all-MiniLM-L6-v2", english_rules=True
    )
    train_parser(TAGGED, tmp_path, settings)
    lexicon = json.loads((tmp_path / "lexicon.json").read_bytes())
    assert "giraffe" not in lexicon["pieces"] and "elephant" in lexicon["pieces"]
    words = [
        form
        for tree in load_parser("embedded", str(tmp_path)).parse(["Can't"])
        for form in tree.forms
    ]
    assert words == ["Ca", "n't"]


def test_the_tokenizer_learns_a_script_without_spaces_and_ambiguous_contractions(tmp_path):
    def flat(words, **columns):
        heads, relations = [0, *[1] * (len(words) - 1)], ["root", *["dep"] * (len(words) - 1)]
        return to_conllu(Tree(words, heads, relations, **columns))

    sentences = [
        flat(["我们", "看见", "猫", "。"], misc=["SpaceAfter=No"] * 4),
        flat(["prix", "de", "les", "pommes"], multiwords=[(2, 3, "des")]),
        flat(["mange", "des", "pommes"]),
        flat(["do", "n't"], misc=["SpaceAfter=No", "_"]),
    ]
    (tmp_path / "in.conllu").write_text("".join(sentences), "utf-8")
    tokenizer = learn_tokenizer(read_treebank(tmp_path / "in.conllu"))
    expanded = tokenizer.expand(tokenizer.split_run("Don't"))
    assert [word for token in expanded for word in token] == ["Do", "n't"]
    assert tokenizer.split_run("猫看见我们。") == ["猫", "看见", "我们", "。"]
    for text, words in {
        "prix des poires": "prix de les poires",
        "mange des poires": "mange des poires",
    }.items():
        assert [word for token in tokenizer.expand(text.split()) for word in token] == words.split()
