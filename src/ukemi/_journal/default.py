"""Where the journal is if the user has named none. A server can ask without loading SQLAlchemy."""

from __future__ import annotations

from pathlib import Path

from ukemi import _settings
from ukemi.errors import JournalError


def default_path() -> Path:
    return _settings.project_root() / ".ukemi" / "journal.db"


def made_default() -> Path:
    path = default_path()
    ignore = path.with_name(".gitignore")
    try:
        if not ignore.exists():
            path.parent.mkdir(mode=0o700, exist_ok=True)
            ignore.write_text("*\n")
    except OSError as error:
        raise JournalError(f"the journal at {path} cannot be made: {error}") from error
    return path
