import os
from pathlib import Path

import pytest
from hypothesis import settings

# Tests run side by side, one to a core.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent


def pytest_make_parametrize_id(val, argname):
    # Packed bytes hold the time, and all of pytest's workers must give a test the same name.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    os.environ.setdefault("STEP_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def shared():
    """The folder beside the checkout that holds the corpora and benchmarks."""
    folder = ROOT.parent / "shared"
    if not folder.is_dir():
        pytest.skip("needs real corpora and benchmarks in ../shared/data; see docs/contributing.md")
    return folder


@pytest.fixture(scope="session")
def treebank():
    """Twelve short sentences, model-labelled."""
    return ROOT / "examples" / "sentences.conllu"


@pytest.fixture(scope="session")
def sample_text():
    return ROOT / "examples" / "sample.txt"


@pytest.fixture(scope="session")
def tiny_t5(tmp_path_factory):
    """The folder of a tiny random T5 with t5-small's tokenizer."""
    import torch
    from transformers import AutoTokenizer, T5Config, T5ForConditionalGeneration

    folder = tmp_path_factory.mktemp("tiny-t5")
    config = T5Config(
        d_model=16, d_kv=8, d_ff=32, num_layers=2, num_heads=2, decoder_start_token_id=0
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        T5ForConditionalGeneration(config).save_pretrained(folder)
    AutoTokenizer.from_pretrained("google-t5/t5-small").save_pretrained(folder)
    return folder


@pytest.fixture
def web(monkeypatch):
    """A misbehaving server, with short waits between our attempts."""
    from step_datagen.storage import network
    from tests.datagen.storage.web_server import serving

    monkeypatch.setattr(network, "FIRST_WAIT_SECONDS", 0.001)
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)
    with serving() as server:
        yield server
