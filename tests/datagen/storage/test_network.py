"""Inputs from a web server that fails in the ways that real ones do."""

import gzip
import io
import os
import shutil
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
import zstandard

from step_datagen import GenerateSettings, ParseSettings, Sentences, StepError, Trees, parse
from step_datagen.corpus.units import UnitReader
from step_datagen.parsers import trankit_back_end
from step_datagen.storage import network
from step_datagen.storage.text_files import read_text
from tests.datagen.cluster import PATIENCE_SECONDS, driver, free_port
from tests.datagen.storage.web_server import DROP

SMALL_UNITS = ParseSettings(unit_kb=1)
BUSY = 503, {"Retry-After": "0"}


@pytest.fixture
def bank(treebank):
    """A treebank of over a hundred units."""
    return treebank.read_bytes() * 300


@pytest.fixture
def expected(treebank, tmp_path_factory):
    return list(parse(treebank, tmp_path_factory.mktemp("local"))) * 300


@pytest.mark.parametrize(
    ("name", "pack", "encoding"),
    [
        ("a.conllu", bytes, None),
        ("a.conllu.gz?token=secret", gzip.compress, None),
        ("a.conllu.gz", gzip.compress, "gzip"),
        ("a.conllu", gzip.compress, "gzip"),
        ("a.conllu.gz", lambda data: gzip.compress(gzip.compress(data)), "gzip"),
        ("a.conllu.zst", lambda data: gzip.compress(zstandard.compress(data)), "gzip"),
        ("a.conllu.zst", zstandard.compress, None),
    ],
)
def test_a_file_is_read_quietly_with_one_request_a_pass(
    web, run, bank, expected, tmp_path, caplog, name, pack, encoding
):
    web.files[name.partition("?")[0]] = pack(bank)
    web.extra_headers = {"Content-Encoding": encoding} if encoding else {}
    done = run("parse", f"{web.url}/{name}", "--unit-kb", 1, "--out", tmp_path)
    assert done.status == 0 and "Traceback" not in done.err + caplog.text
    assert list(Trees(tmp_path)) == expected
    assert len(web.requests) == 3, "its size, its units, their trees"
    assert "secret" not in (tmp_path / "manifest.json").read_text()


@pytest.mark.parametrize("knows_ranges", [True, False])
@pytest.mark.parametrize(("name", "pack"), [("a.conllu", bytes), ("a.conllu.gz", gzip.compress)])
def test_passing_faults_are_retried_in_every_pass(
    web, bank, expected, tmp_path, name, pack, knows_ranges
):
    web.files[name], web.knows_ranges = pack(bank), knows_ranges
    web.fail(503, None, 502, DROP, DROP, 429, None, 500, DROP, 504)
    assert list(parse(f"{web.url}/{name}", tmp_path, SMALL_UNITS)) == expected
    assert len(web.requests) == 11


def test_the_wait_is_the_one_that_the_server_asks_for(web, monkeypatch, caplog):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    web.files["a.txt"] = b"text"
    web.fail((429, {"Retry-After": "17"}), 503, 503, (429, {"Retry-After": "soon"}))
    assert read_text(f"{web.url}/a.txt?key=secret") == "text"
    assert waits == [17, 0.002, 0.004, 0.008]
    assert "429 Too Many Requests. Trying again in 17 s" in caplog.text
    assert "secret" not in caplog.text


def test_a_spent_quota_is_waited_out(web, monkeypatch):
    waits = []
    monkeypatch.setattr(time, "sleep", waits.append)
    web.files["a.txt"] = b"text"
    web.fail(
        (503, {"RateLimit": '"resolvers";r=2999;t=250'}),
        (429, {"RateLimit": '"resolvers";r=0;t=287'}),
        (429, {"ratelimit": '"api";r=0;t=40', "Retry-After": "5"}),
        (429, {"RateLimit": "soon"}),
    )
    assert read_text(f"{web.url}/a.txt") == "text"
    assert waits == [0.001, 288, 41, 0.008]


