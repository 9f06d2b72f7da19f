import pytest

from tests.tasks.conftest import Desk
from tests.tasks.processes import machine_in


@pytest.fixture
def queue(temporal, toml, request):
    name = f"{request.node.name[:40]}-{id(request)}"
    toml(temporal.settings(name))
    return name


@pytest.fixture
def desk(queue, postgres_location):
    return Desk(postgres_location)


@pytest.fixture
def machine(desk, tmp_path):
    with machine_in(tmp_path, desk.journal.location) as machine:
        yield machine
