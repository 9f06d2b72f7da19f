import pytest

from tests.effects.bank import Bank
from ukemi.testing._time import no_waiting


@pytest.fixture
def bank(journal):
    return Bank(journal)


@pytest.fixture
def clock():
    with no_waiting() as skipping:
        yield skipping
