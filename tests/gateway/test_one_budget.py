"""Python callers with ukemi of their own, in front of a gateway."""

import pytest

import ukemi
from tests.model.asking import FORMATS, ask, connect, request
from tests.model.scenarios import JSON
from tests.wire.histories import assistant, user
from ukemi.errors import CheckFailed
from ukemi.testing import Provider


@pytest.fixture(autouse=True)
def _no_waiting(clock):
    pass


def agent(client, format, stream=False, **options):
    def answer(question):
        heard = ask(client, format, request(format, question, model="smart", **options), stream)
        if heard.error:
            raise heard.error
        return heard.text

    return answer


@pytest.mark.parametrize("wrap", [ukemi.wrap, lambda client: client])
@pytest.mark.parametrize("fault", ["overloaded", "reset"])
def test_outer_layers_do_not_retry_but_still_fall_back(fault, wrap, gateway, provider):
    provider.fail(fault, always=True)
    answer = ukemi.recover(fallbacks=[lambda question: "by other means"])(
        agent(wrap(connect("chat", gateway())), "chat")
    )
    assert answer("Hello?") == "by other means"
    assert len(provider.requests) == 3


@pytest.mark.parametrize(("fault", "requests"), [("overloaded", 3), ("no_credit", 1), ("wrong_schema", 3)])
def test_a_wrapped_client_moves_on_to_its_own_fallback(fault, requests, gateway, provider):
    provider.fail(fault, always=True)
    with Provider(lambda _: JSON) as other:
        client = ukemi.wrap(connect("chat", gateway()), fallbacks=[ukemi.Target("own", base_url=other.base_url)])
        assert agent(client, "chat", schema=True)("Where?") == JSON
    assert len(provider.requests) == requests


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(("fault", "requests"), [("wrong_schema", 3), ("empty_answer", 2)])
def test_a_still_invalid_answer_marks_the_attempt_and_is_not_repaired_twice(fault, requests, format, gateway, provider):
    provider.fail(fault, always=True)
    answer = agent(ukemi.wrap(connect(format, gateway())), format, schema=True)
    with pytest.raises(CheckFailed) as raised:
        ukemi.recover(brief="question", check=lambda text: text == JSON)(answer)("Where?")
    assert len(provider.requests) == requests
    assert ukemi.explain(raised.value).diagnosis.error_code.startswith("MODEL.OUTPUT.")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("format", FORMATS)
def test_a_refusal_blocks_the_enclosing_attempt(format, stream, gateway, provider):
    provider.fail("refusal", always=True)
    answer = agent(ukemi.wrap(connect(format, gateway({}, {"model": "backup"})), fallbacks=["other"]), format, stream)
    with pytest.raises(CheckFailed) as raised:
        ukemi.recover(brief="question", check=lambda _: False, fallbacks=[answer])(answer)("Where?")
    assert len(provider.requests) == 1
    assert ukemi.explain(raised.value).diagnosis.cause == "policy"


def test_a_history_is_not_compacted_twice_over(gateway, provider):
    provider.fail("context_overflow", window=1, numbers=False)
    history = user("Go.") + [item for _ in range(200) for item in assistant("word " * 90) + user("More.")]
    heard = ask(ukemi.wrap(connect("chat", gateway())), "chat", request("chat", history, model="smart"))
    assert "compact" in heard.error.response.headers["x-ukemi-spent"]
    assert len(provider.requests) == 5


def test_a_repair_that_the_gateway_may_not_make_is_left_to_the_client(gateway, provider):
    provider.reply(JSON).fail("wrong_schema")
    bare = connect("chat", gateway(more="[policy]\nrepairs = []"))
    client = ukemi.wrap(bare, policy=ukemi.Policy(repairs=["reask"]))
    assert agent(client, "chat", schema=True)("Where?") == JSON
