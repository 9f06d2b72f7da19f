"""What differs between SQLite and Postgres, and what each must do around a fork."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

from sqlalchemy import Connection, Engine

from ukemi._journal import forks

LOCK_WAIT_S = 30.0


class Backend(ABC):
    name: str
    engine: Engine
    driver_error: type[Exception]

    def __init__(self) -> None:
        forks.backends.add(self)

    @abstractmethod
    def read(self) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def write(self, subjects: Sequence[str], durable: bool) -> AbstractContextManager[Connection]: ...

    @abstractmethod
    def run(self, sql: str, values: Sequence[Any] | Mapping[str, Any]) -> int:
        """One statement, on the bare driver, as a durable transaction of its own. Returns the rows changed."""

    def is_outage(self, error: BaseException) -> bool:
        """Whether a driver's error says that the database is away, rather than unable."""
        return False

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def before_fork(self) -> None: ...

    @abstractmethod
    def after_fork(self, in_child: bool) -> None: ...
