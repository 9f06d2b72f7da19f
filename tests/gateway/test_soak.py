"""Waves of 1,000 streams, all open at once, with a fault in one request of ten."""

import asyncio
import json
import random
import resource
from collections import Counter

import aiohttp
import psutil
import pytest

from tests.gateway.running import command, toml_for
from tests.model.asking import FORMATS, request
from tests.support import eventually
from ukemi.testing import Provider

STREAMS, WAVES = 1000, 4
PATHS = {"chat": "/v1/chat/completions", "responses": "/v1/responses", "messages": "/v1/messages"}
FAULTS = [
    *[(name, {}) for name in ("overloaded", "server_error", "reset", "html_page", "cut_stream", "error_event")],
    *[(name, {"pieces": 3}) for name in ("reset", "cut_stream", "error_event")],
    ("cut_stream", {"pieces": 3, "mid_event": True}),
]


def answer_to(question):
    return f"{question} " * 6


def read(format, stream):
    """The text, and how the stream ended."""
    text, ending = "", None
    for line in stream.splitlines():
        if line == "data: [DONE]":
            ending = ending or "whole"
        elif line.startswith("data: "):
            event = json.loads(line[6:])
            kind = event.get("type")
            if event.get("error"):
                ending = "error"
            elif kind in ("message_stop", "response.completed"):
                ending = ending or "whole"
            elif format == "chat":
                text += event["choices"][0]["delta"].get("content") or ""
            elif kind in ("response.output_text.delta", "content_block_delta"):
                text += event["delta"] if format == "responses" else event["delta"]["text"]
    return text, ending


async def wave(url, provider, number):
    """Every stream stalls after its first piece, until each of the thousand is open or has failed."""
    dice, opened = random.Random(number), []
    for name, details in FAULTS:
        provider.fail(name, rate=0.0105, seed=dice.getrandbits(32), **details)
    provider.fail("stall", pieces=1, always=True)

    async def one(session, question, format):
        body = request(format, question, model="smart") | {"stream": True, "store": False}
        async with session.post(url + PATHS[format], json=body) as reply:
            opened.append(question)
            if len(opened) == STREAMS:
                provider.heal()
            if reply.status != 200:
                assert (await reply.json())["error"]["message"]
                return "error"
            text, ending = read(format, await reply.text())
        assert text == answer_to(question) if ending == "whole" else answer_to(question).startswith(text)
        return ending

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        questions = [(f"wave{number}client{client}", FORMATS[client % 3]) for client in range(STREAMS)]
        return Counter(await asyncio.gather(*(one(session, *question) for question in questions)))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_soak(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(8 * STREAMS, hard)), hard))
    with Provider(lambda sent: answer_to(sent.prompt)) as provider:
        routes = toml_for(smart=[{"base_url": provider.url, "model": model} for model in ("first", "second")])
        (tmp_path / "ukemi.toml").write_text(f'journal = "journal.db"\n{routes}')
        with command(tmp_path) as process:
            gateway = psutil.Process(process.pid)
            files, memory = gateway.num_fds(), [gateway.memory_info().rss / 2**20]
            for number in range(WAVES):
                endings = asyncio.run(wave(process.url, provider, number))
                assert set(endings) == {"whole", "error"}
                assert endings["whole"] > 0.93 * STREAMS
                memory.append(gateway.memory_info().rss / 2**20)
                print(endings, gateway.num_fds())
            eventually(lambda: gateway.num_fds() <= files)  # idle connections to the provider are closed after 15 s
            memory.append(gateway.memory_info().rss / 2**20)

    faults = sum(sent.fault not in (None, "stall") for sent in provider.requests) / len(provider.requests)
    print(f"{faults:.1%} faults; {files} open files; MiB: {[round(mib) for mib in memory]}")
    assert 0.08 < faults < 0.12
    assert "Traceback" not in (tmp_path / "gateway.log").read_text()
