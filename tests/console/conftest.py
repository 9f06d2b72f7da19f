from contextlib import contextmanager

import pytest

import ukemi
from tests.console.support import Console, serving
from ukemi._journal.database import open_journal


@contextmanager
def _console(location):
    ukemi.configure(journal=location)
    journal = open_journal(location)
    with serving(journal) as address:
        console = Console(journal, address)
        yield console
        for client in console.clients:
            client.close()


@pytest.fixture
def console(sqlite_location):
    with _console(sqlite_location) as console:
        yield console


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def journal_location(request):
    return request.getfixturevalue(f"{request.param}_location")


@pytest.fixture
def either_console(journal_location):
    """On each database in turn."""
    with _console(journal_location) as console:
        yield console
