"""`ukemi move`: take a SQLite journal to Postgres."""

from __future__ import annotations

from typing import Annotated

import typer

from ukemi._cli.output import AsJson, print_json, printable
from ukemi.errors import SettingsError


def command(
    url: Annotated[str, typer.Argument(help="An empty Postgres database. A password can come from PGPASSWORD.")],
    as_json: AsJson = False,
) -> None:
    """Copy the SQLite journal to Postgres, effects and open reviews included, and make the file read-only."""
    from ukemi._effects.operations import notice_losses
    from ukemi._journal.database import existing_journal, open_journal
    from ukemi._journal.moving import move

    if "://" not in url:
        raise SettingsError("a journal can be moved only to a postgresql:// URL")
    source = existing_journal()
    if source.is_postgres:
        raise SettingsError(f"the journal is already on Postgres, at {source}. Name the file with UKEMI_JOURNAL.")
    target = open_journal(url)
    notice_losses(source)  # only this file can prove that those processes are gone
    rows = {name.removeprefix("ukemi_"): count for name, count in move(source, target).items()}
    if as_json:
        print_json(rows)
        return
    counts = ", ".join(f"{name}: {rows[name]:,}" for name in ("tasks", "effects", "reviews", "events"))
    print(printable(f"Moved {source} to {target} ({counts})."))
    print("The file is now read-only. Set journal in ukemi.toml, or UKEMI_JOURNAL, to the URL.")
