"""Where the journal is if the user has named none. A server can ask without loading SQLAlchemy."""

from __future__ import annotations

import os
import shlex
from pathlib import Path

from ukemi import _settings
from ukemi._diagnosis.redact import redact
from ukemi.errors import JournalError


def default_path() -> Path:
    return _settings.project_root() / ".ukemi" / "journal.db"


def command_line(words: str, *, follows_command: bool = False) -> str:
    """`ukemi WORDS` for a person to paste, with the journal if the command would not find that by itself.

    What `follows_command` repeats the variable, which may have been set for that one command.
    """
    location, variable = _settings.journal_location(), os.environ.get("UKEMI_JOURNAL")
    if variable and not (follows_command and redact(variable) == variable):
        found = _settings.absolute(variable, None)
    else:
        found = _settings.absolute(_settings.settings().journal or str(default_path()), _settings.project_root())
    if location in (None, found):
        return f"ukemi {words}"
    return f"UKEMI_JOURNAL={shlex.quote(redact(str(location)))} ukemi {words}"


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
