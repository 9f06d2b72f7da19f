"""Runs the console on uvicorn."""

from __future__ import annotations

import signal
import socket
from contextlib import suppress

import uvicorn

from ukemi._console.app import make_app
from ukemi._console.chores import doing_chores
from ukemi._journal.database import Journal
from ukemi._observe.housekeeping import keeping_house

_DRAIN_S = 5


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
