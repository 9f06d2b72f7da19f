"""Keeps this process in step with its journal, off the path of any call."""

from __future__ import annotations

from ukemi._observe import bus


def start() -> None:
    """Called before the first call, and again after the settings change."""
    bus.start()
