"""The server behind the proxy. One that has died is started again by the next request, and told what it had agreed."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from ukemi._mcp import messages
from ukemi._mcp.link import HttpFailure, Link, Lost, NotSent, Server, SessionGone
from ukemi._mcp.messages import Message

_HANDSHAKE_TIMEOUT = 60.0
_log = logging.getLogger("ukemi")


class Upstream:
    def __init__(self, server: Server, hear: Callable[[Link, Message], Awaitable[None]]) -> None:
        self.server, self._hear = server, hear
        self.link: Link | None = None
        self._lock = asyncio.Lock()  # first come first served, which keeps the messages in order
        self._agreed: dict[object, Message] = {}  # the requests whose effect lasts for a session
        self._ending: set[asyncio.Task[None]] = set()
        self._closed = False

    async def request(self, message: Message, headers: Mapping[str, str] | None = None) -> Message:
        try:
            link = await self._connect()
            reply = await link.request(message, headers)
        except SessionGone:  # so nothing ran
            link = await self._connect()
            reply = await link.request(message, headers)
        if "result" in reply:
            self._remember(link, message, reply)
        return reply

    async def notify(self, message: Message) -> None:
        async with self._lock:
            if self.link is not None:
                self.link.send(message)

    async def close(self) -> None:
        self._closed = True
        self.retire()
        await asyncio.gather(*self._ending)

    async def _connect(self) -> Link:
        async with self._lock:
            if self._closed:
                raise NotSent("The connection to the MCP server has been closed.")
            if self.link is not None and self.link.alive:
                return self.link
            if self.link is not None:
                _log.warning("ukemi: the MCP server was lost, and is being started or connected again")
            self.retire()
            link = self.link = Link(self.server, self._hear)
            try:
                async with asyncio.timeout(_HANDSHAKE_TIMEOUT):
                    await link.opened()
                    await self._restore(link)
            except BaseException as error:
                self.retire()
                if isinstance(error, OSError | HttpFailure | NotSent):
                    raise NotSent("The connection to the MCP server failed.") from error
                raise
            return link

    async def _restore(self, link: Link) -> None:
        for agreed in list(self._agreed.values()):
            reply = await link.request(agreed | {"id": messages.new_id()})
            if agreed["method"] == "initialize":
                if "error" in reply:
                    raise Lost(f"It refused the handshake: {reply['error']['message']}")
                self._remember(link, agreed, reply)
                link.send({"method": "notifications/initialized"})

    def _remember(self, link: Link, request: Message, reply: Message) -> None:
        method, uri = request["method"], str(messages.params_of(request).get("uri"))
        if method == "initialize":
            link.version = str(reply["result"].get("protocolVersion", ""))
        if method in ("initialize", "logging/setLevel"):
            self._agreed[method] = request
        elif method == "resources/subscribe":
            self._agreed[method, uri] = request
        elif method == "resources/unsubscribe":
            self._agreed.pop(("resources/subscribe", uri), None)

    def retire(self) -> None:
        """End the connection, and with it the requests that wait. The next one makes a new one."""
        link, self.link = self.link, None
        if link is not None:
            self._ending.add(task := asyncio.create_task(link.close()))
            task.add_done_callback(self._ending.discard)
