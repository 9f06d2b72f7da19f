"""Attempts as OpenTelemetry spans. This is loaded only once the user's program has loaded OpenTelemetry itself.

A span is made when its attempt has ended, in the caller's context, so a healthy call pays nothing and has none.
"""

from __future__ import annotations

import time
from typing import Any

from opentelemetry import trace

from ukemi._cascade.events import Event
from ukemi._journal.measures import is_question, is_tasks_own_failure

_DETAILS = ("layer", "sent", "step", "change", "delay_s", "attempts_left", "review_id")


def record(event: Event) -> None:
    if not event.run_id:  # an alert, which belongs to no call
        return
    attributes = _attributes(event)
    has_failed = event.name == "error_occurred" or is_tasks_own_failure(event)
    if has_failed or event.name == "recovery_succeeded":
        end = time.time_ns()  # OpenTelemetry's clock, whichever is ukemi's
        seconds = event.data.get("seconds" if has_failed else "attempt_s") or 0
        tracer = trace.get_tracer("ukemi")
        span = tracer.start_span(f"attempt {event.call}", attributes=attributes, start_time=end - int(seconds * 1e9))
        if has_failed and not is_question(event):
            span.set_attribute("error.type", event.error_code or "_OTHER")
            span.set_status(trace.StatusCode.ERROR, event.message)
        span.end(end)
    if event.name not in ("error_occurred", "recovery_succeeded"):
        trace.get_current_span().add_event(f"ukemi.{event.name}", attributes | {"ukemi.message": event.message})


def _attributes(event: Event) -> dict[str, Any]:
    fields = ("run_id", "call", "workspace", "task_id", "target", "attempt", "error_code", "tier")
    values = {name: getattr(event, name) for name in fields} | {name: event.data.get(name) for name in _DETAILS}
    return {f"ukemi.{name}": value for name, value in values.items() if value not in (None, "")}
