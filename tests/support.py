"""Helpers that tests of every part share."""

import os
import shutil
import socket
import time

import pytest


def missing(reason):
    """Skip on a user's machine; fail under CI, which installs everything."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def program(name):
    """The path of an outside program that the test needs."""
    return shutil.which(name) or missing(f"needs `{name}` on PATH")


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]


def eventually(condition, seconds=60):
    """Wait for another process or thread, and return what `condition` found."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, f"still not true after {seconds} s"
        time.sleep(0.02)
    return found
