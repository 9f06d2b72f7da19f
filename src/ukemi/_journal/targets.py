"""What processes tell each other about their targets. Write in a transaction that is alone or names `SUBJECT`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, or_, select

from ukemi._journal.columns import NOW, upsert
from ukemi._journal.tables.targets import targets

SUBJECT = "targets"
EVERY_TARGET = "*"  # the key of the row that says when a person last lifted the benches
_KEPT_S = 86_400

_NEWS = select(targets, NOW.label("now")).where(targets.c.change > bindparam("seen")).order_by(targets.c.change)


def news(connection: Connection, seen: int) -> Sequence[Row[Any]]:
    """The rows changed after the change `seen`, oldest first, each with the database's time as `now`."""
    return connection.execute(_NEWS, {"seen": seen}).all()


def tell(connection: Connection, key: str, *, failed_ago: float, held_for: float, **fields: Any) -> None:
    change = connection.execute(select(func.coalesce(func.max(targets.c.change), 0) + 1)).scalar_one()
    values = fields | {"change": change, "failed_at": NOW - failed_ago, "held_until": NOW + held_for}
    insert = upsert(connection, targets).values(key=key, **values)
    connection.execute(insert.on_conflict_do_update(index_elements=["key"], set_=values))
    stale = (targets.c.failed_at < NOW - _KEPT_S) & (targets.c.held_until < NOW) & (targets.c.change < change)
    connection.execute(targets.delete().where(stale))


def lift(connection: Connection) -> None:
    """A person says that the cause is mended: every process gives its benched and open targets a fresh start."""
    connection.execute(targets.update().values(state="closed"))
    tell(connection, EVERY_TARGET, failed_ago=0, held_for=0, name="", workspace="", state="closed", diagnosis=None)


def in_trouble(connection: Connection, workspace: str) -> Sequence[Row[Any]]:
    """The targets that were down or held when a call of this workspace last tried them."""
    down = or_(targets.c.state != "closed", targets.c.held_until > NOW)
    query = select(targets).where(down, targets.c.workspace == workspace).order_by(targets.c.failed_at.desc())
    return connection.execute(query.limit(100)).all()
