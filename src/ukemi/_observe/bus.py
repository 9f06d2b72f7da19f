"""Hands each event to logging, to listeners and to the journal. A fault in any of them never fails a call."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from contextlib import suppress

from ukemi import _settings
from ukemi._cascade.events import Event
from ukemi._cascade.report import one_line
from ukemi._diagnosis.redact import redact

Listener = Callable[[Event], object]

_log = logging.getLogger("ukemi")
# The step that follows a failure repeats its cause, so the failure itself need not be a warning.
_QUIET = {"error_occurred", "recovery_succeeded", "breaker_closed", "review_joined"}

listeners: tuple[Listener, ...] = ()  # the user's, from `configure`
sinks: list[Listener] = []  # ukemi's own, such as metrics
_journal: str | None = None


def use_journal(location: str | None) -> None:
    """Tasks and servers record here even if the user has named no journal."""
    global _journal
    _journal = location
    if location is not None:
        start()


def journal_location() -> str | None:
    return _settings.journal_location() or _journal


def start() -> None:
    """Have healthy calls counted in the journal, and its notifications sent, if there is one."""
    if journal_location() is not None:
        _safely(_start_recorder)


def emit(event: Event) -> None:
    _safely(_write_log, event)
    for listener in (*listeners, *sinks, _record, _trace):
        _safely(listener, event)


def _write_log(event: Event) -> None:
    # Each task of a batch meets the same bench, and their one review has said so.
    is_old_news = event.data.get("learnt") or (event.task_id and event.data.get("sent") is False)
    level = logging.INFO if event.name in _QUIET or is_old_news else logging.WARNING
    _log.log(level, "ukemi: %s", one_line(event.message), extra={"ukemi_event": event})


def _start_recorder() -> None:
    from ukemi._observe import housekeeping, recorder

    recorder.start()
    housekeeping.start()


def _record(event: Event) -> None:
    if journal_location() is not None:
        from ukemi._observe import recorder

        recorder.record(event)


def _trace(event: Event) -> None:
    if "opentelemetry.trace" in sys.modules:
        from ukemi._observe import spans

        spans.record(event)


def _safely(function: Callable[..., object], *arguments: object) -> None:
    try:
        function(*arguments)
    except Exception as error:
        with suppress(Exception):
            name = getattr(function, "__qualname__", type(function).__name__)
            _log.warning("ukemi: reporting through %s failed: %s", name, redact(repr(error))[:300])
