"""Moving a SQLite journal to Postgres, whole. The file is sealed first: two live ledgers would each pay once."""

from __future__ import annotations

from sqlalchemy import Connection, Table, func, select

from ukemi._journal.database import Journal, JournalOutage
from ukemi._journal.schema import whole_schema
from ukemi._journal.tables import journal_format
from ukemi._journal.tables.effects import effects
from ukemi._journal.tables.tasks import tasks
from ukemi.errors import JournalError

_BATCH = 1000
_WRITES = ("INSERT", "UPDATE", "DELETE")
_SEAL = "ukemi_moved"


def move(source: Journal, target: Journal) -> dict[str, int]:
    """Returns the rows of each table. After a failure or a crash, `target` is empty and this can be run again."""
    tables = [table for table in whole_schema().sorted_tables if table is not journal_format]
    with target.read() as connection:
        _refuse_if_used(connection, tables, target)
    with source.write() as connection:
        _refuse_if_busy(connection, source)
        was_sealed = connection.exec_driver_sql(f"SELECT 1 FROM sqlite_master WHERE name LIKE '{_SEAL}%'").first()
        _seal(connection, tables)
    try:
        with source.read() as old, target.write() as new:
            _refuse_if_used(new, tables, target)
            return {table.name: _copy(table, old, new) for table in tables}
    except Exception as error:
        if not (was_sealed or isinstance(error, JournalOutage)):  # after an outage, the copy may have been committed
            with source.write() as connection:
                _unseal(connection, tables)
        raise


def _refuse_if_used(connection: Connection, tables: list[Table], target: Journal) -> None:
    if used := [table.name for table in tables if connection.execute(select(table).limit(1)).first()]:
        raise JournalError(f"the journal at {target} already has rows in {used[0]}: move into an empty one")


def _refuse_if_busy(connection: Connection, source: Journal) -> None:
    for table, state, what in ((tasks, "running", "a task"), (effects, "started", "an effect")):
        for process in connection.scalars(select(table.c.process).where(table.c.state == state).distinct()):
            if process and not source.is_gone(process):
                raise JournalError(f"{what} is running on {source}: stop its workers and scripts first")


def _seal(connection: Connection, tables: list[Table]) -> None:
    """Triggers also stop a process that has the file open already."""
    for table in tables:
        for write in _WRITES:
            connection.exec_driver_sql(
                f"CREATE TRIGGER IF NOT EXISTS {_SEAL}_{table.name}_{write} BEFORE {write} ON {table.name} BEGIN"
                " SELECT RAISE(ABORT, 'it has been moved to Postgres, which the journal setting should now name'); END"
            )


def _unseal(connection: Connection, tables: list[Table]) -> None:
    for table in tables:
        for write in _WRITES:
            connection.exec_driver_sql(f"DROP TRIGGER {_SEAL}_{table.name}_{write}")


def _copy(table: Table, old: Connection, new: Connection) -> int:
    copied = 0
    for rows in old.execute(select(table)).mappings().partitions(_BATCH):
        new.execute(table.insert(), [dict(row) for row in rows])
        copied += len(rows)
    if copied and (serial := table.autoincrement_column) is not None:
        new.execute(select(func.setval(func.pg_get_serial_sequence(table.name, serial.name), func.max(serial))))
    return copied
