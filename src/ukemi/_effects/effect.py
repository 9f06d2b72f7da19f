"""What the ledger is handed, and what it hands back."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from ukemi._cascade.events import DEFAULT_WORKSPACE
from ukemi._cascade.steps import Steps
from ukemi._journal.codec import Codec, canonical
from ukemi.errors import FatalError, NotPerformed

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from ukemi._effects.attempt import Attempt


class KeyConflict(FatalError):
    """The key already stands for a call with other arguments. Nothing was run."""


@dataclass(slots=True, kw_only=True)
class Effect:
    """One call of a tool with a business key. Raises `NotJson` if the key or the arguments cannot be recorded."""

    tool: str
    key: Any
    arguments: Mapping[str, Any]
    body: Callable[[Attempt], Steps[Any]]
    codec: Codec = field(default_factory=Codec)
    workspace: str = DEFAULT_WORKSPACE
    run_id: str = ""
    task_id: str | None = None

    reconcile: Callable[[str], Steps[Any]] | None = None  # is given the idempotency key
    settle: float = 0.0
    keep: float | None = None
    idempotent: bool = False

    timeout: float | None = None  # the body's own, which the body enforces
    deadline: float | None = None  # the caller's, by `_clock.active.now()`

    approve: Callable[[], Steps[None]] | None = None  # raises to keep the intent from being written
    fence: Callable[[Connection], None] | None = None  # the same, inside the intent's transaction
    passes: Callable[[Exception], bool] = lambda _: False  # control flow, which is recorded and then raised as it is
    notify: Callable[[str, str, dict[str, Any]], None] | None = None  # an event's name, message and data

    id: str = field(init=False)
    key_json: str = field(init=False)
    arguments_json: str = field(init=False)
    arguments_digest: str = field(init=False)
    in_doubt: bool = field(init=False, default=False)  # when `perform` raised: it may have happened

    def __post_init__(self) -> None:
        self.key_json = canonical(self.key)
        self.arguments_json = canonical(self.arguments)
        self.arguments_digest = _digest(self.arguments_json)
        self.id = _digest(canonical([self.workspace, self.tool, self.key_json]))

    def tell(self, name: str, message: str) -> None:
        if self.notify:
            try:
                self.notify(name, message, {"effect_id": self.id})
            except Exception:
                import logging

                logging.getLogger("ukemi").exception("could not report %s", name)


@dataclass(frozen=True, slots=True)
class Outcome:
    """It happened. `result` is JSON data, for `Codec.load`."""

    result: Any
    replayed: bool = False
    source: str = "tool"  # who says so: "tool", "reconcile" or "person" (who may have given no result)


def idempotency_key(effect_id: str, generation: int) -> str:
    """Shaped as a UUID, which services commonly ask for. It is not random, so it outlives a lost journal."""
    text = _digest(f"{effect_id}/{generation}")
    return f"{text[:8]}-{text[8:12]}-4{text[13:16]}-8{text[17:20]}-{text[20:]}"


def spend(error: NotPerformed) -> float:
    """Note that `error` has spoken for one tool, so that it cannot speak for the tool around it.

    Returns when it last did, by `time.perf_counter`: one exception object can be raised many times.
    """
    last: float = vars(error).get("_spent_at", -math.inf)
    vars(error)["_spent_at"] = time.perf_counter()
    return last


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:32]
