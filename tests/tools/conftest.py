import asyncio

import pytest

import ukemi


@pytest.fixture(params=["call", "acall"])
def ask(request, clock):
    """Put one call to a `Toolbox` that holds one tool, through each driver."""

    def ask(function, arguments=None):
        box = ukemi.Toolbox([function])
        name = box.schemas("messages")[0]["name"]
        return box.call(name, arguments) if request.param == "call" else asyncio.run(box.acall(name, arguments))

    return ask


@pytest.fixture
def ledger(sqlite_location):
    ukemi.configure(journal=sqlite_location)
    return sqlite_location
