"""Questions for people, and who decided them. A task that waits on one has its id as `review_id`."""

from sqlalchemy import Column, Double, Index, Table, text

from ukemi._journal.columns import Json, Words
from ukemi._journal.tables import metadata

OPEN = text("decided_at IS NULL")
OPEN_ABOUT_AN_EFFECT = text("decided_at IS NULL AND effect_id IS NOT NULL")

reviews = Table(
    "ukemi_reviews",
    metadata,
    Column("id", Words, primary_key=True),
    Column("workspace", Words, nullable=False),
    Column("kind", Words, nullable=False),
    Column("shared_cause", Words),  # a digest; other tasks that this cause stops join the review
    Column("task_id", Words, nullable=False),  # the first that was stopped
    Column("effect_id", Words),
    Column("escalation", Json, nullable=False),
    Column("opened_at", Double, nullable=False),
    Column("decision", Words),
    Column("answer", Words),  # or the guidance for a retry, or the note on a skip
    Column("decided_by", Words),
    Column("decided_at", Double),
    Index("ukemi_reviews_by_time", "workspace", "opened_at"),
    Index("ukemi_reviews_open", "workspace", "opened_at", sqlite_where=OPEN, postgresql_where=OPEN),
    Index("ukemi_reviews_by_cause", "shared_cause", unique=True, sqlite_where=OPEN, postgresql_where=OPEN),
    Index(
        "ukemi_reviews_by_effect", "effect_id", sqlite_where=OPEN_ABOUT_AN_EFFECT, postgresql_where=OPEN_ABOUT_AN_EFFECT
    ),
)
