import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.wire.histories import WIRES
from ukemi._wire.sse import Watcher

STREAMS = {
    "chat": [
        b'data: {"choices":[{"delta":{"role":"assistant"}}]}',
        b'data: {"choices":[{"delta":{"content":"error"}}]}',
        b'data: {"choices":[{"delta":{"content":"data: [DONE] \\"finish_reason\\":\\"stop\\""}}]}',
        b'data: {"choices":[{"delta":{},"finish_reason":"stop"}]}',
    ],
    "responses": [
        b'event: response.created\ndata: {"type":"response.created","response":{"error":null}}',
        b'data: {"type":"response.output_text.delta","delta":"error"}',
        b'data: {"type":"response.output_text.delta","delta":"response.completed"}',
        b'data: {"type":"response.completed",\ndata: "response":{"status":"completed","error":null}}',
    ],
    "messages": [
        b'event: message_start\ndata: {"type":"message_start"}',
        b'data: {"type":"content_block_delta","delta":{"text":"error"}}',
        b'data: {"type":"content_block_delta","delta":{"text":"message_stop"}}',
        b'data: {"type":"message_stop"}',
    ],
}


@pytest.mark.parametrize("format", WIRES)
@settings(max_examples=40)
@given(step=st.integers(1, 200), newline=st.sampled_from([b"\n", b"\r\n", b"\r"]), events=st.integers(1, 4))
def test_bytes_pass_unchanged_in_any_pieces_and_only_the_real_ending_ends_it(format, step, newline, events):
    stream = b"".join(event + b"\n\n" for event in STREAMS[format][:events]).replace(b"\n", newline)
    watcher = Watcher(WIRES[format])
    passed = b"".join(watcher.feed(stream[place : place + step]) for place in range(0, len(stream), step))
    assert passed + watcher.finish() == stream
    progress = watcher.progress
    assert (progress.content, bool(progress.stop), progress.error) == (events > 1, events == 4, None)


@pytest.mark.parametrize("format", WIRES)
def test_an_error_event_and_half_an_event_are_kept_back(format):
    content, wire = STREAMS[format][1] + b"\n\n", WIRES[format]
    failed, cut = Watcher(wire), Watcher(wire)
    assert failed.feed(content + wire.error_event("Overloaded", "api_error") + content) == content
    assert failed.progress.error["error"]["message"] == "Overloaded"
    assert cut.feed(content + content[:20]) + cut.finish() == content
