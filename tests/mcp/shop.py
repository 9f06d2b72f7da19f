"""An MCP server on the official SDK, whose tools fail on request. It logs each run: `shop.py LOG [PORT]`."""

import json
import os
import signal
import sys
import time
from pathlib import Path
from typing import Annotated

import anyio
import mcp_types as types
import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import MCPError
from pydantic import Field
from starlette.responses import Response

LOG = Path(sys.argv[1])
READS = types.ToolAnnotations(read_only_hint=True)
server = MCPServer("shop", log_level="CRITICAL")


def note(*words):
    """How often this has now been noted, by any process."""
    line = " ".join(map(str, words))
    with LOG.open("a") as log:
        log.write(line + "\n")
    return LOG.read_text().splitlines().count(line)


def wait_for(words):
    while words not in LOG.read_text():
        time.sleep(0.02)


@server.tool(annotations=READS)
def add(a: int, b: int, region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})] = "eu") -> int:
    note("add", a, b)
    return a + b


@server.tool(annotations=READS)
def lookup(key: str) -> str:
    times = note("lookup", key)
    if key == "flaky" and times < 3:
        raise ToolError("503 Service Unavailable")
    if key == "fatal" and times == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if key.startswith("missing"):
        raise ToolError(f"The customer {key} is archived")
    if key == "protocol":
        raise MCPError(-32055, "closed for stocktaking", {"until": "Monday"})
    return {"nothing": "", "hidden": json.dumps({"ok": False, "error": "archived"}), "huge": "x" * 5000}.get(key, key)


@server.tool()
async def write(text: str, ctx: Context) -> str:
    note("write", text)
    if text == "flaky":
        raise ToolError("503 Service Unavailable")
    if text.startswith("hang"):
        await ctx.report_progress(1, 2, text)
        try:
            await anyio.sleep_forever()
        finally:
            note("cancelled", text)
    return "written"


@server.tool(annotations=types.ToolAnnotations(idempotent_hint=True))
async def refund(ticket: str, cents: int, ctx: Context) -> str | types.InputRequiredResult:
    if ticket == "ask" and ctx.input_responses is None:
        form = types.ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})
        return types.InputRequiredResult(input_requests={"sure": types.ElicitRequest(params=form)})
    note("refund", ticket, cents)
    if ticket == "fatal":
        os.kill(os.getpid(), signal.SIGKILL)
    if ticket == "broken":
        raise ToolError("503 Service Unavailable")
    if ticket in ("slow", "late"):
        await anyio.to_thread.run_sync(wait_for, "go on" if ticket == "slow" else "answer now")
    return f"paid {cents} under {ctx.request_context.meta['ukemi/idempotencyKey']}"


@server.tool(annotations=READS)
def pid() -> int:
    return os.getpid()


@server.tool()
async def restock(ctx: Context) -> str:
    server.add_tool(lambda: "new", name="novelty")
    await ctx.notify_tools_changed()
    return "done"


def behind_a_gate(app):
    """As a load balancer would: it wants a key, and throttles one call."""

    async def gate(scope, receive, send):
        if scope["type"] == "http":
            headers = dict(scope["headers"])
            if headers.get(b"authorization") != b"Bearer marker-1234567890":
                return await Response(status_code=401)(scope, receive, send)
            if headers.get(b"mcp-param-region") == b"busy" and note("throttled") == 1:
                return await Response(status_code=429, headers={"retry-after": "1"})(scope, receive, send)
        return await app(scope, receive, send)

    return gate


if len(sys.argv) > 2:
    uvicorn.run(behind_a_gate(server.streamable_http_app()), host="127.0.0.1", port=int(sys.argv[2]), log_level="error")
else:
    server.run()
