"""A result that says what it lacks."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Generic, TypeVar

T = TypeVar("T")


@dataclass(frozen=True)
class Partial(Generic[T]):
    """What was found (`value`), what could not be done or verified (`gap`), and what would close it (`needs`)."""

    value: T
    _: KW_ONLY
    gap: str
    needs: str | None = None
