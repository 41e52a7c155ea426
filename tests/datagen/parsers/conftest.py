import pytest

from step_datagen.parsers import load_parser
from step_datagen.parsers.treebank import read_treebank


@pytest.fixture(scope="session")
def embedded():
    return load_parser("embedded", None)


@pytest.fixture(scope="session")
def ewt_dev(shared):
    return read_treebank(shared / "data/ud-ewt/en_ewt-ud-dev.conllu.gz")


@pytest.fixture(scope="session")
def prose():
    return [
        "The ferry left at six, although the captain hadn't seen the forecast. Nobody minded.",
        "Prices (from $12.50) include tea, coffee and a map of the island!",
        "Why do gulls follow boats? Dr. Okafor, who studies them, says that they're just hungry.",
        "Opening hours",
    ]
