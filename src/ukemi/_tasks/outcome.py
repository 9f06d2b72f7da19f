"""How a task stands."""

from __future__ import annotations

from collections.abc import Generator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from ukemi._diagnosis.model import Diagnosis


@dataclass(frozen=True, slots=True, kw_only=True)
class Outcome:
    """`value` is what the function returned, if `state` is `succeeded`, or its `Partial`. States may be added."""

    id: str
    item: Any  # what `map` was given, or the first argument
    state: str
    value: Any = None
    error: Diagnosis | None = None  # of the failure or question that it stopped at
    review_id: str | None = None  # of the review that it waits on
    reused: bool = False  # it had finished before this call

    def __await__(self) -> Generator[Any, None, Self]:
        """`submit` has stored its task by the time it returns, so awaiting it is optional."""
        yield from ()
        return self
