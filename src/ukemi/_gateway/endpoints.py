"""What the gateway serves, and the errors that it makes itself."""

from __future__ import annotations

from typing import NamedTuple

from ukemi._wire.chat import CHAT
from ukemi._wire.messages import MESSAGES
from ukemi._wire.responses import RESPONSES
from ukemi._wire.wire import Wire


class Endpoint(NamedTuple):
    path: str  # below /v1
    wire: Wire  # the format of its errors, and of its requests if it generates
    generates: bool = False  # the others are retried, but never changed or sent to another model
    method: str = "POST"


MODELS = Endpoint("/models", CHAT, method="GET")
ENDPOINTS = {
    f"/v1{endpoint.path}": endpoint
    for endpoint in (
        Endpoint("/chat/completions", CHAT, generates=True),
        Endpoint("/responses", RESPONSES, generates=True),
        Endpoint("/messages", MESSAGES, generates=True),
        Endpoint("/embeddings", CHAT),
        Endpoint("/responses/input_tokens", RESPONSES),
        Endpoint("/responses/compact", RESPONSES),
        Endpoint("/messages/count_tokens", MESSAGES),
        MODELS,
    )
}


class Refused(Exception):
    """The gateway itself turns a request away. If that is `passing`, the client is welcome to retry."""

    def __init__(self, status: int, message: str, *, code: str | None = None, passing: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.passing = passing
