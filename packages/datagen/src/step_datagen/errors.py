"""The errors that a user can mend."""

import re

_LOGIN = re.compile(r"(https?://)[^\s/]*@")
_QUERY = re.compile(r"(?<=\S)\?(?=[\w=])\S*?(?=[,:.')]*(?:\s|$))")


class StepError(Exception):
    """A user's mistake. The message names the cause and the cure, and needs no traceback."""

    def __init__(self, *parts: object) -> None:
        super().__init__(*(without_secrets(p) if isinstance(p, str) else p for p in parts))


def without_secrets(text: str) -> str:
    """`text` without the passwords and the queries of its URLs, which may hold a token."""
    return _QUERY.sub("", _LOGIN.sub(r"\1", text)) if re.search("https?://", text) else text
