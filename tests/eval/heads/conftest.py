import itertools

import pytest

import step_trainer
from step_datagen import read_trees
from step_eval.heads.find import find_heads
from step_eval.heads.probing.instances import InstanceMaker
from step_eval.heads.settings import FindSettings
from tests.eval.heads.step_models import untrained_step_model, wire
from treeops import to_conllu


@pytest.fixture(scope="session")
def trees(treebank):
    return list(read_trees(treebank))


@pytest.fixture(scope="session")
def corpus(trees, tmp_path_factory):
    """The twelve sentences ten times over; each copy draws other rules."""
    path = tmp_path_factory.mktemp("corpus") / "corpus.conllu"
    path.write_text("".join(map(to_conllu, trees * 10)))
    return path


@pytest.fixture(scope="session")
def random_step(tiny_t5, trees, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "random"
    untrained_step_model(step_trainer.load(tiny_t5, "cpu"), trees).save(folder)
    return folder


@pytest.fixture(scope="session")
def wired_step(random_step):
    wire(step_trainer.load(random_step, "cpu")).save(random_step.parent / "wired")
    return random_step.parent / "wired"


@pytest.fixture(scope="session")
def wired_heads(wired_step, corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("heads")
    find_heads(wired_step, corpus, folder, FindSettings())
    return folder


@pytest.fixture(scope="session")
def model(random_step):
    return step_trainer.load(random_step, "cpu")


@pytest.fixture(scope="session")
def instances(model, trees):
    """With sentences and prefixes of different lengths."""
    maker = InstanceMaker(model)
    seeds = map(str, itertools.count())
    return [maker.make(tree, maker.random_rules(tree, next(seeds))) for tree in trees]
