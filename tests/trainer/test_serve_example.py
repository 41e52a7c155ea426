"""examples/serve.py, on loopback."""

import asyncio
import json
import socket
import subprocess
import sys
import threading
from http.client import HTTPConnection
from pathlib import Path

import pytest
from aiohttp.test_utils import TestClient as Client
from aiohttp.test_utils import TestServer as Server

from examples import serve
from step_trainer.decoding.searches import Hypothesis

SCRIPT = Path(serve.__file__)


@pytest.fixture
def copier(step_model):
    """It notes the size of each batch, and waits with its work until `go` is set."""
    model = step_model.copy()
    model.batches, model.go = [], threading.Event()
    model.go.set()

    def decode(inputs, settings):
        model.batches.append(len(inputs))
        assert model.go.wait(30)
        if any(model.codec.decode(example.source_ids) == "crash" for example in inputs):
            raise RuntimeError("a fault of the model's")
        return [[Hypothesis(example.source_ids, 0.0)] for example in inputs]

    model.decode = decode
    return model


def talk(model, conversation):
    """Run `conversation(post)`, where `post(body)` gives the status and the reply."""

    async def run():
        async with Client(Server(serve.make_app(model, {}), host="127.0.0.1")) as client:

            async def post(body):
                data = body if isinstance(body, bytes) else json.dumps(body).encode()
                response = await client.post("/predict", data=data)
                return response.status, await response.json()

            return await conversation(post)

    return asyncio.run(run())


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


def test_a_bad_input_fails_alone(copier):
    inputs = [
        "Owls hunt.\nMice hide.",
        7,
        "x9" * 9000,
        "",
        "crash",
        "half \ud800 a pair",
        "Cats nap.",
    ]
    status, reply = talk(copier, lambda post: post({"inputs": inputs}))
    document, number, long, empty, crash, _, last = reply["answers"]
    assert status == 200 and document == copier.answer(inputs[:1])[0].as_record()
    assert "not a string" in number["error"] and "failed" in crash["error"]
    assert long["error"].startswith("the input has more than 4096 tokens")
    assert (empty["output"], last["output"]) == ("", "Cats nap.")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"owls", 400),
        (b"\xff", 400),
        (b"[" * 50_000, 400),
        (["owls"], 400),
        ({"inputs": "owls"}, 400),
        ({"inputs": ["owl"] * 257}, 413),
        ({"inputs": ["owl " * 30_000]}, 413),
    ],
    ids=range(7),
)
def test_a_bad_request_is_refused_and_the_next_is_answered(copier, body, expected):
    async def conversation(post):
        return await post(body), await post({"inputs": ["owls"]})

    (status, refusal), (_, reply) = talk(copier, conversation)
    assert status == expected and refusal["error"]
    assert reply["answers"][0]["output"] == "owls"


def test_requests_that_wait_share_a_batch_and_too_many_are_refused(copier, monkeypatch):
    monkeypatch.setattr(serve, "MOST_WAITING_INPUTS", 5)
    copier.go.clear()

    async def conversation(post):
        first = asyncio.create_task(post({"inputs": ["first"]}))
        await until(lambda: copier.batches)
        others = [asyncio.create_task(post({"inputs": [f"owl {n}"]})) for n in range(6)]
        await until(lambda: any(task.done() for task in others))
        copier.go.set()
        return await asyncio.gather(first, *others)

    _, *replies = talk(copier, conversation)
    assert copier.batches == [1, 5]
    assert sorted(status for status, _ in replies) == [200] * 5 + [503]
    for number, (status, reply) in enumerate(replies):
        assert status == 503 or reply["answers"][0]["output"] == f"owl {number}"


def test_the_script_serves_on_loopback_until_it_is_stopped(step_folder, step_model):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = ["--model", step_folder, "--rule", "obj=rev", "--port", str(port)]
    with subprocess.Popen([sys.executable, SCRIPT, *flags], stderr=subprocess.PIPE) as server:
        try:
            assert f"http://127.0.0.1:{port}".encode() in server.stderr.readline()
            connection = HTTPConnection("127.0.0.1", port, timeout=60)
            connection.request("POST", "/predict", json.dumps({"inputs": ["Mary saw a cat"]}))
            (answer,) = json.load(connection.getresponse())["answers"]
            connection.close()
        finally:
            server.terminate()
    assert server.returncode == 0
    assert [answer["output"]] == step_model.predict(["Mary saw a cat"], {"obj": "rev"})
