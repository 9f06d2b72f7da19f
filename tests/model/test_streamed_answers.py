"""A streamed answer cannot be mended, but it is judged once it has gone by."""

import json

import pytest

import ukemi
from tests.model.asking import FORMATS, ask, connect, request
from ukemi.testing import Raw, Reply, ToolCall

CALL = ToolCall("lookup", {"city": "Kyoto, the old capital"})
ANSWERS = {
    "two good calls": ({"tool": True}, Reply("Looking.", tool_calls=[CALL, ToolCall("lookup", {"city": "Uji"})]), None),
    "prose beside tools": ({"tool": True}, Reply("It is in Japan.", reasoning="Hm."), None),
    "fenced json": ({"schema": True}, '```json\n{"city": "Kyoto"}\n```', None),
    "a call cut at the cap": ({"tool": True, "cap": 3}, CALL, "truncated_output"),
    "bad arguments": ({"tool": True}, ToolCall("lookup", {"city": 5}), "invalid_output"),
    "an unknown tool": ({"tool": True}, ToolCall("track"), "unknown_tool"),
    "a broken schema": ({"schema": True}, {"town": "Kyoto"}, "invalid_output"),
    "a refusal in words": ({"schema": True}, "I can't help with that.", "policy"),
}


def causes_in(turn):
    return [entry.diagnosis.cause for entry in turn.report.attempts]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("answer", ANSWERS)
def test_a_fault_is_reported_and_the_stream_left_alone(format, answer, ukemi_provider):
    options, reply, cause = ANSWERS[answer]
    ukemi_provider.script = lambda _: reply
    bare = connect(format, ukemi_provider.url)
    with ukemi.scope() as turn:
        heard = [ask(client, format, request(format, **options), stream=True) for client in (bare, ukemi.wrap(bare))]
    assert (heard[1], len(ukemi_provider.requests)) == (heard[0], 2)
    assert (causes_in(turn), turn.report.outcome) == (([cause], "escalated") if cause else ([], "succeeded"))


def test_calls_that_share_an_index_are_told_apart_by_their_ids(ukemi_provider):
    function = {"name": "lookup", "arguments": '{"city": "Uji"}'}
    deltas = [{"tool_calls": [{"index": 0, "id": id, "function": function}]} for id in "ab"]
    deltas.append({"tool_calls": [{"index": 0, "id": "c", "function": function | {"name": "track"}}]})
    events = [f"data: {json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas]
    ukemi_provider.reply(Raw(iter([*events, "data: [DONE]\n\n"])))
    with ukemi.scope() as turn:
        ask(ukemi.wrap(connect("chat", ukemi_provider.url)), "chat", request("chat", tool=True), stream=True)
    assert causes_in(turn) == ["unknown_tool"]
