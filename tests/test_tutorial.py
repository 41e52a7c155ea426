"""The tutorial's commands run as they stand, but with a tiny model and one epoch."""

import json
import socket
import subprocess
import sys
from contextlib import chdir
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from step_datagen import read_pairs
from step_trainer import ModelCard
from step_trainer.decoding.documents import describe_sources
from step_trainer.labelling.pool import TextFiles, sentences_of
from tests.test_docs import BLOCK, ROOT, commands_in, output_of, text_of

EXAMPLE = ROOT / "examples/maintenance"


def reply_of(serve, curl):
    """Start the server on a free port, and send it curl's request."""
    _, address, data_flag, body = curl
    url = urlsplit(address)
    assert (url.hostname, data_flag, serve[-2:]) == ("127.0.0.1", "-d", ["--port", str(url.port)])
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, *serve[1:-1], str(port)]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            assert any(f"127.0.0.1:{port}".encode() in line for line in server.stderr)
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("POST", url.path, body)
            reply = json.load(connection.getresponse())
            connection.close()
        finally:
            server.terminate()
    return reply


def test_two_rounds_end_in_a_served_model(tiny_t5, tmp_path):
    blocks = BLOCK.findall(text_of(ROOT / "docs/tutorials/improving.md"))
    shell = "".join(block for _, language, block in blocks if language == "sh")
    *commands, serve, curl = commands_in(shell)
    short = ["--max-tokens", "4"]
    quicker = {"finetune": ["--model", str(tiny_t5), "--epochs", "1"]}
    quicker |= {"predict": short, "suggest": short, "run": short}
    with chdir(tmp_path):
        Path("examples").symlink_to(ROOT / "examples")
        for words in commands:
            if words[0] == "python":
                subprocess.run([sys.executable, *words[1:]], check=True)
            else:
                output_of(words + quicker.get(words[1], []))
        (answer,) = reply_of(serve, curl)["answers"]

    rounds = [pair for n in (1, 2) for pair in read_pairs(tmp_path / f"runs/round-{n}.tsv")]
    assert len(set(rounds) - set(read_pairs(EXAMPLE / "first.tsv"))) == 40
    assert "third" in text_of(tmp_path / "runs/log-test.html")
    assert len(answer["sentences"]) == 2 and "marks" in answer


def test_no_test_sentence_can_reach_training():
    test, first, notes = (
        dict(read_pairs(EXAMPLE / f"{n}.tsv")) for n in ("test", "first", "answers")
    )
    assert len(test) == len(first) == 30 and not test.keys() & (first.keys() | notes.keys())


def test_every_sentence_that_can_be_suggested_has_an_answer():
    sources = describe_sources([source for source, _ in read_pairs(EXAMPLE / "first.tsv")])
    card = ModelCard(finetuned=True, sources=sources)
    found = sentences_of(TextFiles([EXAMPLE / "notes"]).read(card, True), card, True)
    assert [sentence.source for sentence in found] == [*dict(read_pairs(EXAMPLE / "answers.tsv"))]
