import json
from types import SimpleNamespace

import pytest

from step_datagen import GenerateSettings, generate, parse
from step_datagen.cli import main


@pytest.fixture
def run(capfd):
    """Run `step-datagen` in this process."""

    def run(*arguments):
        capfd.readouterr()
        status = main([str(argument) for argument in arguments])
        out, err = capfd.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def refused(run):
    """The message of a command that must fail."""

    def refused(*arguments):
        done = run(*arguments)
        assert done.status == 1
        return done.err.rpartition("step-datagen: error: ")[2]

    return refused


@pytest.fixture(scope="session")
def t5_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained("google-t5/t5-base")


@pytest.fixture(scope="session")
def c4(shared):
    return shared / "data/c4/c4-validation.head550.json.gz"


@pytest.fixture(scope="session")
def documents(sample_text):
    return sample_text.read_text().splitlines()


@pytest.fixture(scope="session")
def corpus(documents, tmp_path_factory):
    """The sample text as C4 would store it."""
    path = tmp_path_factory.mktemp("corpus") / "corpus.jsonl"
    path.write_text("".join(json.dumps({"text": text, "url": "-"}) + "\n" for text in documents))
    return path


@pytest.fixture(scope="session")
def parsed(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("parsed") / "trees"
    parse(corpus, folder, workers=1)
    return folder


@pytest.fixture(scope="session")
def generated(parsed, tmp_path_factory):
    folder = tmp_path_factory.mktemp("generated") / "step"
    generate(parsed, folder, GenerateSettings(held_out=0.1), workers=1)
    return folder
