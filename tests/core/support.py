import asyncio
import functools

import ukemi


class Failing:
    """Raises or returns each of `outcomes` in turn, and the last for good. Keeps what each call saw."""

    def __init__(self, *outcomes):
        self.outcomes, self.calls = outcomes, []

    def __call__(self, question="Why?"):
        outcome = self.outcomes[min(len(self.calls), len(self.outcomes) - 1)]
        self.calls.append(question)
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


class HttpError(Exception):
    def __init__(self, status, message="", **headers):
        super().__init__(message or f"status {status}")
        self.status_code = status
        self.headers = {name.replace("_", "-"): str(value) for name, value in headers.items()}


def sync_recover(function, **options):
    return ukemi.recover(**options)(function)


def async_recover(function, **options):
    """The same function behind the async driver, called as a plain one."""

    @ukemi.recover(**options)
    @functools.wraps(function, assigned=(), updated=())
    async def body(*args, **kwargs):
        await asyncio.sleep(0)
        return function(*args, **kwargs)

    return lambda *args, **kwargs: asyncio.run(body(*args, **kwargs))


def steps(report):
    return [entry.next_step for entry in report.attempts if entry.next_step]
