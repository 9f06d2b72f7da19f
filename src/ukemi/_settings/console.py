"""The `[console]` table."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from ukemi._cascade.policy import Seconds
from ukemi._settings.section import Section

DEFAULT_PORT = 8480


class Console(Section):
    url: Annotated[str, Field(pattern=r"^https?://[^\s/?#@]+/?$")] | None = None  # where people reach it
    reassign_after: Seconds = 900

    @property
    def address(self) -> str:
        """What links to the console start with."""
        return (self.url or f"http://127.0.0.1:{DEFAULT_PORT}").rstrip("/")
