import pytest

from tests.core.support import async_recover, sync_recover


@pytest.fixture(params=[sync_recover, async_recover], ids=["sync", "async"])
def recover(request, clock):
    return request.param
