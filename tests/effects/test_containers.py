"""Real namespaces: a disk that is really full, and a process whose pid means nothing out here."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.effects.bank import Bank
from ukemi._effects.operations import list_effects
from ukemi._journal.database import open_journal

CONTAINER = ["unshare", "--map-root-user", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child"]
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module", autouse=True)
def namespaces():
    if not shutil.which("unshare") or subprocess.run([*CONTAINER, "true"], capture_output=True).returncode:
        pytest.skip("this system does not let a user make namespaces")


FULL_DISK = """
import contextlib, json, os, subprocess, sys
from tests.effects.bank import Bank
from ukemi._journal.database import open_journal
from ukemi.errors import JournalError
subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", sys.argv[1]], check=True)
bank, ballast = Bank(open_journal(sys.argv[1] + "/journal.db")), sys.argv[1] + "/ballast"
def pay_and_fill_the_disk(attempt):
    with contextlib.suppress(OSError), open(ballast, "wb") as file:
        file.write(bytes(4_000_000))
    return bank.pay(attempt)
found = {"first": bank.call(pay_and_fill_the_disk).result}
try:
    bank.call(ticket="T2")
except JournalError as error:
    found |= {"error": str(error), "paid": len(bank.paid)}
os.remove(ballast)
print(json.dumps(found | {"replayed": [bank.call(ticket=ticket).replayed for ticket in ("T1", "T2")]}))
"""


def test_a_full_disk_stops_the_next_effect_and_loses_nothing_of_the_one_under_way(tmp_path):
    found = json.loads(subprocess.check_output([*CONTAINER, sys.executable, "-c", FULL_DISK, tmp_path], cwd=ROOT))
    assert "disk is full" in found.pop("error")
    assert found == {"first": {"refund": 1}, "paid": 1, "replayed": [True, False]}


DIES_IN_THE_BODY = """
import os, sys
from tests.effects.bank import Bank
from ukemi._journal.database import open_journal
Bank(open_journal(sys.argv[1])).call(lambda _: (print("started", flush=True), input(), os._exit(1)))
"""


@pytest.mark.slow
def test_a_death_in_another_container_is_proven_through_a_shared_sqlite_journal(sqlite_location):
    bank = Bank(open_journal(sqlite_location))
    command = [*CONTAINER, sys.executable, "-c", DIES_IN_THE_BODY, sqlite_location]
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as container:
        assert container.stdout.readline() == b"started\n"
        assert [entry.state for entry in list_effects(bank.journal)] == ["started"]
        container.communicate(b"\n")
    assert not bank.call(reconcile=bank.find, settle=0).replayed
