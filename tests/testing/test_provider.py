"""The provider, judged by the real SDKs."""

import json
from concurrent.futures import ThreadPoolExecutor

import anthropic
import openai
import pytest

from tests.support import eventually
from ukemi.testing import Provider, Raw, Reply, ToolCall

HI = [{"role": "user", "content": "hi"}]
GREETING = "Hello from the test provider."


def error_of(function, *arguments):
    with pytest.raises((openai.APIError, anthropic.APIError)) as caught:
        function(*arguments)
    return caught.value


@pytest.fixture(scope="module")
def connections():
    """Building a client's pool is slow, so the tests share one for each SDK."""
    with openai.OpenAI(api_key="k", max_retries=0) as gpt, anthropic.Anthropic(api_key="k", max_retries=0) as claude:
        yield gpt, claude


@pytest.fixture
def provider(ukemi_provider):
    return ukemi_provider


@pytest.fixture
def gpt(connections, provider):
    return connections[0].with_options(base_url=provider.base_url)


@pytest.fixture
def claude(connections, provider):
    return connections[1].with_options(base_url=provider.url)


@pytest.fixture(params=["chat", "responses", "messages", "chat stream", "responses stream", "messages stream"])
def ask(request, gpt, claude):
    """Returns the text and the tool calls of one answer, read by the SDK's own helpers."""

    def final(stream, getter):
        with stream as opened:
            return getattr(opened, getter)()

    def ask():
        streamed = "stream" in request.param
        if "chat" in request.param:
            api, options = gpt.chat.completions, {"model": "m", "messages": HI}
            done = final(api.stream(**options), "get_final_completion") if streamed else api.create(**options)
            message = done.choices[0].message
            calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()]
            return message.content or "", calls
        if "responses" in request.param:
            api, options = gpt.responses, {"model": "m", "input": "hi"}
            done = final(api.stream(**options), "get_final_response") if streamed else api.create(**options)
            calls = [(item.name, json.loads(item.arguments)) for item in done.output if item.type == "function_call"]
            return done.output_text, calls
        api, options = claude.messages, {"model": "m", "messages": HI, "max_tokens": 99}
        done = final(api.stream(**options), "get_final_message") if streamed else api.create(**options)
        text = "".join(block.text for block in done.content if block.type == "text")
        return text, [(block.name, block.input) for block in done.content if block.type == "tool_use"]

    return ask


def test_queued_replies_come_first_and_then_the_script(provider, ask):
    calls = [ToolCall("find", {"id": "a b"}), ToolCall("pay", {"cents": 5})]
    provider.reply(Reply("On it,  señor.\n", calls, reasoning="Two steps."), {"a": 1})
    provider.script = lambda request: f"{request.prompt} {request.model} {request.key}"
    assert ask() == ("On it,  señor.\n", [("find", {"id": "a b"}), ("pay", {"cents": 5})])
    assert [ask(), ask()] == [('{"a": 1}', []), ("hi m k", [])]


def test_errors_come_in_order_and_leave_the_reply_queued(provider, ask):
    provider.reply("kept").fail("rate_limit", times=2, wait=7).fail("bad_key").fail("reset")
    caught = [error_of(ask) for _ in range(4)]
    assert [type(error).__name__ for error in caught] == [
        *["RateLimitError"] * 2,
        "AuthenticationError",
        "APIConnectionError",
    ]
    assert caught[0].response.headers["retry-after"] == "7"
    assert ask() == ("kept", [])


def test_a_spoiled_answer_is_followed_by_the_real_one(provider, ask):
    provider.reply(ToolCall("pay", {"cents": 5}), {"a": 1})
    provider.fail("unknown_tool").fail("bad_arguments").fail("empty_answer").fail("fenced_json", after=1)
    assert [ask() for _ in range(6)] == [
        ("", [("made_up_tool", {})]),
        ("", [("pay", {"unexpected": True})]),
        ("", []),
        ("", [("pay", {"cents": 5})]),
        ('```json\n{"a": 1}\n```', []),
        (GREETING, []),
    ]


def streamed(gpt, seen, **options):
    for chunk in gpt.chat.completions.create(model="m", messages=HI, stream=True, **options):
        seen += filter(None, [chunk.choices[0].delta.content, chunk.choices[0].finish_reason])
    return seen


@pytest.mark.parametrize(("pieces", "expected"), [(0, []), (2, ["one", " two"]), (9, ["one", " two", " three"])])
def test_a_cut_stream_ends_cleanly_with_no_finish(provider, gpt, pieces, expected):
    provider.reply("one two three").fail("cut_stream", pieces=pieces)
    assert streamed(gpt, []) == expected
    assert streamed(gpt, []) == ["one", " two", " three", "stop"]


@pytest.mark.parametrize("fault", ["reset", "error_event"])
def test_a_stream_can_break_after_content(provider, gpt, fault):
    provider.fail(fault, pieces=1)
    seen = []
    with pytest.raises(openai.APIError):
        streamed(gpt, seen)
    assert seen == ["Hello"]


def test_a_stall_lasts_until_healed_and_its_reply_is_used_up(provider, gpt):
    provider.reply("one two", "next").fail("stall", pieces=1)
    seen = []
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(streamed, gpt, seen)
        eventually(lambda: seen)
        assert seen == ["one"]
        provider.heal()
        assert reading.result() == ["one", " two", "stop"]
    assert streamed(gpt, []) == ["next", "stop"]


