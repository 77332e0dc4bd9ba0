"""The SDK's real client, in either version, and real servers for it."""

import asyncio
import json
import os
import signal
import socket
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import mcp
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared._httpx_utils import create_mcp_http_client

from support.processes import python_path
from support.shop import IS_NEWER
from support.waiting import free_port, until

MODERN = "2026-07-28"
NEWEST = MODERN if IS_NEWER else "legacy"


class ToolFailed(Exception):
    pass


class Connection:
    def __init__(self, client):
        self.client = client

    async def __call__(self, tool, meta=None, **arguments):
        result = (await self.client.call_tool(tool, arguments, meta=meta)).model_dump(by_alias=True)
        text = result["content"][0]["text"] if result["content"] else "null"
        if result["isError"]:
            raise ToolFailed(text)
        self.structured = result["structuredContent"]
        try:
            return json.loads(text)
        except ValueError:
            return text

    async def create(self):
        return (await self("create_session"))["session_id"]

    async def read(self, uri):
        return (await self.client.read_resource(uri)).contents[0].text

    async def prompt(self, name, **arguments):
        return (await self.client.get_prompt(name, arguments)).messages[0].content.text

    async def tools(self):
        return {
            tool.name: tool.model_dump(by_alias=True)
            for tool in (await self.client.list_tools()).tools
        }


@asynccontextmanager
async def serving(app):
    """Serve an ASGI app from this event loop, which is quicker than a process, and give its URL."""
    import uvicorn

    port = free_port()
    config = uvicorn.Config(app, port=port, log_level="critical", timeout_graceful_shutdown=1)
    server = uvicorn.Server(config)
    task = asyncio.create_task(server.serve())
    while not (server.started or task.done()):
        await asyncio.sleep(0.01)
    try:
        yield f"http://127.0.0.1:{port}/mcp"
    finally:
        server.should_exit = True
        await task


async def _agree(*_):
    return mcp.types.ElicitResult(action="accept", content={})


def stdio(*arguments, cwd=None, env=None):
    environment = os.environ | python_path() | (env or {})
    return StdioServerParameters(
        command=sys.executable, args=list(map(str, arguments)), env=environment, cwd=cwd
    )


@asynccontextmanager
async def connect(target, *, mode="legacy", headers=None):
    """`target` is a URL, the result of `stdio`, or a server object."""
    async with AsyncExitStack() as stack:
        if isinstance(target, StdioServerParameters):
            target = stdio_client(target, errlog=sys.__stderr__)
        elif isinstance(target, str) and target.endswith("/sse"):
            target = sse_client(target, headers=headers)
        elif isinstance(target, str):
            http = await stack.enter_async_context(create_mcp_http_client(headers=headers))
            target = streamable_http_client(target, http_client=http)
        elif type(target).__module__.startswith("fastmcp"):
            import fastmcp

            client = await stack.enter_async_context(
                fastmcp.Client(target, **({"mode": mode} if IS_NEWER else {}))
            )
            yield Connection(client.session)
            return
        elif not IS_NEWER:
            from mcp.shared.memory import create_connected_server_and_client_session

            yield Connection(
                await stack.enter_async_context(create_connected_server_and_client_session(target))
            )
            return
        if IS_NEWER:
            client = await stack.enter_async_context(
                mcp.Client(target, mode=mode, elicitation_callback=_agree)
            )
        else:
            client = await stack.enter_async_context(
                mcp.ClientSession(*(await stack.enter_async_context(target))[:2])
            )
            await client.initialize()
        yield Connection(client)


def _fork_shops():
    import json
    import os
    import signal
    import sys

    import fastmcp.server.server  # noqa: F401
    import uvicorn  # noqa: F401

    from support import shop

    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    for line in sys.stdin:
        if not os.fork():
            sys.exit(shop.main(json.loads(line)))
    os.killpg(0, signal.SIGKILL)  # pytest was killed, and cannot end them.


class Shops:
    """Starts HTTP servers. Importing the frameworks takes a second, so each is forked from one."""

    def __init__(self, children):
        self._parent = children.run(_fork_shops, start_new_session=True)
        children.callback(os.killpg, self._parent.pid, signal.SIGKILL)

    def serve(self, framework, transport, *options):
        """Start the shop on a free loopback port and return its URL."""
        port = free_port()
        self._parent.tell(json.dumps([framework, transport, "--port", str(port), *options]))
        until(lambda: socket.create_connection(("127.0.0.1", port)), ignoring=OSError).close()
        return f"http://127.0.0.1:{port}/{'sse' if transport == 'sse' else 'mcp'}"
