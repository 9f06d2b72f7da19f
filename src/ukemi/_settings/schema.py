"""What `ukemi.toml` may hold."""

from __future__ import annotations

from typing import Annotated

from pydantic import Field

from ukemi._cascade.policy import Policy, Seconds
from ukemi._settings.section import Section

HttpUrl = Annotated[str, Field(pattern=r"^https?://\S+$")]


class Advisor(Section):
    """A model behind an OpenAI-compatible Chat Completions endpoint."""

    base_url: HttpUrl
    model: str
    api_key_env: str | None = None
    timeout: Seconds = 10


class Settings(Section):
    journal: str | None = None
    policy: Policy = Policy()
    advisor: Advisor | None = None
