"""History: what went wrong and what was done about it. Healthy calls are only counted."""

from sqlalchemy import Column, Double, Index, Integer, Table, text

from ukemi._journal.columns import Json, Serial, Words
from ukemi._journal.tables import metadata

_IN_A_TASK = text("task_id IS NOT NULL")

# The fields of `Event`, and an id.
events = Table(
    "ukemi_events",
    metadata,
    Column("id", Serial, primary_key=True),
    Column("name", Words, nullable=False),
    Column("at", Double, nullable=False),
    Column("run_id", Words, nullable=False),
    Column("message", Words, nullable=False),
    Column("call", Words, nullable=False),
    Column("workspace", Words, nullable=False),
    Column("task_id", Words),
    Column("target", Words, nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("error_code", Words),
    Column("tier", Integer),
    Column("data", Json, nullable=False),
    Index("ukemi_events_by_time", "workspace", "at"),
    Index("ukemi_events_by_run", "run_id"),
    Index("ukemi_events_by_task", "task_id", sqlite_where=_IN_A_TASK, postgresql_where=_IN_A_TASK),
    sqlite_autoincrement=True,  # an id is not used again after pruning
)
