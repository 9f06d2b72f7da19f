"""A statement for the few writes that sit on a caller's path, where SQLAlchemy costs as much as the commit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import Connection, Dialect


class Prepared:
    """Compiled once for each database. `build` is given the dialect's name, and binds values with `bindparam`."""

    def __init__(self, build: Callable[[str], Any]) -> None:
        self._build = build
        self._compiled: dict[str, _Compiled] = {}

    def execute(self, connection: Connection, values: Mapping[str, Any]) -> int:
        """As part of a transaction. `Journal.run` runs it alone."""
        return connection.exec_driver_sql(*self.for_driver(connection.dialect, values)).rowcount

    def for_driver(self, dialect: Dialect, values: Mapping[str, Any]) -> tuple[str, Any]:
        if (compiled := self._compiled.get(dialect.name)) is None:
            compiled = self._compiled[dialect.name] = _Compiled(self._build(dialect.name), dialect)
        return compiled.sql, compiled.bind(values)


class _Compiled:
    def __init__(self, statement: Any, dialect: Dialect) -> None:
        compiled = statement.compile(dialect=dialect)
        self.sql: str = compiled.string
        self._order = compiled.positiontup
        self._constants, self._computed, self._converters = {}, {}, {}
        for bind, name in compiled.bind_names.items():
            convert = bind.type.dialect_impl(dialect).bind_processor(dialect)
            if bind.callable:
                self._computed[name] = bind.callable
            elif not bind.required:
                self._constants[name] = convert(bind.value) if convert else bind.value
            elif convert:
                self._converters[name] = convert

    def bind(self, values: Mapping[str, Any]) -> Any:
        bound = {**values, **self._constants}
        for name, compute in self._computed.items():
            bound[name] = compute()
        for name, convert in self._converters.items():
            bound[name] = convert(bound[name])
        return bound if self._order is None else tuple(map(bound.__getitem__, self._order))
