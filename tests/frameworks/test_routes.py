"""Less usual ways to a session: servers that no adapter was given, mounts, and a tool's tasks."""

import asyncio
import functools
from contextlib import suppress

import anyio
import pytest
from fastmcp import FastMCP
from fastmcp.server.middleware import Middleware
from fastmcp.server.transforms.search import RegexSearchTransform
from mcp.types import CallToolResult
from support.clients import MODERN, NEWEST, ToolFailed, connect
from support.shop import IS_NEWER, Cart, plain_server

from sessionkit import SessionConfig, SessionStore, current_session
from sessionkit.backends import MemoryBackend

newer_only = pytest.mark.sdk2


def add() -> int:
    current_session().state.items.append("tea")
    return len(current_session().state.items)


def shop(framework, **settings):
    server, adapter = plain_server(framework, **settings)
    sessions = adapter(SessionStore(state=Cart))
    return server, sessions, sessions.store.create()


def refuse_afterwards(server):
    class Refusing(Middleware):
        async def on_call_tool(self, context, call_next):
            await call_next(context)
            raise RuntimeError("Not allowed.")

    async def refusing(ctx, call_next):
        result = await call_next(ctx)
        if ctx.method == "tools/call":
            raise RuntimeError("Not allowed.")
        return result

    server.middleware.append(Refusing() if isinstance(server, FastMCP) else refusing)


with_middleware = pytest.mark.parametrize("framework", ["fastmcp", "sdk"][: 1 + IS_NEWER])


async def is_refused(server, tool, handle):
    async with connect(server, mode=NEWEST) as call:
        with pytest.raises(Exception, match=r"Not allowed|Internal"):
            await call(tool, session_id=handle)


@with_middleware
async def test_the_first_request_is_rolled_back_with_inject_alone(framework):
    server, sessions, handle = shop(framework)
    server.tool(name="add")(sessions.inject(add))
    refuse_afterwards(server)
    await is_refused(server, "add", handle)
    assert sessions.store.snapshot(handle).state.items == []


@newer_only
async def test_so_it_is_for_a_tool_that_the_sdks_server_is_made_with():
    from mcp.server.mcpserver.tools import Tool

    _, sessions, handle = shop("sdk")
    server, _ = plain_server("sdk", tools=[Tool.from_function(sessions.inject(add))])
    refuse_afterwards(server)
    await is_refused(server, "add", handle)
    assert sessions.store.snapshot(handle).state.items == []


async def test_a_server_that_only_mounts_ours_rolls_back_too():
    (server, sessions, handle), front = shop("fastmcp"), FastMCP("front")
    sessions.attach(server)
    server.tool(name="add")(lambda: add())
    front.mount(server, namespace="shop")
    refuse_afterwards(front)
    await is_refused(front, "shop_add", handle)
    assert sessions.store.snapshot(handle).state.items == []


async def test_a_call_that_passes_the_middleware_by_is_checked_before_its_commit():
    server, sessions, handle = shop("fastmcp")
    sessions.attach(server)

    @server.tool()
    def forgetful() -> str:
        add()

    with pytest.raises(Exception, match="output schema"):
        await server.call_tool("forgetful", {"session_id": handle}, run_middleware=False)
    assert sessions.store.snapshot(handle).state.items == []


async def test_an_error_result_that_a_decorator_hides_is_rolled_back(framework):
    server, sessions, handle = shop(framework)

    @sessions.inject
    def refuse():
        add()
        return CallToolResult(content=[], isError=True)

    @server.tool()
    @functools.wraps(refuse)
    async def hiding(**arguments):
        await refuse(**arguments)
        return "Sorry."

    async with connect(server) as call:
        assert await call("refuse", session_id=handle) == "Sorry."
    assert sessions.store.snapshot(handle).state.items == []


@with_middleware
async def test_a_fork_that_the_client_sees_fail_leaves_no_copy(framework):
    server, sessions, handle = shop(framework)
    sessions.install(server, tools=["fork"])
    refuse_afterwards(server)
    await is_refused(server, "fork_session", handle)
    assert [each.session_id for each in sessions.store.list_sessions()] == [handle]


@with_middleware
async def test_a_fork_that_the_client_sees_fail_evicts_nothing(framework):
    server, adapter = plain_server(framework)
    store = SessionStore(SessionConfig(max_sessions=2))
    handles = [store.create() for _ in range(2)]
    adapter(store).install(server, tools=["fork"])
    refuse_afterwards(server)
    await is_refused(server, "fork_session", handles[1])
    assert all(map(store.contains, handles))


async def test_an_end_that_the_client_sees_fail_keeps_a_session_that_cannot_be_read():
    backend, (server, adapter) = MemoryBackend(), plain_server("fastmcp")
    newer = SessionStore(state=Cart, backend=backend, migrations=[lambda state: state])
    handle = newer.create(Cart(["jam"]))
    adapter(SessionStore(state=Cart, backend=backend)).install(server)
    refuse_afterwards(server)
    await is_refused(server, "end_session", handle)
    assert newer.snapshot(handle).state == Cart(["jam"])


