"""`ukemi why`: what happened in one run, and why."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

import typer

from ukemi._cli.output import AsJson, moment, print_json, print_table, printable

if TYPE_CHECKING:
    from ukemi._cascade.events import Event
    from ukemi._observe.story import Story

_LABELS = {
    "error_occurred": "failed",
    "recovery_attempted": "next",
    "recovery_succeeded": "recovered",
}


def command(
    identifier: Annotated[
        str, typer.Argument(metavar="ID", help="The id of a run (from a report or the log), a task or an effect.")
    ],
    as_json: AsJson = False,
) -> None:
    """Tell the story of one run: each failure, what was done about it, and how it ended."""
    from ukemi._journal.database import existing_journal
    from ukemi._observe.story import find_story

    story = find_story(existing_journal(), identifier)
    if as_json:
        print_json(story.to_dict())
    else:
        print_story(story)


def print_story(story: Story) -> None:
    from ukemi._effects.entry import SHORT_ID

    first = story.events[0] if story.events else None
    print(printable(f"{story.id}: {first.call}, in workspace {first.workspace}" if first else story.id))
    if not story.events:
        print("No failure is on record.")
    for event in story.events:
        label = _LABELS.get(event.name, event.name.replace("_", " "))
        print(printable(f"  {moment(event.at)}  {label}: {' '.join(event.message.split())}"))
        for detail in _details(event):
            print(printable(f"{'':25}{' '.join(detail.split())}"))
    if story.effects:
        print()
        print_table(["Effect", "State", ""], [(e.id[:SHORT_ID], e.state, e.title) for e in story.effects])


def _details(event: Event) -> list[str]:
    data, details = event.data, []
    if event.name == "error_occurred":
        where = f" on {event.target}" if event.target not in ("", event.call) else ""
        details.append(f"Attempt {event.attempt}{where}: {event.error_code}")
    labels = {"hint": "Hint given", "change": "Change", "attempts_left": "Attempts left", "action": "What to do"}
    return details + [f"{label}: {data[name]}" for name, label in labels.items() if data.get(name) not in (None, "")]
