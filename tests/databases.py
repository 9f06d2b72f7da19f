"""Fixtures that run one test on SQLite and on a real Postgres, which they start themselves."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.support import eventually, free_port, missing


class PostgresServer:
    """A throwaway server on loopback. Postgres refuses to run as root, so root runs it as `nobody`."""

    def __init__(self, *, fsync=False):
        found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
        self._programs = Path(found or missing("needs Postgres's `initdb`")).resolve().parent
        self._user = {"user": "nobody"} if os.geteuid() == 0 else {}
        self._fsync = "on" if fsync else "off"
        self.folder = Path(tempfile.mkdtemp(prefix="ukemi-postgres-"))
        self.port = free_port()
        self.process = None
        if self._user:
            shutil.chown(self.folder, "nobody")
        initdb = [self._programs / "initdb", "-D", "data", "-U", "ukemi", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run([*initdb, "--no-locale"], cwd=self.folder, check=True, capture_output=True, **self._user)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def url(self):
        return f"postgresql://ukemi@127.0.0.1:{self.port}/postgres"

    def start(self):
        settings = {"listen_addresses": "127.0.0.1", "port": self.port, "unix_socket_directories": ""}
        settings |= {"fsync": self._fsync, "shared_buffers": "64MB", "max_connections": 200}
        command = [self._programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log, **self._user)
        eventually(self._answers)

    def stop(self):
        """As a crash would: clients are cut off, and the next start recovers from the log."""
        if self.process and self.process.poll() is None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def execute(self, statement):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(statement)

    def _answers(self):
        import psycopg

        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            self.execute("SELECT 1")
        except psycopg.OperationalError:
            return False
        return True


@pytest.fixture(scope="session")
def postgres():
    with PostgresServer() as server:
        yield server


@pytest.fixture
def sqlite_location(tmp_path):
    yield str(tmp_path / "journal.db")
    _close()


@pytest.fixture
def postgres_location(postgres):
    """A schema of its own, which costs far less than a database."""
    name = f"test_{uuid.uuid4().hex}"
    postgres.execute(f"CREATE SCHEMA {name}")
    yield f"{postgres.url()}?options=-csearch_path%3D{name}"
    if postgres.process.poll() is not None:
        postgres.start()
    _close()


@pytest.fixture(params=["sqlite", "postgres"])
def journal_location(request):
    """Where a journal can be made."""
    return request.getfixturevalue(f"{request.param}_location")


@pytest.fixture
def journal(journal_location):
    from ukemi._journal.database import open_journal

    return open_journal(journal_location)


def _close():
    from ukemi._journal.database import close_journals

    close_journals()
