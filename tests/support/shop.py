"""The same tools on each framework.

Run it as `python -m support.shop FRAMEWORK TRANSPORT [--port N] [--backend URL] ...`.
"""

from __future__ import annotations

import argparse
import asyncio
import logging
import threading
from datetime import timedelta
from functools import partialmethod
from importlib.util import find_spec
from types import SimpleNamespace

import anyio
from attrs import Factory, define
from mcp import types
from pydantic import BaseModel

from sessionkit import Session, SessionConfig, SessionError, SessionStore, current_session
from sessionkit.status import StatusBoard
from support.toy import MANY_SOURCES

IS_NEWER = find_spec("mcp.server.mcpserver") is not None


@define
class Cart:
    items: list[str] = Factory(list)


class Receipt(BaseModel):
    items: list[str]
    owner: str | None


def new_server(framework, **options):
    """Like `plain_server`, but the adapter has many sources, so that a test can do without ids."""
    server, adapter = plain_server(framework, **options)

    class WithManySources(adapter):
        __init__ = partialmethod(adapter.__init__, identify=MANY_SOURCES)

    return server, WithManySources


def plain_server(framework, signs_in=False, stateless=False, **options):
    """Return a server that masks exceptions, and its adapter class. A token is its user's name."""
    if framework == "fastmcp":
        from fastmcp import FastMCP
        from fastmcp.server.auth import AccessToken, TokenVerifier

        from sessionkit.adapters.fastmcp import SessionAdapter
    else:
        from mcp.server.auth.provider import AccessToken, TokenVerifier
        from mcp.server.auth.settings import AuthSettings

        from sessionkit.adapters.mcp import SessionAdapter

    class Verifier(TokenVerifier):
        async def verify_token(self, token):
            return AccessToken(
                token=token, client_id="app", scopes=[], claims={"iss": "tests", "sub": token}
            )

    if framework == "fastmcp":
        return FastMCP(
            "shop", mask_error_details=True, auth=Verifier() if signs_in else None, **options
        ), SessionAdapter
    auth = {
        "token_verifier": Verifier(),
        "auth": AuthSettings(issuer_url="http://127.0.0.1", resource_server_url=None),
    }
    if IS_NEWER:
        from mcp.server.mcpserver import MCPServer

        return MCPServer("shop", **(auth if signs_in else {}), **options), SessionAdapter
    from mcp.server.fastmcp import FastMCP

    return FastMCP("shop", stateless_http=stateless, **(auth if signs_in else {})), SessionAdapter


