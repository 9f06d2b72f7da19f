"""A throwaway Temporal server on loopback, which keeps its state across a restart."""

import asyncio
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support import eventually, free_port, program


class TemporalServer:
    def __init__(self, *, on_disk=True):
        self._program = program("temporal")
        self.folder = Path(tempfile.mkdtemp(prefix="ukemi-temporal-"))
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._storage = ["--db-filename", "state.db", "--sqlite-pragma", "journal_mode=WAL"] if on_disk else []
        self.process = None

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def settings(self, queue=None):
        return f'[temporal]\naddress = "{self.address}"\ntask_queue = "{queue or uuid.uuid4().hex}"\n'

    def start(self):
        command = [self._program, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", str(self.port)]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen([*command, *self._storage], cwd=self.folder, stdout=log, stderr=log)
        eventually(self._answers, 120)

    def stop(self):
        if self.process:
            self.process.kill()
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def ask(self, question):
        """The result of `await question(client)`."""

        from temporalio.client import Client

        async def asking():
            return await question(await Client.connect(self.address))

        return asyncio.run(asking())

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            self.ask(lambda client: client.count_workflows())
        except Exception:
            return False
        return True


@pytest.fixture(scope="session")
def temporal():
    with TemporalServer() as server:
        yield server
