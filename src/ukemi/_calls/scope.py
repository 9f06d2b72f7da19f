"""`scope()` and `current()`."""

from __future__ import annotations

from contextvars import Token
from dataclasses import dataclass
from typing import Self

from ukemi._calls.control_flow import is_control_flow
from ukemi._calls.frames import OUTERMOST, Budget, Frame, bounds_here, running
from ukemi._cascade.report import Report

LONGEST_WORKSPACE = 200


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """The attempt that is running. `idempotency_key` is the same on every attempt of one effect or task."""

    number: int
    hint: str | None
    workspace: str
    idempotency_key: str | None


def current() -> Attempt:
    """The innermost running attempt. Outside any, a first attempt with no hint."""
    here = running.get() or Frame(None, OUTERMOST)
    attempt = next((frame for frame in here.outward() if frame.is_attempt), here)
    attempt.consulted = True
    key = next((frame.idempotency_key for frame in here.outward() if frame.idempotency_key), None)
    return Attempt(number=attempt.number, hint=attempt.hint, workspace=here.bounds.workspace, idempotency_key=key)


class Scope:
    """What `scope()` returns. Use it once, with `with` or `async with`."""

    def __init__(self, workspace: str | None, deadline: float | None, tokens: int | None) -> None:
        self._workspace, self._deadline = workspace, deadline
        self._budget = None if tokens is None else Budget(tokens)
        self._report = Report(id="", call="scope")
        self._frame: Frame | None = None
        self._raised = False
        self._token: Token[Frame | None]

    @property
    def report(self) -> Report:
        """Every failure, repair and change of target inside, also when all ended well."""
        report, frame = self._report, self._frame
        results = {entry.result for entry in report.attempts}
        if self._raised:
            return report
        if frame is not None and (setback := frame.unresolved or next(iter(frame.blocks), None)):
            report.outcome, report.diagnosis = "escalated", setback.diagnosis
        else:
            report.diagnosis = None
            report.outcome = "partial" if "partial" in results else "recovered" if results else "succeeded"
        return report

    def __enter__(self) -> Self:
        if self._frame is not None:
            raise RuntimeError("a scope can be entered only once: call ukemi.scope() again")
        parent, bounds = running.get(), bounds_here().within(self._deadline, None)
        if self._workspace not in (None, bounds.workspace):
            bounds = bounds.but(workspace=self._workspace, policy=None)
        if self._budget is not None:
            bounds = bounds.but(budgets=(*bounds.budgets, self._budget))
        frame = self._frame = Frame(parent, bounds)
        frame.report, frame.is_conversation, frame.troubled = self._report, True, bool(parent and parent.troubled)
        frame.is_attempt = False
        self._token = running.set(frame)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        running.reset(self._token)
        if error is not None and not is_control_flow(error):
            from ukemi._calls.explain import explain

            self._raised = True
            self._report.outcome, self._report.diagnosis = "escalated", explain(error).diagnosis

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self.__exit__(kind, error, traceback)


def scope(*, workspace: str | None = None, deadline: float | None = None, tokens: int | None = None) -> Scope:
    """One tenant, one time limit in seconds and one token limit for every ukemi call inside, recovery included.

    An inner scope can tighten the limits of an outer one, and cannot lift them.
    """
    if workspace is not None:
        check_workspace(workspace)
    for name, limit in (("deadline", deadline), ("tokens", tokens)):
        if limit is not None and (isinstance(limit, bool) or not isinstance(limit, int | float) or not limit >= 0):
            raise ValueError(f"{name} must be a number that is not negative, not {limit!r}")
    return Scope(workspace, deadline, tokens)


def check_workspace(name: object) -> None:
    if not (isinstance(name, str) and 0 < len(name) <= LONGEST_WORKSPACE and name.isprintable()):
        raise ValueError(f"a workspace is 1 to {LONGEST_WORKSPACE} printable characters, not {name!r:.80}")
