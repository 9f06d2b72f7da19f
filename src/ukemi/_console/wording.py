"""How states, times and numbers read on a page."""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

from ukemi._observe.alerts import percent
from ukemi._observe.metrics import TIERS

_LABELS = {
    "review_required": "Needs review",
    "paused_for_review": "Paused for review",
    "partial": "Partly done",
    "not_performed": "Did not happen",
    "done": "Happened",
    "started": "Running",
    "unknown": "Unknown",
    "error_occurred": "Error",
    "recovery_attempted": "Recovering",
    "recovery_succeeded": "Recovered",
    "review_reassigned": "Reassigned",
    "member_changed": "Members",
    "duty_changed": "Duty",
    "effect": "Unknown outcome",
    "unmade_call": "Unused approval",
    "tokens": "Token limit",
}
_TONES = {
    "good": "succeeded done recovery_succeeded repaired breaker_closed effect_settled alert_cleared",
    "bad": "failed failure error_occurred breaker_opened target_benched alert_fired notification_failed",
    "warn": "review_required paused_for_review partial unknown effect unmade_call tokens escalated effect_unknown"
    " effect_lost",
    "info": "running started waiting question approval recovery_attempted",
}
_TONE_OF = {name: tone for tone, names in _TONES.items() for name in names.split()}
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60))


def label(name: str) -> str:
    return _LABELS.get(name) or upper_first(name.replace("_", " "))


def upper_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def sentence(text: str) -> str:
    """ukemi's own clause as a sentence. One that starts with a name from code keeps its case."""
    text = upper_first(text) if text.partition(" ")[0].isalpha() else text
    return text if text.endswith((".", "?", "!")) else f"{text}."


def duration(seconds: float) -> str:
    for unit, size in _UNITS:
        if seconds >= size:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds, 1 if seconds >= 1 else 2):g} s"


def since(seconds: float) -> str:
    whole = next((f"{int(abs(seconds) // size)} {unit}" for unit, size in _UNITS if abs(seconds) >= size), None)
    if seconds < -1:
        return f"in {whole or f'{-seconds:.0f} s'}"
    return f"{whole} ago" if whole else "just now"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def compact(number: float) -> str:
    for unit, size in (("B", 10**9), ("M", 10**6), ("k", 1000)):
        if number >= size:
            return f"{round(number / size, 1):g}{unit}"
    return f"{number:g}"


def shown(value: Any, longest: int = 5000) -> str:
    text = value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)
    return text if len(text) <= longest else f"{text[:longest]}… ({len(text) - longest:,} more characters)"


def utc(at: float, layout: str = "%Y-%m-%dT%H:%M:%SZ") -> str:
    return time.strftime(layout, time.gmtime(at))


FILTERS: dict[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (label, upper_first, sentence, duration, since, counted, compact, shown, utc)},
    "tone": lambda name: _TONE_OF.get(name, "plain"),
    "tier": lambda number: TIERS.get(str(number)),
    "number": "{:,}".format,
    "percent": lambda share: percent(round(share, 3)),
}
