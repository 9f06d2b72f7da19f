"""Loaded by pytest itself, through the `pytest11` entry point."""

from collections.abc import Iterator

import pytest

from ukemi.testing import Provider, reset


@pytest.fixture
def ukemi_provider() -> Iterator[Provider]:
    """A fresh `ukemi.testing.Provider`. No breaker or lesson carries over from another test, or into one."""
    reset()
    with Provider() as provider:
        yield provider
    reset()