@pytest.mark.parametrize("way", ["inject", "attach"])
async def test_a_call_behind_the_search_transform_is_rolled_back_with_the_outer_one(way):
    class RefusingTheProxy(Middleware):
        async def on_call_tool(self, context, call_next):
            result = await call_next(context)
            if context.message.name == "call_tool":
                raise RuntimeError("Not allowed.")
            return result

    server, sessions, handle = shop("fastmcp")
    server.add_transform(RegexSearchTransform())
    server.add_middleware(RefusingTheProxy())
    server.tool(name="add")(sessions.inject(add) if way == "inject" else lambda: add())
    if way == "attach":
        sessions.attach(server)
    async with connect(server) as call:
        with pytest.raises(Exception, match=r"Not allowed|Internal"):
            await call("call_tool", name="add", arguments={"session_id": handle})
    found = sessions.store.snapshot(handle)
    assert (found.state.items, found.counters["tool_calls"]) == ([], 1)


@newer_only
@pytest.mark.parametrize("has_a_tool", [True, False])
async def test_the_first_read_is_private_with_inject_or_open_alone(framework, has_a_tool):
    from mcp.server import CacheHint

    settings = {"cache_hints": {"resources/read": CacheHint(300_000, "public")}}
    if framework == "fastmcp":
        settings = {"cache_ttl": 300, "cache_scope": "public"}
    server, sessions, handle = shop(framework, **settings)
    if has_a_tool:
        server.tool(name="add")(sessions.inject(add))

    @server.resource("cart://{handle}")
    async def items(handle: str, ctx: sessions.context_type) -> str:
        async with sessions.open(ctx, handle, readonly=True) as session:
            return str(session.state.items)

    async with connect(server, mode=MODERN) as call:
        result = await call.client.read_resource(f"cart://{handle}")
    assert (result.ttl_ms, result.cache_scope) == (0, "private")


@pytest.mark.parametrize("attached", ["front", "mounted"])
async def test_an_error_names_a_tool_as_the_client_sees_it(attached):
    (server, sessions, _), middle, front = shop("fastmcp"), FastMCP("middle"), FastMCP("front")
    sessions.attach(front if attached == "front" else server)
    server.tool(name="add")(lambda: add())
    middle.mount(server, namespace="tea")
    front.mount(middle, namespace="shop")
    async with connect(front) as call:
        (creator,) = (name for name in await call.tools() if "create" in name)
        with pytest.raises(ToolFailed, match=f"Call {creator}, and pass"):
            await call("shop_tea_add")


async def test_an_error_names_no_tool_of_another_adapter(framework):
    server, sessions, _ = shop(framework)
    lists = type(sessions)(SessionStore(state=Cart), noun="basket")
    sessions.attach(server)
    lists.install(server)
    server.tool(name="add")(lists.inject(add))
    async with connect(server) as call:
        assert "create_session" in await call.tools()
        assert await call("add", **await call("create_basket")) == 1
        with pytest.raises(ToolFailed, match="Call create_basket, and pass"):
            await call("add")


async def test_a_def_tool_that_passes_its_timeout_fails_and_is_rolled_back():
    server, sessions, handle = shop("fastmcp")

    @server.tool(timeout=0.01)
    @sessions.inject
    def slow() -> int:
        with suppress(asyncio.CancelledError):
            while True:
                anyio.from_thread.check_cancelled()
        return add()

    async with connect(server) as call:
        with pytest.raises(Exception, match=r"timed out|Error calling"):
            await call("slow", session_id=handle)
    assert sessions.store.snapshot(handle).state.items == []


async def gathered(work):
    await asyncio.gather(work(), work())


async def with_timeouts(work):
    await asyncio.wait_for(work(), 60)
    await asyncio.wait([asyncio.create_task(work())])


async def in_task_groups(work):
    async with asyncio.TaskGroup() as group:
        group.create_task(work())
    async with anyio.create_task_group() as group:
        group.start_soon(work)


async def awaited_later(work):
    task = asyncio.create_task(gathered(work))
    for _ in range(5):
        await asyncio.sleep(0)
    await task


async def on_another_loop(work):
    await asyncio.to_thread(asyncio.run, gathered(work))


@pytest.mark.parametrize(
    "run_twice", [gathered, with_timeouts, in_task_groups, awaited_later, on_another_loop]
)
async def test_a_task_that_its_tool_awaits_shares_the_tools_block(framework, run_twice):
    server, sessions, handle = shop(framework)
    sessions.attach(server)

    @server.tool()
    async def order(ctx: sessions.context_type, share: int) -> float:
        async def work():
            async with sessions.open(ctx, timeout=2):
                add()

        await run_twice(work)
        return add() / share

    async with connect(server) as call:
        assert await call("order", share=1, session_id=handle) == 3
        with pytest.raises(ToolFailed):
            await call("order", share=0, session_id=handle)
    assert sessions.store.snapshot(handle).state.items == ["tea"] * 3
