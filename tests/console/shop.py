"""The tasks of the worker that the browser's tests start."""

import ukemi


@ukemi.task(name="ship", once_per="order")
def ship(order: int) -> str:
    return f"Sent by {ukemi.ask('How should it go?', ['air', 'sea'])}"


@ukemi.task(name="flaky", once_per="order")
def flaky(order: int) -> str:
    raise ukemi.errors.RetryableError("The depot is busy.", after=0)
