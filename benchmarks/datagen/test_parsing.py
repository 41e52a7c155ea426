"""The embedded parser beside spaCy's stock `efficiency` pipeline, on raw text and one core.

The stock pipeline is trained for 100 steps only, and kept in pytest's cache: its speed comes from
its architecture and its labels, and its accuracy is not used.
"""

import json
import time

import pytest
import spacy

from step_datagen import train_parser
from step_datagen.parsers import load_parser
from step_datagen.parsers.scoring import paragraphs, score
from step_datagen.parsers.treebank import read_treebank
from step_datagen.storage.text_files import read_lines
from tests.datagen.parsers.stock_pipeline import train_stock_pipeline

ROUNDS = 3


@pytest.fixture(scope="module")
def stock(request, shared):
    folder = request.config.cache.mkdir("stock-pipeline") / spacy.__version__
    if not folder.exists():
        train = read_treebank(shared / "data/ud-ewt/en_ewt-ud-train.conllu.gz")
        train_stock_pipeline(train, folder.with_name("unfinished"), steps=100)
        folder.with_name("unfinished").rename(folder)
    return spacy.load(folder)


def race(benchmark, stock, texts):
    """The embedded parser's trees and figures. The two take turns, and their best rounds count."""
    parser, stock_seconds = load_parser("embedded", None), []

    def run_stock():
        started = time.perf_counter()
        list(stock.pipe(texts))
        stock_seconds.append(time.perf_counter() - started)

    trees = benchmark.pedantic(lambda: list(parser.parse(texts)), setup=run_stock, rounds=ROUNDS)
    words, seconds = sum(map(len, trees)), benchmark.stats["min"]
    benchmark.extra_info.update(
        words_per_second=round(words / seconds),
        stock_words_per_second=round(words / min(stock_seconds)),
        ratio=round(min(stock_seconds) / seconds, 2),
    )
    return trees, benchmark.extra_info


def test_ewt_dev(benchmark, stock, shared, capsys):
    gold = read_treebank(shared / "data/ud-ewt/en_ewt-ud-dev.conllu.gz")
    trees, figures = race(benchmark, stock, list(paragraphs(gold)))
    figures["las"] = round(score(trees, gold).las, 2)
    with capsys.disabled():
        print(f"\nparsing EWT dev: {figures}")
    assert figures["las"] >= 80
    assert figures["ratio"] >= 1.3


def test_c4(benchmark, stock, shared, capsys):
    documents = read_lines(shared / "data/c4/c4-validation.head550.json.gz")[:100]
    lines = [line for document in documents for line in json.loads(document)["text"].split("\n")]
    _, figures = race(benchmark, stock, [" ".join(line.split()) for line in lines if line.strip()])
    with capsys.disabled():
        print(f"\nparsing C4: {figures}")
    assert figures["ratio"] >= 1.3


def test_a_french_parser_with_default_flags(shared, tmp_path, capsys):
    train, dev = (shared / f"data/ud-sequoia/fr_sequoia-ud-{n}.conllu.gz" for n in ("train", "dev"))
    scores = train_parser(train, tmp_path, dev=dev)
    with capsys.disabled():
        print(f"\nFrench: {scores}")
    assert scores["las"] >= 80
