"""Format 6: outbox topics; healthy calls are kept with the other metrics."""

from alembic import op


def upgrade() -> None:
    op.drop_table("ukemi_call_counts")
    op.create_index("ukemi_outbox_by_topic", "ukemi_outbox", ["topic", "due_at"], unique=False)