def test_a_client_that_gives_up_is_noticed(provider, gpt):
    provider.fail("hang")
    with pytest.raises(openai.APITimeoutError):
        streamed(gpt, [], timeout=0.5)
    assert eventually(lambda: provider.requests and provider.requests[0].hung_up)


def test_failures_under_200(provider, gpt):
    provider.fail("html_page").fail("error_body").fail("failed_response")
    assert gpt.chat.completions.create(model="m", messages=HI).startswith("<!DOCTYPE")
    assert gpt.chat.completions.create(model="m", messages=HI).choices is None
    assert gpt.responses.create(model="m", input="hi").error.code == "server_error"


def test_a_rule_hits_only_requests_that_break_it(provider, gpt):
    provider.fail("renamed_parameter", model="new").fail("context_overflow", window=50)
    create = gpt.chat.completions.create
    with pytest.raises(openai.BadRequestError, match="Use 'max_completion_tokens'"):
        create(model="new", messages=HI, max_tokens=2)
    with pytest.raises(openai.BadRequestError, match=r"is 50 tokens.*in 104 tokens"):
        create(model="new", messages=[{"role": "user", "content": "x" * 400}])
    choice = create(model="old", messages=HI, max_tokens=2).choices[0]
    assert (choice.message.content, choice.finish_reason) == ("Hello fr", "length")


def test_a_random_rate_repeats_with_its_seed(provider, gpt):
    for _ in range(2):
        provider.heal()
        provider.fail("empty_answer", rate=0.5, seed=3)
        for _ in range(12):
            gpt.chat.completions.create(model="m", messages=HI)
    faults = [request.fault for request in provider.requests]
    assert faults[:12] == faults[12:]
    assert set(faults) == {None, "empty_answer"}


def test_calls_and_results_must_pair(gpt, claude):
    histories = [
        (
            lambda history: gpt.chat.completions.create(model="m", messages=history),
            {"role": "assistant", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": "{}"}}]},
            {"role": "tool", "tool_call_id": "c", "content": "1"},
        ),
        (
            lambda history: gpt.responses.create(model="m", input=history),
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "c", "output": "1"},
        ),
        (
            lambda history: claude.messages.create(model="m", messages=history, max_tokens=9),
            {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "1"}]},
        ),
    ]
    for send, call, result in histories:
        send([*HI, call, result])
        for broken in ([*HI, call, *HI], [*HI, result], [*HI, call]):
            assert error_of(send, broken).status_code == 400


def test_reasoning_goes_back_only_to_the_model_and_history_that_signed_it(provider, gpt, claude):
    provider.script = lambda _: Reply("Yes.", reasoning="Hmm.")
    output = [item.to_dict() for item in gpt.responses.create(model="a", input=HI).output]
    gpt.responses.create(model="a", input=HI + output + HI)
    with pytest.raises(openai.BadRequestError, match="could not be verified"):
        gpt.responses.create(model="b", input=HI + output + HI)

    turn = {"role": "assistant", "content": claude.messages.create(model="a", messages=HI, max_tokens=9).content}
    provider.fail("bound_reasoning")
    claude.messages.create(model="a", messages=[*HI, turn, *HI], max_tokens=9)
    for change in ({"model": "b"}, {"model": "a", "system": "new"}):
        with pytest.raises(anthropic.BadRequestError, match="signature"):
            claude.messages.create(messages=[*HI, turn, *HI], max_tokens=9, **change)


def test_a_previous_response_must_be_stored_here(provider, gpt):
    first = gpt.responses.create(model="m", input="one")
    gpt.responses.create(model="m", input="two", previous_response_id=first.id)
    assert [message.text for message in provider.requests[-1].messages] == ["one", GREETING, "two"]
    with pytest.raises(openai.BadRequestError, match="not found"):
        gpt.responses.create(model="m", input="two", previous_response_id="resp_elsewhere")


def test_other_endpoints_azure_and_raw_replies(provider, gpt, claude):
    assert [model.id for model in gpt.models.list()] == ["test-model"]
    assert [len(row.embedding) for row in gpt.embeddings.create(model="m", input=["a", "b"]).data] == [8, 8]
    assert claude.messages.count_tokens(model="m", messages=HI).input_tokens == 5
    provider.reply(Raw({"error": {"message": "teapot"}}, 418))
    azure = openai.AzureOpenAI(azure_endpoint=provider.url, api_key="z", api_version="1", azure_deployment="east")
    with azure, pytest.raises(openai.APIStatusError, match="teapot"):
        azure.chat.completions.create(model="m", messages=HI)
    assert (provider.requests[-1].model, provider.requests[-1].key) == ("east", "z")


def test_mistakes_in_a_test_are_raised_in_the_test(provider, gpt):
    with pytest.raises(ValueError, match="did you mean 'rate_limit'"):
        provider.fail("rate_limited")
    with pytest.raises(TypeError, match="it takes wait, stated_in"):
        provider.fail("rate_limit", delay=1)
    broken = Provider(lambda _: 1 / 0)
    with pytest.raises(openai.BadRequestError, match="script raised"):
        gpt.with_options(base_url=broken.base_url).responses.create(model="m", input="hi")
    with pytest.raises(ZeroDivisionError):
        broken.close()
