"""The socket that a server listens on. It is opened before the server starts, so that a refusal is one clear line."""

from __future__ import annotations

import os
import socket

from ukemi.errors import SettingsError


def listen(server: str, host: str, port: int) -> socket.socket:
    """`server` names it in a refusal."""
    if not host:  # most likely an unset variable, which the system would take for every interface
        raise SettingsError(f"{server} cannot listen on an empty host: name an address, such as 127.0.0.1")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
    except TypeError:
        reason = "that is not a host's name"
    raise SettingsError(f"{server} cannot listen on {host}, port {port}: {reason}")


def address_of(listener: socket.socket) -> str:
    """Where a client on this machine finds it."""
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://{f'[{host}]' if ':' in host else host}:{port}"
