"""Ends a server that has hung, so that the next request starts a new one.

A slow tool is no hang, and some servers answer nothing while they work. So a server is only doubted when a call is
given up, and only ended when the calls that were under way have been given up too, and it still answers no ping.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ukemi._mcp import messages
from ukemi._mcp.link import Link, Lost, NotSent
from ukemi._mcp.messages import Message
from ukemi._mcp.upstream import Upstream

_log = logging.getLogger("ukemi")


class Watchdog:
    def __init__(self, upstream: Upstream, patience: float) -> None:
        self._upstream, self._patience = upstream, patience
        self._awaited: set[asyncio.Task[None]] = set()  # one for each call that somebody still waits for
        self._check: asyncio.Task[None] | None = None

    @contextmanager
    def over(self, request: Message, timeout: float | None) -> Iterator[None]:
        """Around a tool's request, which is given up when it is cancelled or `timeout` has passed."""
        self._awaited.add(awaited := asyncio.create_task(self._time(request, timeout)))
        awaited.add_done_callback(self._awaited.discard)
        try:
            yield
        except asyncio.CancelledError:
            self._doubt(request)
            raise
        finally:
            awaited.cancel()

    async def _time(self, request: Message, timeout: float | None) -> None:
        await (asyncio.Event().wait() if timeout is None else asyncio.sleep(timeout))
        self._doubt(request)

    def _doubt(self, request: Message) -> None:
        link = self._upstream.link
        if link is not None and self._upstream.server.url is None and (self._check is None or self._check.done()):
            self._check = asyncio.create_task(self._end_if_hung(link, request, list(self._awaited)))

    async def _end_if_hung(self, link: Link, request: Message, under_way: list[asyncio.Task[None]]) -> None:
        ping = asyncio.create_task(_ping(link, request))
        if under_way:
            await asyncio.wait(under_way)
        await asyncio.wait([ping], timeout=self._patience)
        if not ping.done() and link is self._upstream.link:
            _log.warning("ukemi: the MCP server has answered no ping for %g s, and is being ended", self._patience)
            self._upstream.retire()


async def _ping(link: Link, like: Message) -> None:
    """Any answer will do, even that there is no such method."""
    with suppress(Lost, NotSent):
        await link.request({"id": messages.new_id(), "method": "ping", "params": messages.envelope_of(like)})