def test_ray_workers_retry_too(web, bank, expected, tmp_path):
    web.files = {"a.conllu": bank[: len(bank) // 2], "b.conllu": bank[len(bank) // 2 :]}
    web.fail(None, None, BUSY, DROP, BUSY, BUSY, None, None, BUSY, DROP)
    inputs = [f"{web.url}/{name}" for name in web.files]
    flags = "--unit-kb", 16, "--workers", 2, "--out", tmp_path / "out"
    with driver("parse", *inputs, *flags, log=tmp_path / "log") as process:
        assert process.wait(PATIENCE_SECONDS) == 0, (tmp_path / "log").read_text()
    assert list(Trees(tmp_path / "out")) == expected


def test_a_lasting_fault_discards_no_work(web, bank, expected, tmp_path, monkeypatch):
    web.files["a.conllu"] = bank
    job, read = (f"{web.url}/a.conllu", tmp_path, SMALL_UNITS), UnitReader.read

    def interrupted(self, unit):
        if unit.number == 20:
            raise KeyboardInterrupt
        return read(self, unit)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(UnitReader, "read", interrupted)
        parse(*job)
    (tmp_path / "work/00000-00001.receipt").unlink()
    web.fail(None, None, *[503] * network.ATTEMPTS)
    with pytest.raises(StepError, match=r"503 Service Unavailable. Finished work is kept"):
        parse(*job)
    assert len(list(tmp_path.glob("work/*.receipt"))) == 19
    assert list(parse(*job)) == expected


@pytest.mark.parametrize(
    ("status", "cause", "requests"),
    [
        (401, "401 Unauthorized. Check the address and its token", 1),
        (403, "403 Forbidden", 1),
        (404, "no such file", 1),
        (429, "429 Too Many Requests", network.ATTEMPTS),
    ],
)
def test_an_error_gives_its_cause_and_no_secret(web, refused, tmp_path, status, cause, requests):
    web.fault = lambda request: status
    url = web.url.replace("://", "://me:secret@") + "/a.txt?token=secret"
    message = refused("parse", url, "--out", tmp_path)
    assert cause in message and f"{web.url}/a.txt" in message and "secret" not in message
    assert len(web.requests) == requests


def test_other_messages_show_no_secret_either(web, refused, tmp_path, caplog):
    web.files = {
        "a.conllu": b"1\tword\n",
        "a.jsonl": b"{\n",
        "a.txt.gz": gzip.compress(b"a b")[:-9],
    }
    urls = [f"{web.url}/{name}" for name in web.files]
    for url in *urls, f"http://127.0.0.1:{free_port()}/a.txt":
        message = refused("parse", f"{url}?token=secret", "--out", tmp_path)
        assert url in message and "secret" not in message + caplog.text
    assert "Connection refused" in message


@pytest.mark.parametrize(
    "url", ["https://secret@h/a.txt", "https://me:p@secret@h/a.txt", "https://h/a b.txt?k=secret"]
)
def test_no_form_of_secret_gets_into_a_message(url):
    message = str(StepError(f"{url}, line 3: bad"))
    assert "secret" not in message and message.endswith(".txt, line 3: bad")


def test_a_file_that_changes_between_two_requests_is_refused(web):
    web.files["a.txt"] = b"word " * 1000

    def changing(request):
        web.extra_headers = {"ETag": len(web.requests)}
        return DROP

    web.fault = changing
    with pytest.raises(StepError, match="changed while it was being read"):
        read_text(f"{web.url}/a.txt")


def test_the_proxy_variables_are_used(web, monkeypatch):
    far = f"127.0.0.1:{free_port()}"
    monkeypatch.setenv("HTTP_PROXY", web.url)
    monkeypatch.setenv("HTTPS_PROXY", web.url)
    web.files["a.txt"] = b"through the proxy"
    assert read_text(f"http://{far}/a.txt") == "through the proxy"
    web.fail(407)
    with pytest.raises(StepError, match="407"):
        read_text(f"https://{far}/a.txt")
    assert (web.requests[-1].command, web.requests[-1].path) == ("CONNECT", far)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with pytest.raises(StepError, match="Connection refused"):
        read_text(f"http://{far}/a.txt")


def test_a_folder_is_read_from_the_web(web, parsed):
    web.files = {f"trees/{file.name}": file.read_bytes() for file in parsed.iterdir()}
    web.fail(503, None, DROP)
    assert list(Trees(f"{web.url}/trees")) == list(Trees(parsed))


def test_pretraining_resumes_without_its_remote_text(web, treebank, tmp_path):
    web.files["a.conllu"] = treebank.read_bytes()
    local = Path(shutil.copy(treebank, tmp_path))

    def fingerprint(name="a.conllu?part=1"):
        inputs = [f"{web.url}/{name}", local]
        return Sentences(inputs, GenerateSettings(), tmp_path / "trees").fingerprint

    first = fingerprint()
    web.fault = lambda request: 401
    assert fingerprint() == first
    with pytest.raises(StepError, match="401"):
        fingerprint("a.conllu?part=2")
    local.write_bytes(treebank.read_bytes() * 2)
    with pytest.raises(StepError, match="401"):
        fingerprint()
    local.unlink()
    assert fingerprint() == first


def from_the_hub(web, path, out):
    """The Hub's address is read on import, so this takes a process."""
    hub = {"HF_ENDPOINT": web.url, "HF_TOKEN": "hf_secret", "HF_HUB_OFFLINE": "0"}
    command = [sys.executable, "-m", "step_datagen", "parse", f"hf://datasets/lab/corpus/{path}"]
    flags = "--workers", "1", "--unit-kb", "1", "--out", out
    return subprocess.run([*command, *flags], env=os.environ | hub, capture_output=True, text=True)


def test_a_file_on_the_hub_takes_one_request_a_pass(web, bank, expected, tmp_path):
    web.files["a.conllu"] = bank
    spent, later = (429, {"RateLimit": '"api";r=0;t=1'}), (429, {"Retry-After": "0"})
    web.fail(spent, BUSY, None, later, when=lambda request: "/lab/corpus" in request.path)
    done = from_the_hub(web, "*.conllu", tmp_path)
    assert done.returncode == 0, done.stderr
    assert "429 Too Many Requests. Trying again in 2 s" in done.stderr
    assert list(Trees(tmp_path)) == expected
    downloads = [request for request in web.requests if "/resolve/" in request.path]
    assert [request.headers["Authorization"] for request in downloads] == ["Bearer hf_secret"] * 2


@pytest.mark.parametrize(("fault", "cause"), [(401, "hf auth login"), (BUSY, "503 Service")])
def test_an_error_of_the_hub_gives_its_cause(web, tmp_path, fault, cause):
    web.fault = lambda request: fault
    error = from_the_hub(web, "a.conllu", tmp_path).stderr
    assert cause in error.splitlines()[-1] and "no such file" not in error and "secret" not in error


def test_trankits_model_is_unpacked_beside_its_marker(web, tmp_path, monkeypatch):
    monkeypatch.setattr(trankit_back_end, "MODELS_URL", web.url)
    folder = tmp_path / "xlm-roberta-base" / "welsh"
    with pytest.raises(StepError, match=r"cannot fetch trankit's model welsh .*no such file"):
        trankit_back_end.download_model(folder)
    assert not folder.exists()
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("welsh.tagger.mdl", "weights")
    web.files["xlm-roberta-base/welsh.zip"] = packed.getvalue()
    trankit_back_end.download_model(folder)
    assert {file.name for file in folder.iterdir()} == {"welsh.tagger.mdl", "welsh.downloaded"}
