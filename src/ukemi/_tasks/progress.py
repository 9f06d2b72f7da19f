"""What a batch shows while it runs, and says when it ends."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

from ukemi._journal.default import command_line
from ukemi._tasks.states import STATES


@contextmanager
def progress_bar(name: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yields a function that is told how many are done. It shows nothing except on a terminal."""
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.errors import LiveError
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

    columns = (TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    # Standard output may be a file, whose lines must not end up on the terminal.
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
    line = bar.add_task(name, total=total)
    with ExitStack() as stack:
        with suppress(LiveError):  # another bar is showing
            stack.enter_context(bar)
        yield lambda done: bar.update(line, completed=done)


def summary(name: str, states: Mapping[str, int], reused: int, ran: int, reviews: Collection[str]) -> str:
    counts = ", ".join(f"{states[state]} {state}" for state in STATES if state in states)
    line = f"ukemi: {name}: {reused} reused, {ran} ran; {counts}."
    if len(reviews) == 1:
        return f"{line} One review is open: {command_line(f'review show {next(iter(reviews))}')}"
    return f"{line} {len(reviews)} reviews are open: {command_line('review')}" if reviews else line
