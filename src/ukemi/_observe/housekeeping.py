"""Evaluates alerts and delivers the outbox, from threads of its own, so that no call or task waits for either.

Servers and workers always do this. Any other process with a journal does if it has a channel to send on, and it
gives the outbox a few seconds before it exits. Waits are in real time, since a test's clock would make busy loops.
"""

from __future__ import annotations

import atexit
import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING

from ukemi import _settings
from ukemi._diagnosis.redact import redact
from ukemi._observe import bus, recorder
from ukemi.errors import AgentTickError

if TYPE_CHECKING:
    from ukemi._journal.database import Journal
    from ukemi._observe.delivery import Courier

ALERTS_EVERY_S = 10.0
POLL_S = 1.0
LAST_TRY_S = 10.0
_EVALUATING = "alerts are not being evaluated"

_log = logging.getLogger("ukemi")

leaves_it_to_others = False  # set in a process that may be killed at any moment


class _Keeper:
    """One thread for the alerts, and one for each channel, so that a service which hangs holds up no other."""

    def __init__(self, location: str) -> None:
        import_module("concurrent.futures.thread")  # Apprise needs it, and it cannot be loaded once Python is exiting
        self._location, self.settings = location, _settings.settings()
        self._couriers: dict[str, Courier] = {}
        self._faults: dict[str, str] = {}
        self._ending, self._deadline = threading.Event(), 0.0
        self._evaluated = threading.Event()  # for the last time
        chores: list[Callable[[], None]] = [partial(self._serve, name) for name in self.settings.notifications]
        chores.append(self._watch_alerts)
        self._threads = [threading.Thread(target=chore, name="ukemi-housekeeping", daemon=True) for chore in chores]
        for thread in self._threads:
            thread.start()

    def end(self, patience: float) -> None:
        self._deadline = time.monotonic() + patience
        self._ending.set()
        for thread in self._threads:
            thread.join(max(self._deadline - time.monotonic(), 0))
        for name, courier in list(self._couriers.items()):
            with self._reporting("the outbox cannot be read"):
                if count := courier.owed():
                    what = f"a notification to {name} has" if count == 1 else f"{count:,} notifications to {name} have"
                    _log.warning("ukemi: %s yet to be delivered. A server, a worker or the next run will try.", what)

    def _is_over(self) -> bool:
        try:
            replaced = _settings.settings() is not self.settings
        except AgentTickError:
            return True
        return replaced or (self._ending.is_set() and time.monotonic() >= self._deadline)

    def _watch_alerts(self) -> None:
        pause = ALERTS_EVERY_S
        while not self._evaluated.is_set():
            is_last = self._ending.wait(pause) or self._is_over()
            began = time.monotonic()
            if not self._is_over():
                with self._reporting(_EVALUATING):
                    from ukemi._observe.alerts import evaluate

                    recorder.flush()
                    evaluate(self._journal())
            pause = max(ALERTS_EVERY_S, 20 * (time.monotonic() - began))  # very many workspaces take their time
            if is_last:
                self._evaluated.set()

    def _serve(self, name: str) -> None:
        while not self._is_over():
            is_last, wait = self._evaluated.is_set(), None
            with self._reporting(f"nothing is being sent to {name}"):
                courier = self._courier(name)
                if courier.deliver():
                    continue
                wait = None if courier.is_failing else courier.due_in()
            if is_last and (wait is None or time.monotonic() + wait >= self._deadline):
                return
            pause: Callable[[float], object] = time.sleep if is_last else self._evaluated.wait
            pause(POLL_S if wait is None else min(wait, POLL_S))

    def _courier(self, name: str) -> Courier:
        from ukemi._observe.delivery import Courier

        return self._couriers.get(name) or self._couriers.setdefault(name, Courier(self._journal(), name))

    def _journal(self) -> Journal:
        from ukemi._journal.database import open_journal

        return open_journal(self._location)

    @contextmanager
    def _reporting(self, consequence: str) -> Iterator[None]:
        """A fault is logged once, and ends nothing."""
        try:
            yield
        except Exception as error:
            fault = redact(str(error) if isinstance(error, AgentTickError) else repr(error))[:300]
            if self._faults.get(consequence) != fault:
                _log.warning("ukemi: %s: %s", consequence, fault)
            self._faults[consequence] = fault
        else:
            self._faults.pop(consequence, None)


_keepers: dict[str, _Keeper] = {}
_lock = threading.Lock()


def start(otherwise: Journal | None = None) -> None:
    """Keep house from now on, if there is a journal and someone to tell."""
    location = bus.journal_location() or (otherwise.location if otherwise else None)
    if location and not leaves_it_to_others and _settings.settings().notifications:
        _keep(location)


@contextmanager
def keeping_house(journal: Journal) -> Iterator[None]:
    """For a server or a worker, which hears at its start of a channel that it cannot send on."""
    from ukemi._observe.delivery import Courier

    for name in _settings.settings().notifications:
        try:
            Courier(journal, name).prepare()
        except AgentTickError as error:
            _log.warning("ukemi: this process will send nothing to %s: %s", name, error)
    _keep(journal.location)
    try:
        yield
    finally:
        finish()


@atexit.register
def finish() -> None:
    """Evaluate once more, and send what can be sent in a few seconds. The rest waits for the next process."""
    while _keepers:
        location, keeper = next(iter(_keepers.items()))
        with suppress(KeyboardInterrupt):
            keeper.end(LAST_TRY_S)
        _keepers.pop(location, None)


def _keep(location: str) -> None:
    location = location if "://" in location else os.path.realpath(location)
    with _lock, suppress(RuntimeError):  # no more threads, or the interpreter is exiting
        if location not in _keepers or _keepers[location].settings is not _settings.settings():
            _keepers[location] = _Keeper(location)


def _after_fork_in_child() -> None:
    global _lock
    _lock = threading.Lock()
    _keepers.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork_in_child)
