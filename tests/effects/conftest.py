import pytest

from tests.effects.bank import Bank


@pytest.fixture
def bank(journal):
    return Bank(journal)
