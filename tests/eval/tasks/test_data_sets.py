"""Downloads, against a server on loopback. The live addresses are never tried."""

import dataclasses
import gzip
import hashlib
import io
import logging
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from step_datagen import StepError
from step_eval.tasks import data_sets
from step_eval.tasks.catalog import TASKS
from step_eval.tasks.data_sets import DataFiles


@pytest.fixture
def server(monkeypatch, tmp_path):
    """Serves `server.files` in place of the origin, and lists `server.requests`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            if (body := server.files.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *arguments):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests = {}, []
        monkeypatch.setattr(data_sets, "ORIGIN", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("STEP_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def archive(server):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as file:
        file.writestr("data/ATP/train.tsv", "bees make honey\thoney is made by bees\n")
    pinned = data_sets.styleptb_file("ATP/train.tsv")
    server.files[pinned.address] = packed.getvalue()
    return dataclasses.replace(pinned, sha256=hashlib.sha256(packed.getvalue()).hexdigest())


def test_a_file_is_downloaded_once_with_its_credit_and_terms(server, archive, caplog):
    caplog.set_level(logging.INFO, "step_eval")
    data_sets._credit_once.cache_clear()
    for _ in range(2):
        assert DataFiles().read(archive) == "bees make honey\thoney is made by bees\n"
    assert server.requests == [f"/{archive.address}"]
    assert caplog.text.count("Lyu, Liang") == 1
    assert "CC BY 4.0" in caplog.text


def test_other_bytes_than_the_pinned_ones_are_refused_and_not_kept(server, archive, tmp_path):
    server.files[archive.address] += b"x"
    with pytest.raises(StepError, match=r"Cannot download StylePTB.*SHA256.*--data"):
        DataFiles().read(archive)
    assert list((tmp_path / "cache/benchmarks").iterdir()) == []


def test_a_damaged_cache_is_fetched_again(server, archive, tmp_path):
    text = DataFiles().read(archive)
    next((tmp_path / "cache/benchmarks").iterdir()).write_bytes(b"cut")
    assert DataFiles().read(archive) == text
    assert len(server.requests) == 2


def test_a_dead_address_gets_a_message(server):
    with pytest.raises(StepError, match=r"Cannot download CoNLL-2000.*404.*--data"):
        DataFiles().read(data_sets.CONLL_TEST)


def test_the_published_files_pass_their_pins_and_slog_stays_encrypted(server, shared, tmp_path):
    local = shared / "data"
    secret = data_sets.SLOG_GENERALIZATION
    server.files[secret.address] = (local / secret.local).read_bytes()
    for file in (data_sets.CONLL_TRAIN, data_sets.CONLL_TEST, data_sets.SLOG_TRAIN):
        server.files[file.address] = gzip.decompress((local / f"{file.local}.gz").read_bytes())
    for task in (TASKS["chunking"], TASKS["slog"]):
        assert task.load(DataFiles()).fingerprint == task.fingerprint
    cached = {path.read_bytes() for path in (tmp_path / "cache/benchmarks").iterdir()}
    assert cached == set(server.files.values())


@pytest.mark.parametrize(
    ("task", "files", "message"),
    [
        ("chunking", {}, "has no conll2000/train.txt"),
        ("chunking", {"conll2000/train.txt": "a DT B-NP\ncat NN\n"}, "line 2: expected 3 columns"),
        ("passivization", {"styleptb/ATP/train.tsv": "\n"}, "train.tsv is empty"),
        (
            "slog",
            {"slog/varfree_LF/train.tsv": "a\ta\tprimitive", "slog/generalization_sets.zip": "cut"},
            "generalization_sets.zip: cannot read",
        ),
    ],
)
def test_a_faulty_local_copy_gets_a_message_and_no_download(server, tmp_path, task, files, message):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    with pytest.raises(StepError, match=message):
        TASKS[task].load(DataFiles(tmp_path))
    assert server.requests == []
