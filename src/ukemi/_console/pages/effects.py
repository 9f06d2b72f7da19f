"""The ledger of side effects."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from fastapi import Form, Request, Response

from ukemi._console import actions
from ukemi._console.pages import forms
from ukemi._console.pages.forms import PAGE_SIZE, Text, Ticked, paged
from ukemi._console.problems import status_of
from ukemi._console.rendering import done, page
from ukemi._console.viewer import Asking, Here, Offset, Viewer
from ukemi._effects.operations import find_effect, list_effects
from ukemi._tasks.decisions import BadAnswer
from ukemi._wire.json_text import NotJSON, loads
from ukemi.errors import AgentTickError

router = forms.router()


@router.get("/effects")
def effects_page(
    request: Request, viewer: Asking, member: Here, state: Literal["unknown"] | None = None, offset: Offset = 0
) -> Response:
    found = list_effects(viewer.journal, workspaces=[member.workspace], state=state, limit=PAGE_SIZE + 1, offset=offset)
    return page(request, "effects.html", member, state=state, **paged(found, offset))


@router.get("/effects/{effect_id}")
def effect_page(request: Request, viewer: Asking, effect_id: str) -> Response:
    return _effect_page(request, viewer, effect_id)


@router.post("/effects/{effect_id}")
def settle(
    request: Request,
    viewer: Asking,
    effect_id: str,
    happened: Annotated[bool, Form()],
    text: Text = "",
    result: Text = "",
    force: Ticked = False,
    back: Text = "",
) -> Response:
    try:
        entry = actions.settle(viewer, effect_id, happened=happened, result=read_result(result), note=text, force=force)
    except AgentTickError as error:
        typed = {"text": text, "result": result}
        return _effect_page(request, viewer, effect_id, status=status_of(error), error=str(error), typed=typed)
    verdict = "happened, and will not be repeated" if happened else "did not happen, so the next call runs it"
    return done(request, back or f"/effects/{entry.id}", f"{entry.title:.120} {verdict}.")


def read_result(text: str) -> Any:
    try:
        return loads(text) if text.strip() else None
    except NotJSON as error:
        raise BadAnswer(f'the result must be JSON, in which text needs quotes, as in "re_123": {error}') from None


def _effect_page(request: Request, viewer: Viewer, effect_id: str, **values: Any) -> Response:
    entry = find_effect(viewer.journal, effect_id, workspaces=viewer.workspaces)
    return page(request, "effect.html", viewer.member(entry.workspace), entry=entry, **values)
