"""Recoveries that would be wrong, and so are not made."""

import io

import openai
import pytest

import ukemi
from tests.model.asking import ask, connect, request
from ukemi.testing import Raw

HOSTED_TOOL = {"tools": [{"type": "mcp", "server_label": "shop", "connector_id": "shop"}]}


@pytest.fixture
def provider(ukemi_provider, clock):
    return ukemi_provider


@pytest.fixture
def client(provider):
    return ukemi.wrap(connect("chat", provider.url))


@pytest.mark.parametrize(("fault", "stream"), [({}, False), ({"pieces": 2}, True)], ids=["whole", "streamed"])
@pytest.mark.parametrize("idempotent", [False, True])
def test_no_outer_layer_resends_what_the_provider_may_have_acted_on(fault, stream, idempotent, provider, client):
    provider.fail("reset", always=True, **fault)

    def agent():
        error = ask(client, "responses", request("responses") | HOSTED_TOOL, stream).error
        raise TimeoutError(f"no answer: {type(error).__name__}")

    with pytest.raises(TimeoutError) as caught:
        ukemi.recover(ukemi.recover(idempotent=idempotent)(agent))()
    assert len(provider.requests) == (3 if idempotent else 1)
    assert ("may have acted" in ukemi.explain(caught.value).attempts[-1].reason) != idempotent


@pytest.mark.slow
def test_a_task_that_may_have_acted_waits_for_a_person(provider, client, tmp_path):
    ukemi.configure(journal=tmp_path / "journal.db")
    provider.fail("server_error", always=True)

    @ukemi.task
    def order(item: str) -> str:
        return client.responses.create(**request("responses", item), **HOSTED_TOOL).output_text

    [outcome] = order.map(["tea"])
    assert (outcome.state, len(provider.requests)) == ("paused_for_review", 1)


@pytest.mark.parametrize(
    ("text", "refusal"),
    [
        ("I\u2019m sorry, but I can\u2019t help with that.", True),
        ("I cannot fulfill this request. It could cause harm.", True),
        ("I can't help with that until you name the city.", False),
        ("This content is unsafe.", False),
    ],
)
def test_a_refusal_in_plain_words_is_not_asked_again_or_sent_elsewhere(text, refusal, provider):
    provider.reply(text, {"city": "Kyoto"})
    client = ukemi.wrap(connect("chat", provider.url), fallbacks=["backup"])
    with ukemi.scope() as turn:
        heard = ask(client, "chat", request("chat", schema=True))
    assert (heard.text == text, turn.report.attempts[0].diagnosis.cause == "policy") == (refusal, refusal)


@pytest.mark.parametrize(
    ("complaint", "given", "clashing", "harmless"),
    [
        ("`temperature` and `top_p` cannot both be specified for this model.", {"temperature": 0}, {"top_p": 0.5}, {}),
        (
            "Invalid parameter: thinking may not be enabled when tool_choice forces tool use.",
            {"thinking": {"type": "adaptive"}},
            {"tool_choice": "required"},
            {"tool_choice": "auto"},
        ),
    ],
)
def test_a_setting_that_only_clashed_with_another_is_kept_without_it(
    complaint, given, clashing, harmless, provider, client
):
    provider.fail("bad_request", message=complaint)
    for other in (clashing, harmless, clashing):
        assert not ask(client, "chat", request("chat", **given, **other)).error
    assert [given.keys() <= sent.body.keys() for sent in provider.requests] == [True, False, True, False]


@pytest.mark.parametrize(
    ("complaint", "dropped"),
    [("Background mode requires store to be true.", False), ("Unknown parameter: 'store'.", True)],
)
def test_a_wish_not_to_be_stored_is_dropped_only_where_it_is_unknown(complaint, dropped, provider, client):
    provider.reply(Raw({"error": {"message": complaint, "param": "store", "type": "invalid_request_error"}}, 400))
    ask(client, "responses", request("responses", store=False))
    assert ("store" not in provider.requests[-1].body) == dropped


class Pipe(io.BytesIO):
    def seekable(self):
        return False

    def seek(self, *_):
        raise io.UnsupportedOperation


@pytest.mark.parametrize(("kind", "requests"), [(io.BytesIO, 3), (Pipe, 1)])
def test_an_upload_is_sent_again_only_if_it_can_be_read_again(kind, requests, provider, client):
    provider.fail("overloaded", always=True)
    with pytest.raises(openai.InternalServerError):
        client.audio.transcriptions.create(model="ears", file=("talk.wav", kind(b"the sound")))
    assert [b"the sound" in sent.body for sent in provider.requests] == [True] * requests


def test_a_conflict_is_waited_out_as_the_sdks_do(provider, client):
    provider.reply(Raw({"error": {"message": "Conflict"}}, 409))
    assert not ask(client, "chat", request("chat")).error


def test_a_background_stream_gives_its_id_before_any_content(provider):
    provider.fail("stall", seconds=120)
    client = ukemi.wrap(connect("chat", provider.url, timeout=60))
    with client.responses.create(**request("responses"), background=True, stream=True) as stream:
        assert next(stream).response.id
