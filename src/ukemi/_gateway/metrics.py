"""`/metrics`: what this process has counted since it started."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from ukemi._gateway.answers import Answer
from ukemi._gateway.app import Gateway
from ukemi._observe import bus
from ukemi._observe.prometheus import CONTENT_TYPE, ProcessMetrics


@contextmanager
def measuring(gateway: Gateway) -> Iterator[None]:
    metrics = ProcessMetrics()

    def page() -> Answer:
        text = metrics.text(ukemi_gateway_open_requests=("Requests that are under way.", gateway.under_way))
        return Answer(200, [(b"content-type", CONTENT_TYPE.encode())], text)

    gateway.pages["/metrics"] = page
    bus.sinks.append(metrics.count)
    try:
        yield
    finally:
        bus.sinks.remove(metrics.count)
