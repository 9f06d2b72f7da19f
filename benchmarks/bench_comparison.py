"""The same seeded tickets and faults, given to a bare SDK loop and to three frameworks, each set up in three ways.

The model is scripted, and nobody's backoff really waits. Exits with 1 if a row with ukemi misses its promise.
"""

import argparse
import asyncio
import contextlib
import io
import logging
import os
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import ukemi
from benchmarks.comparison.agents import BUILDERS, SETUPS, UKEMI
from benchmarks.comparison.chart import COLOURS, chart
from benchmarks.comparison.tickets import ADMITTED, CONFIRMED, Shop, batch
from ukemi.testing import Provider, no_waiting, reset

_BETWEEN_TICKETS = 120  # seconds on ukemi's clock, since each ticket's fault ends with it
_LONGEST_SLEEP = 0.02


@dataclass
class Row:
    agent: str
    setup: str
    by_ticket: dict = field(default_factory=dict)
    requests: int = 0
    tokens: int = 0

    @property
    def endings(self):
        return Counter(self.by_ticket.values())


def measure(agent, setup, tickets):
    row, shop = Row(agent, setup), Shop(tickets)
    find_order, refund = shop.tools()
    with tempfile.TemporaryDirectory() as folder, Provider(shop.model) as provider, _nobody_waiting() as clock:
        reset()
        if setup == UKEMI:
            ukemi.configure(journal=f"{folder}/journal.db")
            refund = ukemi.tool(once_per="order", reconcile=shop.find_refund, settle=5)(refund)
        run = BUILDERS[agent](setup, provider.base_url, [find_order, refund])

        def handle(order: str) -> str:
            return run(f"Please refund order {order}.")

        attend = _as_a_task(handle) if setup == UKEMI else _directly(handle)
        for order, trouble in tickets.items():
            provider.heal()
            clock.advance(_BETWEEN_TICKETS)
            if trouble.fault:
                provider.fail(trouble.fault, **trouble.options)
            row.by_ticket[order] = _ending(*attend(order), shop.paid[order])
        row.requests, row.tokens = len(provider.requests), sum(request.tokens for request in provider.requests)
        reset()
    return row


def _directly(handle):
    def attend(order):
        try:
            return handle(order), False
        except Exception:
            return None, False

    return attend


def _as_a_task(handle):
    task = ukemi.task(handle)

    def attend(order):
        with contextlib.redirect_stderr(io.StringIO()):
            (outcome,) = task.map([order])
        return outcome.value if outcome.state == "succeeded" else None, outcome.review_id is not None

    return attend


def _ending(answer, in_review, payments):
    if payments > 1:
        return "paid twice"
    if answer is None or answer.startswith(ADMITTED):
        return "in review" if in_review else "failed openly"
    return "done" if payments and answer == CONFIRMED else "false success"


@contextlib.contextmanager
def _nobody_waiting():
    """Faults are counted in requests, so a peer loses nothing when its backoff is skipped."""
    sleep, asleep = time.sleep, asyncio.sleep

    def briefly(seconds):
        sleep(min(seconds, _LONGEST_SLEEP))

    def abriefly(seconds, *_):
        return asleep(min(seconds, _LONGEST_SLEEP))

    with (
        no_waiting() as clock,
        mock.patch("time.sleep", briefly),
        mock.patch("asyncio.sleep", abriefly),
        mock.patch("anyio.sleep", abriefly),
    ):
        yield clock


def misses(row, tickets):
    """What a row with ukemi promises: every ticket is done if it can be, and otherwise in review."""
    wanted = {order: "done" if trouble.can_be_finished else "in review" for order, trouble in tickets.items()}
    return [f"{tickets[order].name}: {ending}" for order, ending in row.by_ticket.items() if ending != wanted[order]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    parser.add_argument("--details", action="store_true", help="list the faults that each row did not get past")
    options = parser.parse_args()
    os.environ.update(LANGSMITH_TRACING="false", LANGCHAIN_TRACING_V2="false", OPENAI_AGENTS_DISABLE_TRACING="1")
    os.environ.update(PYDANTIC_AI_NO_BANNER="1", PYDANTIC_AI_NO_VERSION_CHECK="1")
    logging.disable(logging.ERROR)
    tickets = batch(options.seed)
    finishable = sum(trouble.can_be_finished for trouble in tickets.values())
    print(f"{len(tickets)} tickets, of which {finishable} can be finished. The model is scripted.\n")
    columns = ["agent", "setup", *COLOURS, "requests", "input tokens"]
    print(f"| {' | '.join(columns)} |\n| --- | --- |{' ---: |' * (len(columns) - 2)}")
    rows = []
    for agent in BUILDERS:
        for setup in SETUPS:
            rows.append(row := measure(agent, setup, tickets))
            cells = [agent, setup, *(row.endings[ending] for ending in COLOURS), row.requests, f"{row.tokens:,}"]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if options.chart:
        options.chart.write_text(chart(rows, len(tickets), finishable))
    missed = [row for row in rows if row.setup == UKEMI and misses(row, tickets)]
    for row in rows if options.details else missed:
        print(f"\n{row.agent}, {row.setup}: {'; '.join(sorted(set(misses(row, tickets)))) or 'no miss'}")
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
