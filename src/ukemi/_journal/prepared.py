"""A statement for the few writes that sit on a caller's path, where SQLAlchemy costs as much as the commit."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from sqlalchemy import Connection, Dialect
from sqlalchemy.sql.compiler import SQLCompiler


class Prepared:
    """Compiled once for each database. `build` is given the dialect's name, and binds values with `bindparam`."""

    def __init__(self, build: Callable[[str], Any]) -> None:
        self._build = build
        self._compiled: dict[str, tuple[SQLCompiler, dict[str, Any], dict[str, Any]]] = {}

    def execute(self, connection: Connection, values: Mapping[str, Any]) -> int:
        """As part of a transaction. `Journal.run` runs it alone."""
        return connection.exec_driver_sql(*self.for_driver(connection.dialect, values)).rowcount

    def for_driver(self, dialect: Dialect, values: Mapping[str, Any]) -> tuple[str, Any]:
        compiled, binds, converters = self._compiled.get(dialect.name) or self._compile(dialect)
        bound = {name: values[name] if bind.required else bind.effective_value for name, bind in binds.items()}
        for name, convert in converters.items():
            bound[name] = convert(bound[name])
        order = compiled.positiontup
        return compiled.string, bound if order is None else tuple([bound[name] for name in order])

    def _compile(self, dialect: Dialect) -> tuple[SQLCompiler, dict[str, Any], dict[str, Any]]:
        compiled = self._build(dialect.name).compile(dialect=dialect)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        converters = {name: bind.type.dialect_impl(dialect).bind_processor(dialect) for name, bind in binds.items()}
        self._compiled[dialect.name] = compiled, binds, {name: found for name, found in converters.items() if found}
        return self._compiled[dialect.name]
