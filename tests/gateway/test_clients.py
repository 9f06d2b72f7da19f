"""The official clients for Node, and both languages' against llama.cpp with a window of 1,024 tokens."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from tests.model.asking import FORMATS, ask, connect, request
from tests.model.scenarios import JSON, TEXT
from tests.support import missing, program
from tests.wire.histories import assistant, user

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("format", FORMATS)]


def in_node(url, format, requests):
    folder = os.environ.get("UKEMI_TEST_NODE_CLIENTS") or missing("needs Node's clients in UKEMI_TEST_NODE_CLIENTS")
    line = [program("node"), Path(__file__).with_name("ask.cjs"), url, format, json.dumps(requests)]
    variables = {"NODE_PATH": f"{folder}/node_modules"}
    return json.loads(subprocess.run(line, env=variables, stdout=subprocess.PIPE, check=True).stdout)


def in_python(url, format, requests):
    answers = []
    for arguments in map(dict, requests):
        stream = arguments.pop("stream")
        answers.append(vars(ask(connect(format, url), format, arguments, stream)))
    return answers


def test_node_clients_against_the_test_provider(format, gateway, provider, clock):
    provider.reply(TEXT, TEXT, JSON, TEXT)
    provider.fail("overloaded").fail("cut_stream", after=1).fail("wrong_schema", after=2)
    provider.fail("cut_stream", pieces=2, after=3).fail("server_error", after=3, always=True)
    whole = request(format, model="smart")
    streamed = whole | {"stream": True}
    asked = [whole, streamed, request(format, model="smart", schema=True), streamed, whole, whole | {"model": "other"}]

    heard = in_node(gateway(more="[policy]\nbreaker_failures = 9"), format, asked)

    assert [one["error"] for one in heard] == [None, None, None, "APIError", "InternalServerError", "NotFoundError"]
    assert [one["text"] for one in heard[:3]] == [TEXT, TEXT, JSON]
    assert heard[3]["text"]
    assert len(provider.requests) == 2 + 2 + 2 + 1 + 3


@pytest.mark.parametrize("client", [in_python, in_node])
def test_a_real_model_answers_also_past_its_window(client, format, gateway, events):
    model = os.environ.get("UKEMI_TEST_MODEL_URL") or missing("needs a model server at UKEMI_TEST_MODEL_URL")
    question = user("What is the capital of France?")
    turn = assistant("This town has a river, a market and an old stone bridge. " * 6) + user("And the next one?")
    histories = [question, user("Let us talk about towns.") + turn * 30 + assistant("That is all.") + question]
    if format == "responses":  # this server does not infer the type
        histories = [[{"type": "message", **item} for item in history] for history in histories]
    asked = [request(format, history, model="smart", cap=12) for history in histories]

    heard = client(
        gateway({"base_url": model, "model": "smol"}),
        format,
        [one | {"stream": stream} for one in asked for stream in (False, True)],
    )

    assert [(one["error"], bool(one["text"].strip())) for one in heard] == [(None, True)] * 4
    assert "compact" in [event.data.get("step") for event in events]
