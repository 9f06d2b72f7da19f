"""`ukemi move`, from SQLite to Postgres."""

import pytest
from sqlalchemy import select

import ukemi
from tests.tasks.conftest import Desk
from tests.tasks.processes import machine_in
from ukemi._journal import moving
from ukemi._journal.database import open_journal
from ukemi._journal.policies import save
from ukemi._journal.schema import whole_schema
from ukemi._observe import recorder
from ukemi._tasks.advance import _claim


@pytest.fixture
def shop():
    paid = []

    @ukemi.tool(once_per="ticket")
    def pay(ticket: str) -> str:
        paid.append(ticket)
        if ticket == "lost":
            raise TimeoutError
        return f"paid \x00 {ticket}"

    @ukemi.task(once_per="ticket", name="shop.handle")
    def handle(ticket: str) -> str:
        return pay(ticket) + (ukemi.ask("Tell them?", ["yes"]) if ticket == "asks" else "")

    return paid, pay, handle


def kept_rows(journal):
    wanted = [table for table in whole_schema().sorted_tables if table.name not in ("ukemi_alerts", "ukemi_targets")]
    with journal.read() as connection:
        return {table.name: sorted(map(repr, connection.execute(select(table)))) for table in wanted}


def test_effects_and_open_reviews_carry_on_after_the_move(shop, sqlite_location, postgres_location, tmp_path):
    (paid, pay, handle), old = shop, Desk(sqlite_location)
    save(old.journal, "default", ukemi.Policy(attempts=2), by="ada")
    handle.map(["done", "asks", "lost"])
    recorder.flush()
    with machine_in(tmp_path, sqlite_location) as machine:
        assert "tasks: 3, effects: 3, reviews: 2" in machine.ukemi("move", postgres_location).stdout
        assert "already has rows" in machine.ukemi("move", postgres_location).stderr
    assert kept_rows(old.journal) == kept_rows(open_journal(postgres_location))
    for left_behind in (pay, handle):
        with pytest.raises(ukemi.errors.JournalError, match="moved to Postgres"):
            left_behind("new")

    new = Desk(postgres_location)
    [question] = [review for review in new.reviews() if not review.effect_id]
    ukemi._tasks.decisions.decide_review(new.journal, question.id, "answer", by="ada", text="yes")
    outcomes = handle.map(["done", "asks", "lost", "new"])
    assert [outcome.value for outcome in outcomes] == ["paid \x00 done", "paid \x00 asksyes", None, "paid \x00 new"]
    assert sorted(paid) == ["asks", "done", "lost", "new"]
    assert save(new.journal, "default", ukemi.Policy(attempts=3), by="ada") == 2


def test_a_refused_or_failed_move_changes_nothing(shop, sqlite_location, postgres_location, monkeypatch):
    (_, pay, handle), old, target = shop, Desk(sqlite_location), open_journal(postgres_location)
    pay("before")
    empty, copy = kept_rows(target), moving._copy
    monkeypatch.setattr(moving, "_copy", lambda table, *ends: copy(table, *ends) and 1 / 0)
    with pytest.raises(ZeroDivisionError):
        moving.move(old.journal, target)
    _claim(old.journal, handle.submit("busy").id, None)
    with pytest.raises(ukemi.errors.JournalError, match="a task is running"):
        moving.move(old.journal, target)
    assert pay("after") and kept_rows(target) == empty