def high_level(framework, store, status=None, **options):
    global Context  # Where the frameworks look for the names in annotations.
    server, adapter = new_server(framework, **options)
    sessions, Context = adapter(store, status=status), adapter.context_type
    sessions.install(server, tools=("create", "end", "list"))
    gate = SimpleNamespace(entered=threading.Event(), opened=threading.Event())

    @server.tool()
    @sessions.inject
    def add(item: str, session: Session[Cart]) -> int:
        session.state.items.append(item)
        return len(session.state.items)

    @server.tool()
    @sessions.inject
    async def add_slowly(item: str, ctx: Context) -> int:
        seen = list(current_session().state.items)
        await ctx.report_progress(1, 2)
        await asyncio.sleep(0.001)
        current_session().state.items = [*seen, item]
        return len(seen) + 1

    @server.tool()
    @sessions.inject(readonly=True)
    def receipt(session: Session[Cart]) -> Receipt:
        anyio.from_thread.run(anyio.sleep, 0)
        return Receipt(items=session.state.items, owner=session.owner)

    @server.tool()
    @sessions.inject
    def fail(politely: bool, session: Session[Cart]):
        session.state.items.append("half done")
        if not politely:
            raise RuntimeError("Out of stock.")
        if framework == "fastmcp":
            from fastmcp.tools import ToolResult

            return ToolResult(content="Out of stock.", is_error=True)
        return types.CallToolResult(
            content=[types.TextContent(type="text", text="Out of stock.")], isError=True
        )

    @server.tool()
    @sessions.inject
    def wait_at_gate(session: Session[Cart]) -> int:
        gate.entered.set()
        gate.opened.wait()
        session.state.items.append("waited")
        return len(session.state.items)

    @server.tool()
    async def work_gate(opened: bool) -> bool:
        await asyncio.to_thread(gate.entered.wait)
        if opened:
            gate.opened.set()
            gate.entered, gate.opened = threading.Event(), threading.Event()
        return opened

    @server.tool()
    @sessions.inject
    async def add_if_confirmed(item: str, session: Session[Cart], ctx: Context):
        session.state.items.append(item)
        if ctx.input_responses:
            return len(session.state.items)
        question = types.ElicitRequestFormParams(
            message="Sure?", requestedSchema={"type": "object", "properties": {}}
        )
        return types.InputRequiredResult(
            inputRequests={"sure": types.ElicitRequest(params=question)}
        )

    @server.tool()
    @sessions.inject
    def block(session: Session[Cart]) -> int:
        session.alert("blocked")
        return 0

    @server.tool()
    async def count_by_hand(handle: str, ctx: Context) -> int:
        async with sessions.open(ctx, handle, readonly=True) as session:
            return len(session.state.items)

    @server.resource("cart://items/{handle}")
    async def items(handle: str, ctx: Context) -> str:
        async with sessions.open(ctx, handle, readonly=True) as session:
            return ",".join(session.state.items)

    @server.prompt()
    async def review(handle: str, ctx: Context) -> str:
        async with sessions.open(ctx, handle, readonly=True) as session:
            return ",".join(session.state.items)

    return server


def attached(framework, store, **options):
    """A server that knows nothing of sessions but for its helper."""
    server, adapter = new_server(framework, **options)
    gate = SimpleNamespace(entered=threading.Semaphore(0), opened=threading.Event())

    def cart() -> Cart:
        return current_session().state

    @server.tool()
    def add(item: str) -> int:
        """Put an item in the cart."""
        cart().items.append(item)
        return len(cart().items)

    @server.tool()
    def get_items() -> Receipt:
        return Receipt(items=cart().items, owner=current_session().owner)

    @server.tool()
    def fail() -> int:
        cart().items.append("half done")
        raise RuntimeError("Out of stock.")

    @server.tool()
    def opening_hours() -> str:
        return "9 to 5"

    @server.resource("cart://items")
    def items() -> str:
        return ",".join(cart().items)

    @server.resource("cart://{handle}/items")
    async def items_of(handle: str) -> str:
        return ",".join(cart().items)

    @server.resource("shop://address")
    def address() -> str:
        return "Market Street"

    @server.prompt()
    def review(session_id: str = "") -> str:
        return "Review: " + ",".join(cart().items)

    sessions = adapter(store, replay=True)
    sessions.install(server)
    sessions.attach(server, readonly="get_*", skip=["work_gate"])

    @server.tool()
    async def add_slowly(item: str) -> int:
        seen = list(cart().items)
        await asyncio.sleep(0.001)
        cart().items = [*seen, item]
        return len(seen) + 1

    @server.tool()
    def wait_at_gate() -> int:
        gate.entered.release()
        gate.opened.wait(60)
        cart().items.append("waited")
        return len(cart().items)

    @server.tool()
    async def work_gate(opened: bool) -> bool:
        if opened:
            gate.opened.set()
            gate.opened.clear()
        else:
            await asyncio.to_thread(gate.entered.acquire)
        return opened

    return server


def in_background(store, **options):
    from fastmcp.utilities.tasks import TaskConfig
    from fastmcp_tasks import TasksExtension

    server, adapter = new_server("fastmcp", **options)
    server.add_extension(TasksExtension())
    sessions = adapter(store)
    sessions.install(server)

    @server.tool(task=TaskConfig(mode="required", poll_interval=timedelta(milliseconds=20)))
    @sessions.inject
    async def owner(session: Session[Cart]) -> str:
        return str(session.owner)

    @server.tool(task=TaskConfig(mode="required", poll_interval=timedelta(milliseconds=20)))
    async def undecorated(asks: bool) -> str:
        return current_session().id if asks else "done"

    sessions.attach(server)
    return server


