"""Putting notices in the outbox, inside the transaction of whatever they tell of."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode

from sqlalchemy import Connection, func, select

from ukemi import _settings
from ukemi._journal.columns import NOW
from ukemi._journal.database import already_open
from ukemi._journal.default import default_path
from ukemi._journal.tables.outbox import outbox
from ukemi._journal.tables.people import assignments
from ukemi._journal.tables.reviews import reviews
from ukemi._observe import housekeeping
from ukemi._observe.inert import inert
from ukemi._observe.pull_requests import pull_request

if TYPE_CHECKING:
    from ukemi._observe.alerts import Alert
    from ukemi._settings.notifications import About, Channel

_INSERT = outbox.insert().values(created_at=NOW, due_at=NOW, attempts=0)


def tell_review(connection: Connection, workspace: str, review_id: str, what: str = "opened") -> None:
    """`what` is "opened" or "reassigned"."""
    if not (wanted := _channels(workspace, "reviews")):
        return
    query = select(reviews.c.task_id, reviews.c.escalation, assignments.c.name).select_from(
        reviews.outerjoin(assignments)
    )
    task_id, said, assignee = connection.execute(query.where(reviews.c.id == review_id)).one()
    error = said["error"] if said["kind"] in ("failure", "effect") else None
    data = {
        "review_id": review_id,
        "task_id": task_id,
        "kind": said["kind"],
        "task": inert(said["task"], 150),
        "error_code": error and error["error_code"],
        "cause": error and inert(error["root_cause"], 400),
        "needed": inert(said["needed"], 400),
        "assignee": assignee,
        "url": link(f"/reviews/{review_id}"),
    }
    # People get a burst of reviews as one message; programs get each one.
    topics = {name: f"{what}:{workspace}" if each.type == "apprise" else review_id for name, each in wanted.items()}
    _put(connection, topics.items(), workspace, f"review.{what}", data)


def tell_alert(connection: Connection, alert: Alert) -> None:
    data = {"alert": alert.name, "value": alert.value, "limit": alert.limit, "window_s": alert.window_s}
    where = link(f"/overview?{urlencode({'workspace': alert.workspace})}")
    topics = [(name, f"{alert.name}:{alert.workspace}") for name in _channels(alert.workspace, "alerts")]
    kind = "alert.fired" if alert.firing else "alert.cleared"
    _put(connection, topics, alert.workspace, kind, data | {"summary": alert.summary, "url": where})


def tell_pull_request(connection: Connection, workspace: str, task_id: str, title: str, reference: str) -> None:
    """The task's timeline has grown."""
    for name, channel in _settings.settings().notifications.items():
        if channel.type == "github" and channel.covers(workspace) and (found := pull_request(reference, channel)):
            data = {"task_id": task_id, "task": inert(title, 150), "url": link(f"/tasks/{task_id}"), **found._asdict()}
            _put(connection, [(name, task_id)], workspace, "task.changed", data)


def troubles(connection: Connection, workspace: str) -> list[dict[str, Any]]:
    """For each channel with undelivered messages: how many wait, how many were given up, and the latest error."""
    here = outbox.c.workspace == workspace
    query = select(outbox.c.channel, func.count(outbox.c.due_at), func.count()).where(here).group_by(outbox.c.channel)
    errors = select(outbox.c.error).where(here, outbox.c.error.is_not(None)).order_by(outbox.c.id.desc()).limit(1)
    return [
        {"channel": name, "waiting": waiting, "given_up": count - waiting}
        | {"error": connection.scalar(errors.where(outbox.c.channel == name))}
        for name, waiting, count in connection.execute(query.order_by(outbox.c.channel)).all()
    ]


def link(path: str) -> str:
    return _settings.settings().console.address + path


def _channels(workspace: str, about: About) -> dict[str, Channel]:
    named = _settings.settings().notifications.items()
    return {
        name: each for name, each in named if each.type != "github" and about in each.events and each.covers(workspace)
    }


def _put(
    connection: Connection, topics: Iterable[tuple[str, str]], workspace: str, kind: str, data: dict[str, Any]
) -> None:
    notice = {"id": f"msg_{os.urandom(12).hex()}", "type": kind, "data": {"workspace": workspace} | data}
    if rows := [{"channel": name, "topic": topic, "workspace": workspace, "notice": notice} for name, topic in topics]:
        connection.execute(_INSERT, rows)
        housekeeping.start(already_open(str(default_path())))  # a command uses that one without naming it
