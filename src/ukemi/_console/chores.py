"""What the server does unasked, every few seconds. Each chore is safe to run on several servers at once."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ukemi._diagnosis.redact import redact
from ukemi._effects.operations import notice_losses
from ukemi._journal.database import Journal
from ukemi._reviews.assignment import reassign
from ukemi._tasks.decisions import resume_settled

EVERY_S = 3.0

_CHORES: tuple[Callable[[Journal], object], ...] = (notice_losses, resume_settled, reassign)
_log = logging.getLogger("ukemi")


@contextmanager
def doing_chores(journal: Journal) -> Iterator[None]:
    stop = threading.Event()
    thread = threading.Thread(target=_repeat, args=(journal, stop), name="ukemi-chores", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(EVERY_S)


def _repeat(journal: Journal, stop: threading.Event) -> None:
    failing = set()
    while not stop.is_set():
        for chore in _CHORES:
            try:
                chore(journal)
                failing.discard(chore)
            except Exception as error:
                if chore not in failing:
                    _log.warning("ukemi: %s failed, and is tried again: %s", chore.__name__, redact(repr(error))[:300])
                failing.add(chore)
        stop.wait(EVERY_S)
