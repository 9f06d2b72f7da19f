"""The one seam between the journal and whatever places and times `advance`."""

from __future__ import annotations

from collections.abc import Sequence

from ukemi._journal.database import Journal


def tell_due(journal: Journal, task_ids: Sequence[str]) -> None:
    """These tasks have become due, other than by the delay that `advance` returned for them.

    It is called after the commit, and never raises: an engine that misses it finds the overdue rows by itself.
    The local worker needs no telling, since it watches the journal.
    """
