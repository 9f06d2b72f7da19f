import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select

from ukemi._journal import schema
from ukemi._journal.database import Journal, close_journals, existing_journal, open_journal
from ukemi._journal.history import find_events
from ukemi._journal.tables import journal_format
from ukemi.errors import JournalError, SettingsError


def shape(connection):
    """What Alembic's comparison leaves out: primary keys, and the conditions of partial indexes."""
    found = inspect(connection)
    return {
        table: (
            found.get_pk_constraint(table)["constrained_columns"],
            {
                index["name"]: [str(option) for option in index.get("dialect_options", {}).values()]
                for index in found.get_indexes(table)
            },
        )
        for table in found.get_table_names()
    }


def test_replaying_the_migrations_equals_a_fresh_schema(journal):
    with journal.write() as connection:
        fresh = shape(connection)
        schema.whole_schema().drop_all(connection)
        schema.migrate(connection, schema.migration_names())
        assert compare_metadata(MigrationContext.configure(connection), schema.whole_schema()) == []
        assert shape(connection) == fresh


def test_migrations_are_numbered_without_gaps_or_twins():
    names = schema.migration_names()
    assert [int(name[1:5]) for name in names] == list(range(1, len(names) + 1))


def test_an_older_journal_is_migrated_whole_or_not_at_all(journal_location, tmp_path, monkeypatch):
    open_journal(journal_location)
    close_journals()
    number = len(schema.migration_names()) + 1
    monkeypatch.setattr(schema.migrations, "__path__", [*schema.migrations.__path__, str(tmp_path)])
    (tmp_path / "m9999_later.py").write_text(
        "import os, sqlalchemy as sa\nfrom alembic import op\n"
        "def upgrade():\n    op.add_column('ukemi_effects', sa.Column('later', sa.Text))\n    os.environ['GO_ON']\n"
    )
    with pytest.raises(KeyError):
        open_journal(journal_location)
    monkeypatch.setenv("GO_ON", "yes")
    with open_journal(journal_location).read() as connection:
        assert connection.scalar(select(journal_format.c.number)) == number
        assert "later" in [column["name"] for column in inspect(connection).get_columns("ukemi_effects")]


def test_a_newer_format_is_refused_and_left_alone(journal):
    with journal.write() as connection:
        connection.execute(journal_format.update().values(number=999))
    close_journals()
    with pytest.raises(JournalError, match=r"newer ukemi: its format is 999.*Upgrade ukemi"):
        open_journal(journal.location)
    with Journal(journal.location).read() as connection:
        assert connection.scalar(select(journal_format.c.number)) == 999


RACE = """
import os, sys
import ukemi._journal.postgres
from ukemi._journal.database import open_journal
from ukemi._journal.history import add_calls
gate, opener = os.pipe()
for _ in range(12):
    if not os.fork():
        os.close(opener)
        os.read(gate, 1)
        with open_journal(sys.argv[1]).write() as connection:
            add_calls(connection, {("default", 0): 1})
        os._exit("alembic" in sys.modules)
os.close(opener)
sys.exit(any([os.wait()[1] for _ in range(12)]))
"""


@pytest.mark.slow
def test_many_processes_make_it_at_once_without_loading_alembic(journal_location):
    subprocess.run([sys.executable, "-c", RACE, journal_location], check=True)
    with open_journal(journal_location).read() as connection:
        assert connection.exec_driver_sql("SELECT calls FROM ukemi_totals").scalar_one() == 12


@pytest.mark.parametrize("touched", [False, True])
def test_only_its_owner_can_read_it(sqlite_location, touched):
    before = os.umask(0)
    try:
        if touched:
            Path(sqlite_location).touch()
        assert open_journal(sqlite_location).process
    finally:
        os.umask(before)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in Path(sqlite_location).parent.glob("journal*")}
    assert modes == dict.fromkeys(["journal.db", "journal.db-wal", "journal.db-shm", "journal.db-alive"], 0o600)


def test_another_postgres_role_cannot_read_it(postgres, postgres_location):
    open_journal(postgres_location)
    postgres.execute(f"CREATE ROLE other LOGIN; GRANT USAGE ON SCHEMA {postgres_location.split('%3D')[1]} TO other")
    with pytest.raises(JournalError, match="permission denied"):
        open_journal(postgres_location.replace("ukemi@", "other@"))


def test_the_default_journal_is_ignored_by_git_and_not_made_by_looking(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("ukemi._settings.journal_location", lambda: None)
    monkeypatch.setattr("ukemi._settings.project_root", lambda: tmp_path)
    absent = existing_journal()
    assert "there is no journal at" in capsys.readouterr().err
    with absent.read() as connection:
        assert find_events(connection) == []
    with pytest.raises(SettingsError, match="there is no journal at"):
        absent.write()
    assert not list(tmp_path.iterdir())
    assert open_journal() is existing_journal()
    assert (tmp_path / ".ukemi/.gitignore").read_text() == "*\n"
    assert (tmp_path / ".ukemi/journal.db").exists()


def test_odd_paths_work_and_two_names_share_one_journal(tmp_path):
    path = tmp_path / "new folder" / "é?#%20.db"
    journal = open_journal(path)
    (tmp_path / "link").symlink_to(path.parent)
    assert open_journal(tmp_path / "link" / path.name) is journal
    assert path.stat().st_size


def test_what_is_not_a_journal_is_named_and_left_alone(tmp_path):
    notes = tmp_path / "notes.txt"
    notes.write_text("Not a database. " * 100)
    with pytest.raises(JournalError, match=r"notes\.txt.*not a database"):
        open_journal(notes)
    assert notes.read_text() == "Not a database. " * 100
    with pytest.raises(JournalError, match="it is a folder"):
        open_journal(tmp_path)
    with pytest.raises(SettingsError, match="not a mysql:// URL"):
        open_journal("mysql://127.0.0.1/journal")


def test_a_postgres_password_stays_out_of_errors(postgres):
    with pytest.raises(JournalError, match='database "absent" does not exist') as raised:
        open_journal(f"postgres://ukemi:hunter2@127.0.0.1:{postgres.port}/absent")
    assert "hunter2" not in str(raised.value)
