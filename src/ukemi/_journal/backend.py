"""What differs between SQLite and Postgres, and what each must do around a fork."""

from __future__ import annotations

import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager

from sqlalchemy import Connection, Engine

LOCK_WAIT_S = 30.0

_backends: weakref.WeakSet[Backend] = weakref.WeakSet()
_forking: list[Backend] = []


class Backend(ABC):
    name: str
    engine: Engine
    driver_error: type[Exception]

    def __init__(self) -> None:
        _backends.add(self)

    @abstractmethod
    def read(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def write(self, subjects: Sequence[str], durable: bool) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def before_fork(self) -> None: ...

    @abstractmethod
    def after_fork(self, in_child: bool) -> None: ...


def prepare_fork() -> None:
    _forking[:] = _backends
    for backend in _forking:
        backend.before_fork()


def finish_fork(in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child)