def low_level(store):
    from mcp.server.lowlevel import Server

    from sessionkit.adapters.mcp import SessionAdapter

    sessions = SessionAdapter(store, identify=MANY_SOURCES)

    async def answer(ctx, name, arguments):
        try:
            if name == "create_session":
                text, failed = f'{{"session_id": "{await store.aio.create()}"}}', False
            else:
                async with sessions.open(ctx, arguments.get("session_id")) as session:
                    session.state.items.append(arguments["item"])
                    text, failed = str(len(session.state.items)), False
        except SessionError as error:
            text, failed = str(error), True
        return types.CallToolResult(
            content=[types.TextContent(type="text", text=text)], isError=failed
        )

    async def list_tools(*_):
        tools = [
            types.Tool(name=name, inputSchema={"type": "object"})
            for name in ("add", "add_slowly", "create_session")
        ]
        return types.ListToolsResult(tools=tools)

    if IS_NEWER:
        return Server(
            "shop",
            on_list_tools=list_tools,
            on_call_tool=lambda ctx, p: answer(ctx, p.name, p.arguments or {}),
        )
    server = Server("shop")
    server.list_tools()(list_tools)
    server.call_tool()(lambda name, arguments: answer(server.request_context, name, arguments))
    return server


def build(framework, store, **options):
    return low_level(store) if framework == "lowlevel" else high_level(framework, store, **options)


def http_app(framework, server, transport):
    stateless = transport == "stateless"
    if framework == "fastmcp":
        return (
            server.http_app(transport="sse")
            if transport == "sse"
            else server.http_app(stateless_http=stateless)
        )
    if transport == "sse":
        return server.sse_app()
    if IS_NEWER or framework == "sdk":
        return server.streamable_http_app(**({"stateless_http": stateless} if IS_NEWER else {}))
    from mcp.server.fastmcp.server import StreamableHTTPASGIApp
    from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
    from starlette.applications import Starlette
    from starlette.routing import Route

    manager = StreamableHTTPSessionManager(server, stateless=stateless)
    return Starlette(
        routes=[Route("/mcp", StreamableHTTPASGIApp(manager))], lifespan=lambda _: manager.run()
    )


async def serve_low_level(server):
    from mcp.server.stdio import stdio_server

    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())


def main(arguments=None):
    parser = argparse.ArgumentParser()
    for name in ("framework", "transport", "--port", "--backend", "--front", "--status"):
        parser.add_argument(name)
    parser.add_argument("--namespace", default="default")
    parser.add_argument("--signs-in", action="store_true")
    given = parser.parse_args(arguments)
    logging.disable(logging.WARNING)
    store = SessionStore(
        SessionConfig(), state=Cart, backend=given.backend, namespace=given.namespace
    )
    options = {"signs_in": given.signs_in, "stateless": given.transport == "stateless"}
    server = build(
        given.framework, store, status=given.status and StatusBoard(given.status), **options
    )
    if given.front == "tasks":
        server = in_background(store, **options)
    elif given.front == "attached":
        server = attached(given.framework, store, **options)
    elif given.front == "proxy":
        from fastmcp.server import create_proxy

        server = create_proxy(server)
    elif given.front == "mount":
        server, inner = new_server("fastmcp")[0], server
        server.mount(inner)
    if given.port:
        import uvicorn

        uvicorn.run(
            http_app(given.framework, server, given.transport),
            host="127.0.0.1",
            port=int(given.port),
        )
    elif given.framework == "lowlevel":
        asyncio.run(serve_low_level(server))
    else:
        server.run(**({"show_banner": False} if given.framework == "fastmcp" else {}))


if __name__ == "__main__":
    main()
