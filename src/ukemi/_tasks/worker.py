"""The engine for one machine: it watches the journal, and advances what is due in child processes."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy import Connection, bindparam, func, select

from ukemi._journal.columns import NOW
from ukemi._journal.database import Journal
from ukemi._journal.tables.tasks import tasks
from ukemi._tasks.advance import Place, is_lost, say_missing
from ukemi._tasks.definition import definitions
from ukemi._tasks.record import TASKS, read_tasks
from ukemi._tasks.states import RUNNING
from ukemi._tasks.upkeep import SWEEP_S, Outage, advance_safely, tidy
from ukemi._tasks.watch import LEASE_S
from ukemi.errors import JournalError

POLL_S = 0.5

_HAS_A_TIME = tasks.c.due_at.is_not(None)
_NEXT_NAME = select(func.min(tasks.c.name)).where(_HAS_A_TIME, tasks.c.name > bindparam("after"))
_SOONEST = select(tasks.c.due_at - NOW, tasks.c.id).where(_HAS_A_TIME, tasks.c.name == bindparam("name"))
_SOONEST = _SOONEST.order_by(tasks.c.due_at).limit(bindparam("most"))
_LEASED = TASKS.where(tasks.c.name == bindparam("name"), tasks.c.due_at <= NOW + LEASE_S, tasks.c.state == RUNNING)


class Worker:
    """Its waits are in real time, since a test's clock would make it a busy loop."""

    def __init__(self, journal: Journal, place: Place, concurrency: int) -> None:
        self._journal, self._place, self._concurrency = journal, place, concurrency
        self._wake = threading.Event()
        self._swept_at = -math.inf
        self._outage = Outage(f"the journal at {journal}")
        self.running: set[str] = set()
        self.draining = False  # take no more tasks, and end when those that are running have

    def run(self, ready: Callable[[], object] = lambda: None) -> None:
        ready()
        with ThreadPoolExecutor(self._concurrency, "ukemi-worker") as pool:
            while not self.draining:
                self._wake.clear()
                pause = POLL_S
                for delay, task_id in self._next(self._concurrency - len(self.running)):
                    if delay > 0:
                        pause = min(pause, delay)
                    elif not self.draining:
                        self.running.add(task_id)
                        pool.submit(self._advance, task_id)
                self._wake.wait(pause)

    def _next(self, most: int) -> list[tuple[float, str]]:
        """The tasks that are due soonest, with the seconds until then."""
        if not most:
            return []
        taken, found = set(self.running), []
        with self._outage.ridden_out(JournalError):
            if time.monotonic() - self._swept_at >= SWEEP_S:
                self._swept_at = time.monotonic()
                found += [(-math.inf, task_id) for task_id in self._sweep()]
            with self._journal.read() as connection:
                for name in _names_with_work(connection):
                    soonest = connection.execute(_SOONEST, {"name": name, "most": most + len(taken)}).all()
                    if name in definitions:
                        found += [(delay, task_id) for delay, task_id in soonest]
                    elif soonest and soonest[0][0] <= 0:
                        say_missing(name)
        delays = {task_id: delay for delay, task_id in reversed(found) if task_id not in taken}
        return sorted((delay, task_id) for task_id, delay in delays.items())[:most]

    def _sweep(self) -> list[str]:
        """Lost attempts. They wait neither behind a backlog nor, if their process is known to be dead, for a lease."""
        tidy(self._journal)
        with self._journal.read() as connection:
            names = [name for name in _names_with_work(connection) if name in definitions]
            leased = [task for name in names for task in read_tasks(connection, _LEASED, name=name)]
        return [task.id for task in leased if is_lost(self._journal, task)]

    def _advance(self, task_id: str) -> None:
        try:
            advance_safely(self._journal, task_id, self._place)
        finally:
            self.running.discard(task_id)
            self._wake.set()


def _names_with_work(connection: Connection) -> Iterator[str]:
    """One step down the index for each, however many tasks there are."""
    name = ""
    while name := connection.scalar(_NEXT_NAME, {"after": name}):
        yield name
