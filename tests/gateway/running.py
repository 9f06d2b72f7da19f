"""A gateway to test: in a thread, where it shares the test's clock, or as the command."""

import asyncio
import json
import os
import subprocess
import sys
import threading
from contextlib import contextmanager

from ukemi._gateway import server
from ukemi._gateway.guard import Guard


def toml_for(**routes):
    tables = [
        f"[[routes.{name}]]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in entry.items())
        for name, entries in routes.items()
        for entry in entries
    ]
    return "\n".join(tables)


@contextmanager
def in_process(upstream=None, host="127.0.0.1"):
    """It always listens on loopback. `host` is only what its guard is told."""
    routing, guard = server.choose_routing(upstream), Guard(host, passes_keys=upstream is not None)
    loop, stop = server._new_loop(), asyncio.Event()

    async def serve(listener):
        async with server.serving(routing, guard) as running:
            running.main_loop = stop.wait  # uvicorn's own looks for a stop only ten times a second
            running.config.timeout_graceful_shutdown = 1
            await running.serve([listener])

    with server.listen("127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=loop.run_until_complete, args=[serve(listener)], daemon=True)
        thread.start()
        try:
            yield url
        finally:
            loop.call_soon_threadsafe(stop.set)
            thread.join()
            loop.close()


def environment(**more):
    return {name: value for name, value in os.environ.items() if not name.startswith("UKEMI_")} | more


@contextmanager
def command(folder, *arguments, **variables):
    """The process, with its `url`. What it logs goes to gateway.log in `folder`."""
    line = [sys.executable, "-m", "ukemi", "gateway", "--port", "0", *arguments]
    with (
        (folder / "gateway.log").open("a") as log,
        subprocess.Popen(line, cwd=folder, env=environment(**variables), stdout=subprocess.PIPE, stderr=log) as process,
    ):
        try:
            greeting = process.stdout.readline().decode()
            assert greeting, (folder / "gateway.log").read_text()
            process.url = greeting.split()[-1]
            yield process
        finally:
            process.kill()
