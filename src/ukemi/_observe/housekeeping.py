"""Evaluates alerts and delivers the outbox, from a thread of its own."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ukemi._journal.database import Journal
from ukemi._observe import alerts

_log = logging.getLogger("ukemi")


@contextmanager
def keeping_house(journal: Journal) -> Iterator[None]:
    stop = threading.Event()

    def run() -> None:
        while not stop.wait(5):
            try:
                alerts.evaluate(journal)
            except Exception as error:
                _log.warning("ukemi: alerts are not being evaluated: %s", error)

    threading.Thread(target=run, name="ukemi-housekeeping", daemon=True).start()
    try:
        yield
    finally:
        stop.set()
