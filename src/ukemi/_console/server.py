"""Runs the console on uvicorn."""

from __future__ import annotations

import os
import signal
import socket
from contextlib import suppress

import uvicorn

from ukemi._console.app import make_app
from ukemi._console.chores import doing_chores
from ukemi._journal.database import Journal
from ukemi._observe.housekeeping import keeping_house
from ukemi.errors import SettingsError

_DRAIN_S = 5


def listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise SettingsError(f"the console cannot listen on {host}, port {port}: {reason}") from None


def address_of(listener: socket.socket) -> str:
    """Where a browser on this machine finds it."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"


def make_server(journal: Journal) -> uvicorn.Server:
    """It keeps no access log, which would hold the codes of login links."""
    config = uvicorn.Config(
        make_app(journal),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_S,
    )
    return uvicorn.Server(config)


def serve(journal: Journal, listener: socket.socket) -> None:
    """Until SIGTERM or Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # uvicorn raises the signal again once it has drained
    with suppress(KeyboardInterrupt), keeping_house(journal), doing_chores(journal):
        make_server(journal).run([listener])
