"""Evidence in, diagnosis out."""

from __future__ import annotations

from ukemi._diagnosis.catalogue import known_cause
from ukemi._diagnosis.model import Diagnosis, Layer

_STATUS = {
    400: "bad_parameter",
    401: "auth",
    402: "quota",
    403: "permission",
    429: "rate_limited",
    500: "server_error",
    502: "server_error",
    503: "overloaded",
    529: "overloaded",
}


def diagnose(
    failure: object, *, layer: Layer | None = None, now: float | None = None, extra: object = None
) -> Diagnosis:
    status = getattr(failure, "status_code", None) or getattr(failure, "status", 0)
    cause = "connection" if isinstance(failure, ConnectionError) else _STATUS.get(status, "unknown")
    return known_cause(layer or "agent", cause, str(failure))
