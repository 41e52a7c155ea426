"""A model behind an HTTP endpoint: `python examples/serve.py --model runs/passive`.

POST /predict takes `{"inputs": ["A text.", ...]}`. It returns `{"answers": [...]}`, with the record
of `step-train predict --json` for each input, or else `{"error": ...}` in its place.
"""

import argparse
import asyncio
import logging
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from aiohttp import web

from step_datagen import StepError
from step_trainer import Model, load
from treeops import TreeopsError, parse_rules

MOST_REQUEST_BYTES = 100_000
MOST_INPUTS_IN_A_REQUEST = 256
MOST_INPUTS_IN_A_BATCH = 128
MOST_WAITING_INPUTS = 2048

Record = dict[str, Any]

log = logging.getLogger("serve")


class Waiting(NamedTuple):
    text: str
    answer: asyncio.Future[Record]


class Batcher:
    """Answers together the inputs that came while the model was busy, whoever sent them."""

    def __init__(self, model: Model, rules: Mapping[str, str]) -> None:
        self._model = model
        self._rules = rules
        self._queue: asyncio.Queue[Waiting] = asyncio.Queue()

    def has_room_for(self, inputs: int) -> bool:
        return self._queue.qsize() + inputs <= MOST_WAITING_INPUTS

    def submit(self, text: object) -> asyncio.Future[Record]:
        answer: asyncio.Future[Record] = asyncio.get_running_loop().create_future()
        if isinstance(text, str):
            self._queue.put_nowait(Waiting(text, answer))
        else:
            answer.set_result({"error": "the input is not a string"})
        return answer

    async def run(self) -> None:
        while True:
            batch = [await self._queue.get()]
            while len(batch) < MOST_INPUTS_IN_A_BATCH and not self._queue.empty():
                batch.append(self._queue.get_nowait())
            # In a thread, so that the server goes on taking requests.
            records = await asyncio.to_thread(self._records, [waiting.text for waiting in batch])
            for waiting, record in zip(batch, records, strict=True):
                if not waiting.answer.cancelled():
                    waiting.answer.set_result(record)

    def _records(self, texts: list[str]) -> list[Record]:
        """A batch that fails is halved, until the input that is to blame stands alone."""
        if len(texts) == 1:
            return [self._record(texts[0])]
        try:
            return [answer.as_record() for answer in self._model.answer(texts, self._rules)]
        except Exception:
            half = len(texts) // 2
            return self._records(texts[:half]) + self._records(texts[half:])

    def _record(self, text: str) -> Record:
        try:
            (answer,) = self._model.answer({"the input": text}, self._rules)
        except StepError as error:
            return {"error": str(error)}
        except Exception:
            log.exception("the model failed on an input")
            return {"error": "the model failed on this input"}
        return answer.as_record()


def make_app(model: Model, rules: Mapping[str, str]) -> web.Application:
    batcher = Batcher(model, rules)

    async def predict(request: web.Request) -> web.Response:
        try:
            body = await request.json()
        except web.HTTPRequestEntityTooLarge:
            return refusal(413, f"a request may have {MOST_REQUEST_BYTES:,} bytes")
        except (ValueError, LookupError, RecursionError):
            return refusal(400, "the request is not JSON in UTF-8")
        inputs = body.get("inputs") if isinstance(body, dict) else None
        if not isinstance(inputs, list):
            return refusal(400, 'send {"inputs": ["A text.", ...]}')
        if len(inputs) > MOST_INPUTS_IN_A_REQUEST:
            return refusal(413, f"a request may have {MOST_INPUTS_IN_A_REQUEST} inputs")
        if not batcher.has_room_for(len(inputs)):
            return refusal(503, "too many inputs are waiting; try again later")
        answers = await asyncio.gather(*map(batcher.submit, inputs))
        return web.json_response({"answers": answers})

    async def health(_: web.Request) -> web.Response:
        return web.json_response({"status": "ok"})

    async def batching(_: web.Application) -> AsyncIterator[None]:
        task = asyncio.create_task(batcher.run())
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    app = web.Application(client_max_size=MOST_REQUEST_BYTES)
    app.add_routes([web.post("/predict", predict), web.get("/health", health)])
    app.cleanup_ctx.append(batching)
    return app


def refusal(status: int, reason: str) -> web.Response:
    return web.json_response({"error": reason}, status=status)


def main() -> None:
    parser = argparse.ArgumentParser(description="Serve a model over HTTP.")
    parser.add_argument("--model", required=True, metavar="NAME|PATH")
    parser.add_argument(
        "--rule", action="append", default=[], metavar="REL=OP", help="for a pre-trained model"
    )
    parser.add_argument("--host", default="127.0.0.1", help="default: this machine alone")
    parser.add_argument("--port", type=int, default=8000, help="default: 8000")
    flags = parser.parse_args()
    try:
        model = load(flags.model, bare=True)
        rules = parse_rules(flags.rule, model.card.operations or None, model.card.edits)
        # Wrong rules stop the server here, and no user waits for the weights to be repacked.
        model.answer(["This is a test."] * 32, rules, max_tokens=8)
        app = make_app(model, rules)
        web.run_app(app, host=flags.host, port=flags.port, print=announce)
    except (StepError, TreeopsError, OSError) as error:
        sys.exit(f"Error: {error}")


def announce(message: str) -> None:
    print(message, file=sys.stderr)


if __name__ == "__main__":
    main()
