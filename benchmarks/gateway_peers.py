"""The other processes of the gateway's benchmark: `provider PORT` and `proxy PORT UPSTREAM`. Both run on uvloop."""

import asyncio
import json
import sys

import aiohttp
import uvloop
from aiohttp import web

PIECES, PACE = 50, 0.002
_HEAD = {"id": "chatcmpl-1", "created": 0, "model": "large"}
_USAGE = {"prompt_tokens": 10, "completion_tokens": PIECES, "total_tokens": 10 + PIECES}
_CHOICE = {"index": 0, "message": {"role": "assistant", "content": "word " * PIECES}, "finish_reason": "stop"}
_WHOLE = json.dumps(_HEAD | {"object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE}).encode()


def _event(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return f"data: {json.dumps(_HEAD | {'object': 'chat.completion.chunk', 'choices': [choice]})}\n\n".encode()


_EVENTS = [_event({"role": "assistant"}), *[_event({"content": "word "})] * PIECES, _event({}, "stop")]


async def answer(request):
    if not (await request.json()).get("stream"):
        return web.Response(body=_WHOLE, content_type="application/json")
    response = web.StreamResponse(headers={"content-type": "text/event-stream"})
    await response.prepare(request)
    for event in _EVENTS:
        await response.write(event)
        await asyncio.sleep(PACE)  # so that events arrive one by one, as a model's do
    await response.write_eof(b"data: [DONE]\n\n")
    return response


def bare_proxy(upstream):
    """It parses nothing and checks nothing."""
    session = None

    async def forward(request):
        nonlocal session
        session = session or aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))
        headers = {name: request.headers[name] for name in ("authorization", "content-type")}
        async with session.post(upstream + request.path, data=await request.read(), headers=headers) as reply:
            if reply.content_type != "text/event-stream":
                return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)
            response = web.StreamResponse(status=reply.status, headers={"content-type": reply.content_type})
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
            return response

    return forward


if __name__ == "__main__":
    role, port, *upstream = sys.argv[1:]
    app = web.Application()
    app.router.add_post("/v1/chat/completions", answer if role == "provider" else bare_proxy(*upstream))
    web.run_app(app, host="127.0.0.1", port=int(port), access_log=None, print=None, loop=uvloop.new_event_loop())
