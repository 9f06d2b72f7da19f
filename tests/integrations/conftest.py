import pytest

import ukemi
from tests.integrations.frameworks import FRAMEWORKS, MODES
from ukemi._tasks.submission import task_journal


@pytest.fixture(params=FRAMEWORKS, ids=lambda framework: framework.name)
def framework(request):
    return request.param


@pytest.fixture(params=[pytest.param(mode, marks=[pytest.mark.slow] * (mode != "sync")) for mode in MODES])
def mode(request):
    return request.param


@pytest.fixture
def provider(ukemi_provider, clock):
    return ukemi_provider


@pytest.fixture
def journal_here(tmp_path):
    ukemi.configure(journal=str(tmp_path / "journal.db"))
    return task_journal()
