"""Test an agent against what providers really do: a scripted provider on loopback, and no waiting."""

from ukemi.testing._provider import Provider
from ukemi.testing._script import Message, Raw, Reply, Request, ToolCall
from ukemi.testing._time import no_waiting, reset

__all__ = ["Message", "Provider", "Raw", "Reply", "Request", "ToolCall", "no_waiting", "reset"]
