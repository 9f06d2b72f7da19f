"""`ukemi worker`: runs submitted, resumed and scheduled tasks."""

from __future__ import annotations

import signal
import sys
import threading
from typing import Annotated

import typer

from ukemi._cli.output import printable


def command(
    modules: Annotated[
        list[str], typer.Argument(metavar="MODULE...", help="The modules, or .py files, that hold your tasks.")
    ],
    concurrency: Annotated[int, typer.Option(min=1, max=1000, help="How many attempts run at once.")] = 4,
) -> None:
    """Run tasks as they fall due, each attempt in a child process. SIGTERM or Ctrl-C lets those running finish."""
    from ukemi._observe.housekeeping import keeping_house
    from ukemi._tasks.children import Children
    from ukemi._tasks.definition import definitions
    from ukemi._tasks.loading import load, start_schedules
    from ukemi._tasks.submission import task_journal
    from ukemi._tasks.worker import Worker

    load(modules)
    journal = task_journal()
    start_schedules(journal)
    with keeping_house(journal), Children(modules) as children:
        worker = Worker(journal, children, concurrency)

        def stop(*_: object) -> None:
            if worker.draining:
                threading.Thread(target=children.interrupt).start()
            elif count := len(worker.running):
                _say(f"finishing {count} running. Another signal ends them, and puts their tasks back.")
            worker.draining = True

        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, stop)
        _say(f"worker ready for {', '.join(sorted(definitions))}; {concurrency} at a time; journal {journal}")
        worker.run()
    _say("worker stopped")


def _say(text: str) -> None:
    print(printable(f"ukemi: {text}"), file=sys.stderr, flush=True)
