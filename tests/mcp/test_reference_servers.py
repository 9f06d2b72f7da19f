"""`ukemi mcp` in front of the protocol's own reference servers, from npm."""

import asyncio
import os

import mcp_types as types
import pytest
from mcp import Client, StdioServerParameters

from tests.mcp.asking import code, text, until
from tests.support import free_port, program

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
LONG = "trigger-long-running-operation"
# That server would otherwise listen on every interface.
ONLY_LOOPBACK = """
const { Server } = require("net"), listen = Server.prototype.listen;
Server.prototype.listen = function (port, ready) { return listen.call(this, Number(port), "127.0.0.1", ready); };
"""


async def killed_midway(client, kill):
    heard = []

    async def progress(done, total, message):
        heard.append(done)

    call = asyncio.create_task(client.call_tool(LONG, {"duration": 3, "steps": 30}, None, progress))
    await until(lambda: heard)
    kill()
    return call, heard


async def survey(client):
    resources = await client.list_resources()
    answers = [
        await client.list_tools(),
        await client.list_prompts(),
        resources,
        await client.read_resource(resources.resources[0].uri),
        await client.get_prompt("simple-prompt"),
        await client.call_tool("get-tiny-image"),
        await client.call_tool("get-structured-content", {"location": "Chicago"}),
        await client.call_tool("get-annotated-message", {"messageType": "success", "includeImage": True}),
    ]
    return [client.server_info, client.server_capabilities, client.instructions, *answers]


@pytest.mark.parametrize("door", ["stdio", "http"])
async def test_everything_passes_through_and_survives_a_kill(rig, door):
    server = program("mcp-server-everything")

    async def sample(context, params):
        return types.CreateMessageResult(role="assistant", content=types.TextContent(text="a sample"), model="none")

    async def elicit(context, params):
        return types.ElicitResult(action="accept", content={"name": "Ada"})

    options = {"sampling_callback": sample, "elicitation_callback": elicit}
    async with Client(StdioServerParameters(command=server), **options) as direct:
        expected = await survey(direct)
    async with rig.client("--", server, door=door, **options) as client:
        assert await survey(client) == expected
        call, heard = await killed_midway(client, lambda: [each.kill() for each in rig.servers(server)])
        assert "completed" in text(await call) and heard.count(1) == 2  # it says that it only reads, so it ran again
        # The new process offers these only because it was told the client's capabilities again.
        assert "a sample" in text(await client.call_tool("trigger-sampling-request", {"prompt": "hello"}))
        assert "Ada" in text(await client.call_tool("trigger-elicitation-request"))


async def test_everything_over_http_is_killed_and_comes_back(rig):
    rig.configure(f"[mcp.tools.{LONG}]\nidempotent = false")
    (preload := rig.folder / "loopback.cjs").write_text(ONLY_LOOPBACK)
    port = free_port()
    command = [program("node"), "--require", str(preload), program("mcp-server-everything"), "streamableHttp"]
    server = rig.listen(command, port, PORT=str(port))
    async with rig.client(f"http://127.0.0.1:{port}/mcp") as client:
        call, heard = await killed_midway(client, server.kill)
        assert code(await call) == "TOOL.EXECUTION.DEPENDENCY_FAILED" and heard.count(1) == 1
        rig.listen(command, port, PORT=str(port))
        assert "42" in text(await client.call_tool("get-sum", {"a": "40", "b": 2}))


async def test_the_filesystem_server_is_killed_inside_a_write(rig):
    server, files = program("mcp-server-filesystem"), rig.folder / "files"
    files.mkdir()
    rig.configure('journal = "journal.db"\n[mcp.tools.move_file]\nonce_per = "source"')
    first, second, pipe = (str(files / name) for name in ("first", "second", "pipe"))
    os.mkfifo(pipe)
    async with rig.client("--", server, str(files)) as client:
        await client.call_tool("write_file", {"path": first, "content": "Error handling\n\nAn error is a value."})
        moves = [await client.call_tool("move_file", {"source": first, "destination": second}) for _ in range(2)]
        assert [move.is_error for move in moves] == [False, False] and moves[1].meta["ukemi/replayed"]
        absent = await client.call_tool("read_text_file", {"path": first})
        assert absent.is_error and "ENOENT" in absent.content[0].text and "look it up first" in text(absent)

        edit = {"path": pipe, "edits": [{"oldText": "a", "newText": "b"}]}
        call = asyncio.create_task(client.call_tool("edit_file", edit))
        held = await asyncio.to_thread(os.open, pipe, os.O_WRONLY)  # returns once the server is reading
        (process,) = rig.servers(server)
        process.kill()
        assert code(await call) == "TOOL.EXECUTION.CRASHED"
        os.close(held)

        document = await client.call_tool("read_text_file", {"path": second})
        assert not document.is_error and text(document).startswith("Error handling")
        with pytest.raises(OSError, match=r"No such device|not configured"):  # nobody reads: the edit was not resent
            os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
