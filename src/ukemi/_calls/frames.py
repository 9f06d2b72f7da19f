"""What nested calls know of each other. Limits go down in `Bounds`; what happened goes up as marks on `Frame`s.

Healthy calls make one `Frame` and nothing else, so this module stays light, and marks start as class attributes.
"""

from __future__ import annotations

import threading
from contextvars import ContextVar
from time import perf_counter
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from ukemi import _clock
from ukemi._observe.counts import healthy
from ukemi.errors import LimitExceeded

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping

    from ukemi._calls.run import Run
    from ukemi._cascade.policy import Policy
    from ukemi._cascade.report import Report, ReportEntry
    from ukemi._cascade.steps import Steps
    from ukemi._diagnosis.model import Diagnosis

_MOST_MARKS = 100
_lock = threading.Lock()


class Budget:
    """A token limit, shared by everything inside the place that set it."""

    def __init__(self, limit: int) -> None:
        self.limit = limit
        self.used = 0

    def left(self) -> int:
        return self.limit - self.used

    def spend(self, tokens: int) -> None:
        with _lock:
            self.used += tokens


class TaskHandle(Protocol):
    """What a running task hands down to the calls inside it."""

    id: str
    type: str

    def progress(self, busy_for: float = 0.0) -> None:
        """A call has ended, or is about to take up to `busy_for` seconds. Never blocks."""

    def fence(self, connection: Any) -> None:
        """For the transaction of an effect's intent. Raises if this attempt may start no more effects."""

    def approval(self, tool: str, arguments: Mapping[str, Any]) -> Steps[None]:
        """Returns if a person has approved exactly this call. Otherwise it raises, and the task pauses."""

    def starts_call(self, tool: str, arguments: Mapping[str, Any]) -> None:
        """The body of a tool with `approve` is about to run. Never blocks."""


class Bounds:
    """What holds for everything inside a scope, an attempt or a task. Never changed once it is in use."""

    deadline: float | None = None  # on `_clock.active.now()`
    budgets: tuple[Budget, ...] = ()
    task: TaskHandle | None = None
    policy: Policy | None = None  # a task's, which stands in for the workspace's
    chain: Run | None = None  # among a framework's models, one of which is making this call

    def __init__(self, workspace: str) -> None:
        self.workspace = workspace
        self.count_healthy = healthy(workspace).add

    def but(self, **changes: Any) -> Bounds:
        bounds = Bounds(changes.get("workspace", self.workspace))
        bounds.__dict__ = self.__dict__ | bounds.__dict__ | changes
        return bounds

    def within(self, seconds: float | None, tokens: int | None) -> Bounds:
        """These bounds with further limits. An inner limit never lifts an outer one."""
        changes: dict[str, Any] = {}
        if seconds is not None:
            end = _clock.active.now() + seconds
            changes["deadline"] = end if self.deadline is None else min(end, self.deadline)
        if tokens is not None:
            changes["budgets"] = (*self.budgets, Budget(tokens))
        return self.but(**changes) if changes else self

    def time_left(self) -> float | None:
        return None if self.deadline is None else self.deadline - _clock.active.now()

    def tokens_left(self) -> int | None:
        return min(budget.left() for budget in self.budgets) if self.budgets else None

    def spend(self, tokens: int) -> None:
        """Count an answer's tokens, also if it is then discarded."""
        for budget in self.budgets:
            budget.spend(tokens)


class Setback(NamedTuple):
    """An inner call that ended badly, whether or not its caller then swallowed that."""

    diagnosis: Diagnosis
    error: BaseException | None
    layer: str
    spent: frozenset[str] = frozenset()  # remedies that an outer layer must not use again
    report: Report | None = None
    sent: bool = True  # False if breakers or a limit refused it before anything ran
    at: float = 0.0  # on `perf_counter`
    unsafe: str | None = None  # why it may not be sent anywhere again


OUTERMOST = Bounds("default")


