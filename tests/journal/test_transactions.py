import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import select

from ukemi import _clock
from ukemi._cascade.events import Event
from ukemi._journal.columns import NOW
from ukemi._journal.database import open_journal
from ukemi._journal.history import add_calls, add_events, find_events
from ukemi._journal.tables.metrics import totals
from ukemi.errors import JournalError


def count(journal):
    with journal.read() as connection:
        return connection.scalar(select(totals.c.calls))


def add_one(journal, *subjects):
    with journal.write(*subjects) as connection:
        add_calls(connection, {("default", 0): 1})


def test_writes_take_turns_so_that_reading_then_writing_loses_nothing(journal):
    add_one(journal)

    def increment(number):
        with journal.write(*[(), ("a",), ("b", "a"), ("a", "b")][number % 4], durable=number % 3 == 0) as connection:
            seen = connection.scalar(select(totals.c.calls))
            time.sleep(0.001)
            connection.execute(totals.update().values(calls=seen + 1))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(increment, range(60)))
    assert count(journal) == 61


def test_a_failed_block_writes_nothing(journal):
    with pytest.raises(KeyboardInterrupt), journal.write() as connection:
        add_calls(connection, {("default", 0): 5})
        raise KeyboardInterrupt
    add_one(journal)
    assert count(journal) == 1


def test_a_read_is_one_snapshot_and_does_not_hold_up_a_write(journal):
    add_one(journal)
    with journal.read() as connection:
        assert connection.scalar(select(totals.c.calls)) == 1
        add_one(journal)
        assert connection.scalar(select(totals.c.calls)) == 1
    assert count(journal) == 2


def test_a_write_inside_a_write_is_refused_rather_than_stuck(journal):
    with journal.write(), pytest.raises(RuntimeError, match="pass the connection down"):
        add_one(journal)


def test_postgres_runs_writes_about_other_subjects_side_by_side(postgres_location):
    journal = open_journal(postgres_location)
    with journal.write("one"):
        other = threading.Thread(target=add_one, args=(journal, "two"))
        other.start()
        other.join()
        assert count(journal) == 1


def test_the_clock_is_the_databases_unless_a_test_replaces_it(journal, monkeypatch):
    assert journal.now() == pytest.approx(time.time(), abs=30)
    monkeypatch.setattr(_clock, "active", type("Stopped", (_clock.Clock,), {"wall": lambda _: 1234.5})())
    with journal.write() as connection:
        assert connection.scalar(select(NOW + 1)) == 1235.5


def test_any_text_can_be_stored(journal):
    odd = "a\x00b\ud800c é"
    with journal.write() as connection:
        add_events(connection, [Event(name="n", at=1.0, run_id="r", message=odd, data={odd: [odd]})])
        [event] = find_events(connection)
    assert (event.message, event.data) == ("a\ufffdb\ufffdc é", {odd: [odd]})


def test_it_outlives_a_restart_of_postgres(postgres, postgres_location):
    journal = open_journal(postgres_location)
    add_one(journal)
    postgres.restart()
    add_one(journal)
    postgres.stop()
    with pytest.raises(JournalError, match="cannot be used"):
        add_one(journal)
    postgres.start()
    assert count(journal) == 2


ORPHAN = """
import os, sys, time
from ukemi._journal.database import open_journal
from ukemi._journal.history import add_calls
journal = open_journal(sys.argv[1])
def add_one():
    with journal.write() as connection:
        add_calls(connection, {("default", 0): 1})
add_one()
parent, (wait, go) = os.getpid(), os.pipe()
if os.fork():
    add_one()
    os.read(wait, 1)
    sys.exit()
add_one()
os.write(go, b"x")
while os.getppid() == parent:
    time.sleep(0.01)
add_one()
os._exit(0)
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_loses_no_write_when_its_parent_exits(journal_location):
    subprocess.run([sys.executable, "-c", ORPHAN, journal_location], check=True, stdout=subprocess.PIPE)
    assert count(open_journal(journal_location)) == 4


def test_postgres_cuts_off_a_writer_that_has_frozen(postgres_location, monkeypatch):
    journal = open_journal(postgres_location)
    monkeypatch.setattr("ukemi._journal.postgres.IDLE_IN_TRANSACTION_S", 0.2)
    with pytest.raises(JournalError), journal.write() as connection:
        monkeypatch.undo()
        add_calls(connection, {("default", 0): 100})
        other = threading.Thread(target=add_one, args=(journal,))
        other.start()
        other.join()
    assert count(journal) == 1
