from dataclasses import dataclass

import pytest
from pydantic import BaseModel

from ukemi import Toolbox, tool
from ukemi.errors import ToolError


class Reply(BaseModel):
    ok: bool


@dataclass
class Point:
    x: int


def returning(value, **options):
    return tool(name="get", **options)(lambda: value)


@pytest.mark.parametrize(
    "value",
    [
        {"ok": False, "channel": "general"},
        {"success": False},
        {"error": {"code": 404, "message": "gone"}},
        {"status": "error", "message": "no"},
        {"errors": [{"message": "no"}], "data": None},
        {"jsonrpc": "2.0", "id": 1, "error": {"code": -1}},
        Reply(ok=False),
        '{"error": "no"}',
        "Error: no such user\n",
        'Traceback (most recent call last):\n  File "a.py", line 1\nKeyError: 1\n',
    ],
)
def test_an_error_inside_a_result_is_found_on_every_call(value):
    get = returning(value)
    for _ in range(2):  # the second takes the short way
        with pytest.raises(ToolError) as raised:
            get()
        assert (raised.value.diagnosis.error_code, raised.value.value) == ("TOOL.RESULT.ERROR_IN_RESULT", value)


@pytest.mark.parametrize(
    "value",
    [
        {"ok": True, "error": None},
        {"ok": True, "errors": ["one row was skipped"]},
        {"job": 7, "status": "error", "error": "out of memory"},
        {"title": "Error handling", "body": '{"ok": false}'},
        {"errors": 3},
        {"ok": 0, "failed": 2},
        {"data": {"a": 1}, "errors": [{"message": "b is hidden"}]},
        {"results": [], "message": "the index is being rebuilt"},
        [{"ok": False}],
        "Error handling is described in chapter 3.",
        "ERROR: disk 1 failed\nINFO: disk 1 replaced",
        "{not json",
        0,
        False,
    ],
)
def test_a_document_that_mentions_errors_is_a_plain_result(value):
    get = returning(value)
    assert get() is get() is value and Toolbox([get]).call("get").diagnosis is None


def test_a_check_takes_the_place_of_the_search_for_errors():
    assert returning({"ok": False}, check=lambda _: None)() == {"ok": False}
    with pytest.raises(ToolError, match="the total is negative"):
        returning(-1, check=lambda total: total >= 0 or "the total is negative")()


def test_a_transient_error_inside_a_result_is_retried(clock):
    answers = iter([{"ok": False, "error": "rate limited", "retry_after": 5}, {"ok": True}])
    assert tool(idempotent=True)(lambda: next(answers))() == {"ok": True} and clock.waits == [5]


def test_text_is_parsed_into_the_declared_type():
    @tool
    def locate() -> Point:
        return 'Here it is:\n```json\n{"x": 1,}\n```'

    assert locate() == locate() == Point(1)


def test_a_mapping_becomes_the_declared_model_and_what_fits_is_not_copied():
    replies = [Reply(ok=True)]

    @tool
    def get(value) -> list[Reply]:
        return value

    assert get([{"ok": True}]) == get([{"ok": True}]) == replies and get(replies) is replies


def test_a_tool_that_declares_no_result_is_done_and_not_empty():
    def notify() -> None: ...

    result = Toolbox([notify]).call("notify")
    assert (result.content, result.diagnosis) == ("Done.", None)


def test_any_result_can_be_sent_to_a_model():
    circle, lazy = [], iter([1])
    circle.append(circle)
    for value in (circle, lazy, {(1, 2): b"\xff"}, object(), "\ud800"):
        assert Toolbox([returning(value)]).call("get").content.encode()
    assert next(lazy) == 1


def test_a_toolbox_limits_results_unless_the_tool_has_its_own_limit():
    text = "x" * 100_001
    result = Toolbox([returning(text)]).call("get")
    assert result.is_error and result.value is text and len(result.content) < 3000
    assert Toolbox([returning(text, max_result_size=200_000)]).call("get").content == returning(text)() == text


def test_no_secret_reaches_the_model_or_the_log_through_an_error(caplog, clock):
    url = "https://api.example/v1?key=marker-1234567890"

    def raises():
        raise ConnectionError(f"cannot reach {url}")

    def misfit() -> int:
        return [url]

    box = Toolbox([raises, misfit, returning({"ok": False, "error": url})])
    contents = [box.call(name).content for name in ("raises", "misfit", "get", url)]
    assert all("api.example" in content for content in contents) and "marker" not in str(contents) + caplog.text
