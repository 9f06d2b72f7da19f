"""Lets the claims and commits of several threads share one SQLite transaction, and so one wait for the disk."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from ukemi._journal.database import Journal
from ukemi._tasks.changes import Changes, changing, subject
from ukemi.errors import JournalError

T = TypeVar("T")

_MOST = 100


@dataclass(eq=False, slots=True)
class _Job:
    work: Callable[[Changes], Any]
    durable: bool
    done: tuple[Changes, Any] | None = None


class _Line:
    def __init__(self) -> None:
        self.jobs: list[_Job] = []
        self.turn = threading.Lock()


_lines: dict[str, _Line] = {}


def change_task(journal: Journal, task_id: str, work: Callable[[Changes], T], *, durable: bool) -> T:
    """`work` may be run by another thread, and again if a neighbour's fails, so it touches only the journal."""
    if journal.is_postgres:  # its writers run side by side
        with changing(journal, subject(task_id), durable=durable) as changes:
            return work(changes)
    job, line = _Job(work, durable), _lines.get(journal.location) or _lines.setdefault(journal.location, _Line())
    line.jobs.append(job)
    try:
        with line.turn:
            if job.done is None:
                _lead(journal, job, [each for each in list(line.jobs) if each.done is None and each is not job])
    finally:
        line.jobs.remove(job)
    assert job.done is not None
    changes, result = job.done
    changes.announce(journal)
    return result  # type: ignore[no-any-return]


def _lead(journal: Journal, own: _Job, others: list[_Job]) -> None:
    jobs = [own, *others[:_MOST]]
    try:
        with journal.write(durable=any(job.durable for job in jobs)) as connection:
            results = [(changes := Changes(connection), job.work(changes)) for job in jobs]
    except Exception as error:
        if not others or isinstance(error, JournalError):
            raise
        _lead(journal, own, [])
    else:
        for job, result in zip(jobs, results, strict=True):
            job.done = result


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lines.clear)
