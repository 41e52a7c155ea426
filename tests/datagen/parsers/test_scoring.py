import json
import re
from dataclasses import replace

import pytest

from step_datagen.cli import main
from step_datagen.parsers.scoring import Scores, paragraphs, score
from step_datagen.parsers.treebank import read_treebank
from tests.conftest import ROOT
from treeops import Tree

GOLD = """\
# newdoc
1	Her	her	_	_	_	2	nmod:poss	_	_
2	dog	dog	_	_	_	3	nsubj	_	_
3	barks	bark	_	_	_	0	root	_	SpaceAfter=No
4	.	.	_	_	_	3	punct	_	_

1	Herbert	Herbert	_	_	_	2	nsubj	_	_
2	geht	_	_	_	_	0	root	_	_
3-4	zum	_	_	_	_	_	_	_	_
3	zu	zu	_	_	_	5	case	_	_
4	dem	der	_	_	_	5	det	_	_
4.1	ist	_	_	_	_	_	_	_	_
5	Wochenmarkt	Wochenmarkt	_	_	_	2	obl	_	_

# newpar
# text = Stop!
1	Stop	stop	_	_	_	0	root	_	_
2	!	!	_	_	_	1	punct	_	_
"""


@pytest.fixture
def gold_file(tmp_path):
    (tmp_path / "gold.conllu").write_text(GOLD, "utf-8")
    return tmp_path / "gold.conllu"


@pytest.fixture
def gold(gold_file):
    return read_treebank(gold_file)


def f1(right, system, gold=11):
    return pytest.approx(200 * right / (system + gold))


def test_the_raw_text_has_the_tokens_spaces_and_paragraphs(gold):
    assert list(paragraphs(gold)) == ["Her dog barks. Herbert geht zum Wochenmarkt", "Stop!"]


def test_a_file_from_windows_reads_the_same(gold, tmp_path):
    (tmp_path / "windows").write_bytes(f"\ufeff\n{GOLD}\n\n".replace("\n", "\r\n").encode())
    assert read_treebank(tmp_path / "windows") == gold


def test_gold_scores_100(gold):
    assert score([sentence.tree for sentence in gold], gold) == (*[100] * 6, None, None, None)


def test_nothing_scores_0(gold):
    assert score([], gold) == (*[0] * 6, None, None, None)


def test_heads_relations_subtypes_and_lemmas_count_apart(gold):
    first = Tree(
        ["Her", "dog", "barks", "."],
        [2, 3, 0, 2],
        ["nmod", "obj", "root", "punct"],
        ["she", "dog", "bark", "."],
    )
    scores = score([first, gold[1].tree, gold[2].tree], gold)
    assert scores == Scores(
        f1(9, 11), f1(8, 11), f1(10, 11), f1(10, 11), 100, 100, None, None, None
    )


def test_tags_and_features_count_apart_and_features_in_any_order(gold):
    def tagged(upos, xpos, features):
        return replace(
            gold[2].tree, upos=upos.split(), xpos=xpos.split(), features=features.split()
        )

    right = tagged("VERB PUNCT", "VB .", "Mood=Imp|VerbForm=Fin _")
    ours = tagged("NOUN PUNCT", "NN :", "VerbForm=Fin|Mood=Imp _")
    scores = score([ours], [gold[2]._replace(tree=right)])
    assert (scores.upos, scores.xpos, scores.features) == (50, 0, 100)
    ours = tagged("VERB PUNCT", "VB .", "Mood=Imp _")
    assert score([ours], [gold[2]._replace(tree=right)]).features == 50


def test_a_wrongly_split_word_also_fails_its_dependents(gold):
    first = Tree(["Her", "dog", "barks."], [2, 3, 0], ["nmod:poss", "nsubj", "root"])
    scores = score([first, gold[1].tree, gold[2].tree], gold)
    assert (scores.words, scores.las, scores.sentences) == (f1(9, 10), f1(8, 10), 100)


def test_a_wrong_sentence_break_keeps_the_arcs_that_are_right(gold):
    halves = [Tree(["Stop"], [0], ["root"]), Tree(["!"], [0], ["root"])]
    scores = score([gold[0].tree, gold[1].tree, *halves], gold)
    assert (scores.las, scores.sentences) == (f1(10, 11), f1(2, 4, 3))


def test_a_contraction_left_whole_costs_only_its_own_words(gold):
    words = ["Herbert", "geht", "zum", "Wochenmarkt"]
    second = Tree(words, [2, 0, 4, 2], ["nsubj", "root", "case", "obl"])
    scores = score([gold[0].tree, second, gold[2].tree], gold)
    assert (scores.words, scores.las, scores.sentences) == (f1(9, 10), f1(9, 10), 100)


@pytest.mark.parametrize("dropped", range(3))
def test_a_dropped_sentence_costs_only_its_own_words(gold, dropped):
    trees = [sentence.tree for number, sentence in enumerate(gold) if number != dropped]
    words = sum(map(len, trees))
    scores = score(trees, gold)
    assert (scores.las, scores.sentences) == (f1(words, words), f1(2, 2, 3))


def run(*arguments):
    return main(["score-parser", *map(str, arguments)])


def test_the_command_prints_a_table_or_json(treebank, capsys):
    assert run(treebank, "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["las"] > 85
    assert report["words_per_second"] > 0
    assert run(treebank) == 0
    assert capsys.readouterr().out.split()[:2] == ["LAS", f"{report['las']:.2f}"]


def test_the_command_reports_the_tags_that_the_treebank_has(capsys):
    assert run(ROOT / "examples/tagged.conllu", "--json") == 0
    report = json.loads(capsys.readouterr().out)
    assert report["upos"] > 50 and 0 < report["features"] < 100 and report["xpos"] is None
    assert run(ROOT / "examples/tagged.conllu") == 0
    assert re.search("UPOS +[0-9.]+\nXPOS +not in .*\nfeatures +[0-9]", capsys.readouterr().out)


@pytest.mark.parametrize(
    ("content", "message"), [("\n", "has no sentence"), ("Raw text.\n", "line 1: CoNLL-U has 10")]
)
def test_the_command_refuses_what_is_no_treebank(gold_file, capsys, content, message):
    gold_file.write_text(content)
    assert run(gold_file) == 1
    assert message in capsys.readouterr().err