class Frame:
    """One running attempt, or a scope."""

    # What the attempt is.
    number = 1
    hint: str | None = None
    idempotency_key: str | None = None
    report: Report | None = None  # only a scope has one
    is_attempt = True  # False for a scope, a task's step, or a framework's request
    on_unsafe: Callable[[str], None] | None = None  # a task's, which must remember such a tool across a crash
    contains_effects = False  # whatever runs inside is declared repeatable, or is replayed
    is_conversation = False  # owns the loop guard's memory
    in_effect = False  # the body of a tool with `once_per`, which cannot pause for a question
    in_tool = False
    tool_results: list[Any] | None = None  # where the tools that are called directly in it say how they ended
    max_turns: int | None = None
    max_errors: int | None = None

    # What has happened inside it.
    consulted = False  # the body has called `current()`, so a hint can change what it does
    unsafe: str | None = None  # a tool that was started and must not run twice
    acted = False  # a model request has failed after the provider may have run its own tools
    repeated = False  # it failed, and a later attempt has taken its place
    troubled = False
    setbacks: tuple[Setback, ...] = ()
    blocks: tuple[Setback, ...] = ()  # refusals, questions and unknown outcomes
    unresolved: Setback | None = None  # the last inner call, if it ended badly
    last_model_setback: Setback | None = None  # the last model call, if it ended badly
    entries: tuple[ReportEntry, ...] = ()
    turns = 0
    model_errors = tool_errors = 0  # in a row
    ended: BaseException | None = None  # the limit that ended this dispatch
    memory: dict[Any, Any] | None = None

    def __init__(self, parent: Frame | None, bounds: Bounds) -> None:
        self.parent = parent
        self.bounds = bounds
        self.began = perf_counter()

    def outward(self) -> Iterator[Frame]:
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.parent

    def conversation(self) -> dict[Any, Any] | None:
        """Memory that lasts as long as the innermost scope, dispatch or task attempt."""
        for frame in self.outward():
            if frame.is_conversation:
                return frame.memory if frame.memory is not None else frame.__dict__.setdefault("memory", {})
        return None

    def mark_unsafe(self, tool: str) -> None:
        for frame in self.outward():
            if frame.contains_effects:
                return
            if frame.on_unsafe is not None:
                frame.on_unsafe(tool)
            frame.unsafe = tool

    def mark_acted(self) -> None:
        for frame in self.outward():
            if frame.contains_effects:
                return
            frame.acted = True

    def mark_setback(self, setback: Setback) -> None:
        blocks = setback.diagnosis.cause in ("policy", "needs_decision", "outcome_unknown")
        with _lock:
            for frame in self.outward():
                frame.troubled, frame.unresolved = True, setback
                frame.setbacks = (*frame.setbacks[-_MOST_MARKS:], setback)
                if blocks:
                    frame.blocks = (*frame.blocks[:_MOST_MARKS], setback)
                if setback.layer == "model":
                    frame.last_model_setback = setback
            for frame in self._up_to_dispatch():
                frame.model_errors += setback.layer == "model"
                frame.tool_errors += setback.layer == "tool"

    def mark_success(self, layer: str) -> None:
        """Needed after each model call; after other calls only if this frame is `troubled`."""
        for frame in self.outward():
            if frame.troubled:
                frame.unresolved = None
                if layer == "model":
                    frame.last_model_setback, frame.model_errors = None, 0
                elif layer == "tool":
                    frame.tool_errors = 0

    def mark_handled(self, since: float) -> None:
        """An agent has recovered from its failed model call by other means, so nothing was swallowed."""
        for frame in self.outward():
            if frame.last_model_setback is not None and frame.last_model_setback.at < since:
                frame.last_model_setback = None

    def tell(self, entry: ReportEntry) -> None:
        from ukemi._cascade.report import extend

        with _lock:
            for frame in self.outward():
                if frame.report is not None:
                    extend(frame.report, [entry])
                else:
                    frame.entries = (*frame.entries[-_MOST_MARKS:], entry)

    def limit_reached(self, layer: str) -> BaseException | None:
        """Count a call that is about to start. Returns the `LimitExceeded` that ends its dispatch, if one does."""
        for frame in self.outward():
            if frame.max_turns is not None and layer == "model":
                frame.turns += 1
                if frame.turns > frame.max_turns and frame.ended is None:
                    frame.ended = LimitExceeded(f"the agent used all its {frame.max_turns} turns", limit="turns")
            errors = max(frame.model_errors, frame.tool_errors)
            if frame.max_errors is not None and errors >= frame.max_errors and frame.ended is None:
                frame.ended = LimitExceeded(f"the agent made {errors} errors in a row", limit="errors_in_a_row")
            if frame.ended is not None:
                return frame.ended
        return None

    def _up_to_dispatch(self) -> Iterator[Frame]:
        """An inner agent's errors end its own dispatch, not that of the agent which called it."""
        for frame in self.outward():
            yield frame
            if frame.max_errors is not None:
                return


running: ContextVar[Frame | None] = ContextVar("ukemi_frame", default=None)


def bounds_here() -> Bounds:
    frame = running.get()
    return OUTERMOST if frame is None else frame.bounds
