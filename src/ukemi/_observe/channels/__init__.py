"""One module for each type of channel, with a `sender(name, channel, journal)` that refuses wrong settings."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ukemi import _settings
from ukemi._diagnosis.redact import remember_secret
from ukemi._settings.notifications import Channel


class Message(NamedTuple):
    id: str  # the same at each try
    type: str
    data: dict[str, Any]
    at: float


class Sender(NamedTuple):
    send: Callable[[Sequence[Message]], None]  # several only if `merges` has the start of their type
    pause_s: float = 0.0  # between two deliveries
    merges: tuple[str, ...] = ()


class NotDelivered(Exception):
    """`evidence` is what `diagnose` takes. `final` overrules the diagnosis on whether to try again."""

    def __init__(self, evidence: object, *, final: bool | None = None) -> None:
        self.evidence, self.final = evidence, final


def url_of(name: str, channel: Channel) -> str:
    """The tokens in it are masked from now on, since errors quote parts of a URL."""
    url = channel.url or _settings.secret(channel.url_env or "", needed_by=f"[notifications.{name}]")
    for part in re.findall(r"[\w-]{16,}", url):
        remember_secret(part)
    return url
