"""The one source of time and waiting, so that tests can replace it."""

from __future__ import annotations

import time


class Clock:
    """Real time. `now` is for intervals within a process; `wall` is for what is stored or shown."""

    now = staticmethod(time.monotonic)
    wall = staticmethod(time.time)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def asleep(self, seconds: float) -> None:
        import asyncio

        await asyncio.sleep(seconds)


# Read as `_clock.active.now()` at each use: an imported copy would miss a replacement.
active = Clock()
