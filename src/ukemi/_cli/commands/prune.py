"""`ukemi prune`: remove old history."""

from __future__ import annotations

import re
from typing import Annotated

import typer

from ukemi._cli.output import AsJson, print_json

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def command(
    older_than: Annotated[str, typer.Option(metavar="AGE", help="Such as 90m, 12h, 30d or 8w.")] = "30d",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Count, and remove nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Remove old history. The keys of effects and tasks stay, and so does anything unsettled."""
    from ukemi._journal.database import existing_journal
    from ukemi._journal.pruning import prune

    if not (age := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([smhdw])", older_than.strip())):
        raise typer.BadParameter("give a number and a unit (s, m, h, d or w), such as 30d", param_hint="--older-than")
    removed = prune(existing_journal(), older_than=float(age[1]) * _SECONDS[age[2]], dry_run=dry_run)
    if as_json:
        print_json({name.replace(" ", "_"): count for name, count in removed.items()})
    elif counts := ", ".join(f"{name}: {count:,}" for name, count in removed.items() if count):
        print(f"{'Would remove' if dry_run else 'Removed'} history older than {older_than} ({counts}).")
    else:
        print(f"There is no history older than {older_than} to remove.")
