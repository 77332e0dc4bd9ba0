"""With nothing but the README's first example, clients keep their state and see nobody else's."""

import asyncio
import re
import socket
import sys

import pytest
from support.clients import MODERN, Connection, ToolFailed, connect, serving, stdio
from support.processes import ROOT, Children
from support.shop import IS_NEWER
from support.waiting import free_port, until

MODES = ["legacy", MODERN] if IS_NEWER else ["legacy"]

# It runs the example as it is, on the store's real clock, which a tool can put forward.
RUNNER = """
import runpy, sys, time

real_time, later = time.time, []
time.time = lambda: real_time() + sum(later)
server = runpy.run_path(sys.argv[1])["server"]
server.tool(name="wait")(lambda seconds: later.append(float(seconds)))
if len(sys.argv) == 2:
    sys.exit(server.run())

import uvicorn
if hasattr(server.settings, "stateless_http"):
    server.settings.stateless_http = sys.argv[2] == "stateless"
    app = server.streamable_http_app()
else:
    app = server.streamable_http_app(stateless_http=sys.argv[2] == "stateless")
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[3]), log_level="critical")
"""


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    source = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    if not IS_NEWER:
        source = source.replace("mcpserver import", "fastmcp import FastMCP as")
    path = tmp_path_factory.mktemp("readme") / "shop.py"
    path.write_text(source)
    return path


@pytest.fixture(scope="module")
def urls(script):
    ports = {transport: free_port() for transport in ("stateful", "stateless")}
    with Children(script.parent) as children:
        for transport, port in ports.items():
            children.command(sys.executable, "-c", RUNNER, script, transport, str(port))
        for port in ports.values():
            until(
                lambda p=port: socket.create_connection(("127.0.0.1", p)), ignoring=OSError
            ).close()
        yield {transport: f"http://127.0.0.1:{port}/mcp" for transport, port in ports.items()}


async def check_two_users(ann, bob):
    """Each is a function that calls a tool."""
    for user in (ann, bob):
        with pytest.raises(ToolFailed, match="Call create_session"):
            await user("add", item="tea")
    carts = {"ann": await ann("create_session"), "bob": await bob("create_session")}
    assert [await ann("add", item="tea", **carts["ann"]) for _ in range(2)] == [1, 2]
    assert await bob("add", item="jam", **carts["bob"]) == 1
    with pytest.raises(ToolFailed, match="Call create_session"):
        await bob("end_session")
    assert await ann("add", item="tea", **carts["ann"]) == 3
    await ann("wait", seconds="86401")
    with pytest.raises(ToolFailed, match=r"has expired.*Call create_session"):
        await ann("add", item="tea", **carts["ann"])


async def test_two_chats_over_stdio_and_then_two_users_behind_a_gateway(script):
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport
    from fastmcp.server import create_proxy

    child = stdio("-c", RUNNER, script)
    transport = StdioTransport(child.command, child.args, child.env, keep_alive=False)
    async with Client(transport) as host:
        chat = Connection(host.session)
        await check_two_users(chat, chat)
        async with (
            serving(create_proxy(host).http_app()) as url,
            connect(url, headers={"authorization": "Bearer ann"}) as ann,
            connect(url, headers={"authorization": "Bearer bob"}) as bob,
        ):
            await check_two_users(ann, bob)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("transport", ["stateful", "stateless"])
async def test_two_chats_on_one_http_connection(urls, transport, mode):
    async with connect(urls[transport], mode=mode) as call:
        await check_two_users(call, call)


@pytest.mark.parametrize("transport", ["stateful", "stateless"])
async def test_a_new_connection_for_each_call(urls, transport):
    async def call(tool, **arguments):
        async with connect(urls[transport]) as connection:
            (outcome,) = await asyncio.gather(connection(tool, **arguments), return_exceptions=True)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    await check_two_users(call, call)
