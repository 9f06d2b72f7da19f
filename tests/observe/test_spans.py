import asyncio
import subprocess
import sys

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import ukemi

pytestmark = pytest.mark.usefixtures("clock")


@pytest.fixture
def traced(monkeypatch):
    """Runs a function inside a span of the user's, and returns that and ukemi's."""
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)  # the public setter works once a process

    def run(function):
        with provider.get_tracer("app").start_as_current_span("request"):
            function()
        *attempts, own = exporter.get_finished_spans()
        assert all(span.parent.span_id == own.context.span_id for span in attempts)
        assert all(own.start_time <= span.start_time < span.end_time <= own.end_time for span in attempts)
        return own, attempts

    return run


def test_each_attempt_of_a_model_call_is_a_span_in_the_users_trace(traced, say, ukemi_provider):
    ukemi_provider.fail("server_error", times=2)
    own, attempts = traced(say)
    assert [(span.attributes["ukemi.attempt"], span.status.is_ok) for span in attempts] == [
        (1, False),
        (2, False),
        (3, True),
    ]
    assert attempts[0].attributes["error.type"].startswith("MODEL.")
    assert [event.attributes["ukemi.step"] for event in own.events] == ["retry", "retry"]


def test_async_attempts_too_and_without_secrets(traced):
    @ukemi.recover
    async def fetch():
        if ukemi.current().number == 1:
            raise ConnectionResetError("reset for sk-abcdefghij0123456789")

    own, attempts = traced(lambda: asyncio.run(fetch()))
    assert [span.name for span in attempts] == ["attempt fetch"] * 2
    assert "sk-abc" not in "".join(span.to_json() for span in (own, *attempts))


def test_a_batchs_attempts_join_the_trace_of_whoever_started_it(traced, desk):
    @ukemi.task
    def job(n: int) -> None:
        if ukemi.current().number == 1:
            raise ConnectionResetError

    _, attempts = traced(lambda: job.map([1]))
    assert [span.status.is_ok for span in attempts] == [False, True]
    assert {span.attributes["ukemi.task_id"] for span in attempts} == {desk.task.id}


def test_a_healthy_call_makes_no_span(traced, say):
    assert traced(say)[1] == []


def test_ukemi_never_loads_opentelemetry_itself(tmp_path):
    program = """
import sys, ukemi
@ukemi.recover(fallbacks=[lambda: 1], policy=ukemi.Policy(backoff="immediate"))
def broken(): raise ConnectionResetError
assert broken() == 1 and "opentelemetry" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True, capture_output=True)
