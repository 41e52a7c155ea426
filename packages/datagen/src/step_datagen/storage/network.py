"""Reading over a network: which failures pass, how they are retried, and web files as streams."""

import io
import logging
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from http import HTTPStatus
from typing import Any, TypeVar

from step_datagen.errors import StepError, without_secrets

Result = TypeVar("Result")

ATTEMPTS = 8
FIRST_WAIT_SECONDS = 1.0
"""It doubles with each attempt, unless the server asks for another."""

_LONGEST_WAIT_SECONDS = 600
_TIMEOUT_SECONDS = 60, 300
_PASSING_STATUSES = 408, 425, 429, 500, 502, 503, 504
# By name, since the Hub's client has changed its HTTP library more than once.
_PASSING_ERRORS = {"ConnectionError", "ProtocolError", "Timeout", "TimeoutError", "TransportError"}
_MISSING = FileNotFoundError, NotADirectoryError
_SKIPPED_BYTES = 1 << 20

logger = logging.getLogger(__name__)


def is_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_streamed(url: str) -> bool:
    """Whether the file is read by `WebFile`."""
    return is_web(url) or url.startswith("hf://")


def with_retries(url: str, attempt: Callable[[], Result]) -> Result:
    """What `attempt` returns. It is called again after a failure that may pass."""
    if not is_streamed(url):  # An object store's own library retries.
        return attempt()
    import tenacity

    def seconds(state: Any) -> float:
        response = _response(state.outcome.exception())
        if response is not None and (asked := _waits_asked_for(response)):
            return min(max(asked), _LONGEST_WAIT_SECONDS)
        return tenacity.wait_exponential(FIRST_WAIT_SECONDS)(state)

    def announce(state: Any) -> None:
        problem = f"{url}: {_cause(state.outcome.exception())}"
        logger.warning(
            "%s. Trying again in %.0f s.", without_secrets(problem), state.upcoming_sleep
        )

    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(ATTEMPTS),
        wait=seconds,
        before_sleep=announce,
        reraise=True,
    )(attempt)


@contextmanager
def reporting_read_errors(url: str, keep_missing: bool = False) -> Iterator[None]:
    """Raise any failure as a `StepError`. Each remote file system has exceptions of its own.

    With `keep_missing`, a missing file raises `FileNotFoundError`.
    """
    try:
        yield
    except StepError:
        raise
    except Exception as error:
        status = _status(error)
        if status == 404 or (not status and isinstance(error, _MISSING)):
            kind = FileNotFoundError if keep_missing else StepError
            raise kind(without_secrets(f"{url}: no such file or folder")) from None
        cure = ""
        if status in (401, 403) and url.startswith("hf://"):
            cure = ". Check the name, and log in with `hf auth login`."
        elif status in (401, 403):
            cure = ". Check the address and its token."
        elif _may_pass(error):
            cure = ". Finished work is kept: run the same command again later."
        # Not chained, since a library's message may show the URL's secrets.
        raise StepError(f"cannot read {url}: {_cause(error)}{cure}") from None


class WebFile(io.RawIOBase):
    """The stored bytes of a web address, from one request. A dropped one goes on where it ended."""

    def __init__(self, url: str, address: str, headers: Mapping[str, str]) -> None:
        """`url` is what the user named, and `address` is where its bytes are."""
        self._url = url
        self._address = address
        self._headers = headers
        self._response: Any = None
        self._position = 0
        self._received = 0
        """Where in the file the open response stands. A seek may have moved `_position` on."""
        self.headers: Mapping[str, str] = {}
        """Those of the first response."""
        self.longest_skip = math.inf
        """Past this many bytes, a seek asks anew and does not read on."""

    def connect(self) -> None:
        with_retries(self._url, self._request)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_END:
            offset += int(self.headers["Content-Length"])
        elif whence == io.SEEK_CUR:
            offset += self._position
        if not 0 <= offset - self._received <= self.longest_skip:
            self._hang_up()
        self._position = offset
        return offset

    def readinto(self, buffer: Any) -> int:
        data = with_retries(self._url, lambda: self._read(len(buffer)))
        buffer[: len(data)] = data
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _read(self, most: int) -> bytes:
        if self._response is None:
            self._request()
        try:
            # Reading on is cheaper than a new request, of which servers allow only so many.
            while self._received < self._position:
                if not self._receive(min(self._position - self._received, _SKIPPED_BYTES)):
                    return b""
            data = self._receive(most)
        except Exception:
            self._hang_up()
            raise
        self._position += len(data)
        return data

    def _receive(self, most: int) -> bytes:
        data: bytes = self._response.raw.read1(most, decode_content=False)
        self._received += len(data)
        return data

    def _request(self) -> None:
        import requests

        headers = dict(self._headers)
        if self._position:
            headers["Range"] = f"bytes={self._position}-"
        response = requests.get(
            self._address, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS
        )
        if not response.ok:
            response.close()
            response.raise_for_status()
        self.headers = self.headers or response.headers
        if any(response.headers.get(n) != self.headers.get(n) for n in ("ETag", "Last-Modified")):
            response.close()
            raise StepError(f"{self._url} changed while it was being read")
        self._response = response
        # A server that knows no ranges sends the whole file.
        is_partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
        self._received = self._position if is_partial else 0

    def _hang_up(self) -> None:
        if self._response is not None:
            self._response.close()
        self._response = None
        self._received = 0


def _response(error: BaseException) -> Any:
    """The HTTP response behind an error. The Hub's file system turns a 401 into a missing file."""
    for source in error, error.__cause__:
        response = getattr(source, "response", None)
        if hasattr(response, "status_code"):
            return response
    return None


def _status(error: BaseException) -> int | None:
    return getattr(_response(error), "status_code", None)


def _waits_asked_for(response: Any) -> list[float]:
    """In seconds, from the headers `Retry-After` and `RateLimit`."""
    from huggingface_hub.utils import parse_ratelimit_headers  # type: ignore[attr-defined]
    from urllib3 import Retry
    from urllib3.exceptions import InvalidHeader

    waits = []
    with suppress(InvalidHeader):
        waits.append(Retry().parse_retry_after(response.headers.get("Retry-After", "")))
    # The Hub describes the quota in every answer, also when much of it is left.
    quota = parse_ratelimit_headers(response.headers)
    if quota and not quota.remaining:
        waits.append(quota.reset_in_seconds + 1)  # It is rounded to whole seconds.
    return waits


def _may_pass(error: BaseException) -> bool:
    if status := _status(error):
        return status in _PASSING_STATUSES
    kinds = {kind.__name__ for kind in type(error).__mro__}
    return bool(kinds & _PASSING_ERRORS) and not kinds & {"SSLError", "ProxyError"}


def _cause(error: BaseException) -> str:
    if status := _status(error):
        phrase = next((known.phrase for known in HTTPStatus if known == status), "")
        return f"the server answers {status} {phrase}".rstrip()
    # requests wraps the reason in several layers.
    while error.__context__ and type(error).__module__.startswith(("requests", "urllib3")):
        error = error.__context__
    return str(error) or type(error).__name__
