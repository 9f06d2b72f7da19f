"""The user's own error codes and rules: `[[codes]]` and `[[rules]]`."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from ukemi._diagnosis.catalogue import CODES, Code
from ukemi._diagnosis.families import FAMILIES
from ukemi._diagnosis.model import Layer
from ukemi._diagnosis.phrases import Phrase
from ukemi._diagnosis.rule import UserRule, UserRules
from ukemi._settings.section import Section

KnownKind = Literal["transient", "fixable", "capability", "blocking"]

_CODE = re.compile(r"(?:MODEL|TOOL|AGENT|TASK|COMMAND)(?:\.[A-Z][A-Z0-9_]{0,40}){2}")
_A_REGEX = re.compile(r"\\[dwsb]|\.[*+]|\(\?|\[\^")


class CodeEntry(Section):
    code: str
    kind: KnownKind
    meaning: Annotated[str, Field(min_length=1, max_length=300)]
    action: Annotated[str, Field(min_length=1, max_length=1000)] | None = None
    severity: Annotated[int, Field(ge=1, le=5, strict=True)] = 3
    cause: str = "custom"

    @field_validator("code")
    @classmethod
    def _is_new(cls, code: str) -> str:
        if not _CODE.fullmatch(code):
            raise ValueError("expected MODULE.CATEGORY.CODE in capitals, under MODEL, TOOL, AGENT, TASK or COMMAND")
        if code in CODES:
            raise ValueError("expected a new code (a rule can name a built-in one directly)")
        return code

    @field_validator("cause")
    @classmethod
    def _is_a_family(cls, cause: str) -> str:
        if cause not in FAMILIES:
            raise ValueError(f"expected a cause that `ukemi codes` lists{_nearest(cause, FAMILIES)}")
        return cause


class RuleEntry(Section):
    code: str
    match: tuple[Annotated[str, Field(max_length=300)], ...] = ()
    status: Annotated[int, Field(ge=100, le=599)] | None = None
    exception: str | None = None
    layer: Layer | None = None
    kind: KnownKind | None = None

    @field_validator("match", mode="before")
    @classmethod
    def _one_or_many(cls, match: object) -> object:
        return (match,) if isinstance(match, str) else match

    @field_validator("match")
    @classmethod
    def _are_phrases(cls, match: tuple[str, ...]) -> tuple[str, ...]:
        for phrase in match:
            if _A_REGEX.search(phrase):
                raise ValueError("expected plain words, with # for a number and .. for a gap (no regular expression)")
            Phrase(phrase)
        return match

    @model_validator(mode="after")
    def _has_a_condition(self) -> Self:
        if not (self.match or self.status or self.exception):
            raise ValueError("expected at least one of match, status and exception")
        return self


def user_rules(codes: Sequence[CodeEntry], rules: Sequence[RuleEntry]) -> UserRules:
    """Raises `ValueError` for a code that is defined twice, or a rule whose code is not defined."""
    own: dict[str, Code] = {}
    for entry in codes:
        if entry.code in own:
            raise ValueError(f"the code {entry.code} is defined twice")
        action = entry.action or FAMILIES[entry.cause].action
        own[entry.code] = Code(entry.code, entry.severity, (entry.cause,), entry.meaning, action, entry.kind)
    every = CODES | own
    for number, rule in enumerate(rules, 1):
        if rule.code not in every:
            raise ValueError(f"rule {number} names the unknown code {rule.code}{_nearest(rule.code, every)}")
    return UserRules(own, tuple(_compiled(rule, every[rule.code]) for rule in rules))


def _compiled(rule: RuleEntry, code: Code) -> UserRule:
    return UserRule(
        code=code,
        kind=rule.kind,
        phrases=tuple(map(Phrase, rule.match)),
        status=rule.status,
        exception=rule.exception and rule.exception.rpartition(".")[2],
        layer=rule.layer,
    )


def _nearest(typo: str, names: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(typo, list(names), n=1)
    return f" (did you mean {nearest[0]}?)" if nearest else ""
