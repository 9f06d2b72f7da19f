import asyncio
import time

from ukemi import _clock
from ukemi.testing import no_waiting


def test_waits_are_skipped_but_their_time_passes():
    real = _clock.active
    with no_waiting() as clock:
        _clock.active.sleep(3600)
        clock.advance(3600)
        assert clock.waits == [3600]
        assert 7100 < _clock.active.wall() - time.time() <= 7200
    assert _clock.active is real


def test_waits_that_begin_together_overlap():
    async def wait_together():
        await asyncio.gather(*(_clock.active.asleep(1000) for _ in range(5)))

    with no_waiting() as clock:
        start = clock.now()
        asyncio.run(wait_together())
        assert 999 < clock.now() - start < 1100
