"""A tool that the client sees fail has changed nothing. One that succeeds has taken effect once."""

import asyncio
import threading
from contextlib import suppress
from contextvars import ContextVar
from typing import Annotated

import pytest
from fastmcp import FastMCP
from fastmcp.apps import FastMCPApp
from fastmcp.server.middleware.error_handling import RetryMiddleware
from fastmcp.server.providers.addressing import hashed_backend_name
from fastmcp.server.transforms.search import RegexSearchTransform
from fastmcp.tools import ToolResult
from pydantic import Field
from support.clients import MODERN, NEWEST, ToolFailed, connect
from support.default_shop import Around, Shop, add, both_ways
from support.shop import IS_NEWER, Cart, plain_server

from sessionkit import BackendError, SessionConfig, SessionError, SessionStore, current_session
from sessionkit.adapters import by_handle, by_project
from sessionkit.backends import MemoryBackend

newer_only = pytest.mark.parametrize("mode", [MODERN]) if IS_NEWER else lambda test: None


@pytest.mark.parametrize("way", ["inject", "attach", "inject alone"])
async def test_a_result_that_its_schema_refuses_is_rolled_back(framework, way):
    shop = Shop(framework, way)

    @shop.tool
    def forgetful() -> str:
        add()

    async with connect(shop.server, mode=NEWEST) as call:
        for _ in range(2):
            with pytest.raises(ToolFailed):
                await call("forgetful", **shop.cart)
    assert shop.items == []


@both_ways
@pytest.mark.parametrize("mounted", [False, True])
async def test_a_retry_starts_from_the_last_commit(way, mounted):
    shop, failures = Shop(way=way), [ConnectionError()]
    shop.server.add_middleware(RetryMiddleware(base_delay=0))
    shop.server.mount(inner := FastMCP("inner"))

    def flaky() -> int:
        count = add()
        if failures:
            raise failures.pop()
        return count

    shop.tool(flaky, inner if mounted else None)
    if mounted:  # FastMCP wraps the error once more.
        shop.server.middleware[-1] = RetryMiddleware(base_delay=0, retry_exceptions=(Exception,))
    async with connect(shop.server) as call:
        assert await call("flaky", **shop.cart) == 1
    assert shop.items == ["tea"]


@both_ways
@pytest.mark.parametrize("place", ["before", "after", "in front of a mount"])
async def test_middleware_that_fails_after_the_tool_rolls_it_back(way, place):
    async def refuse(context, call_next):
        await call_next(context)
        raise RuntimeError("Not allowed.")

    shop = Shop(way=way, settings={"middleware": [Around(refuse)]} if place == "before" else {})
    if place != "before":
        shop.server.add_middleware(Around(refuse))
    shop.server.mount(inner := FastMCP("inner"))
    shop.tool(add, inner if place == "in front of a mount" else None)
    async with connect(shop.server) as call:
        for name in ("add", "add", "end_session"):
            with pytest.raises(Exception, match=r"Not allowed|Internal"):
                await call(name, **shop.cart)
    assert shop.items == []


@newer_only
@both_ways
async def test_the_sdks_middleware_can_fail_or_retry_too(way, mode):
    shop, verdicts = Shop("sdk", way), [True, False]

    async def twice_or_fail(ctx, call_next):
        result = await call_next(ctx)
        if ctx.method == "tools/call" and not verdicts.pop():
            raise RuntimeError("Not allowed.")
        return await call_next(ctx) if ctx.method == "tools/call" else result

    shop.server.middleware.append(twice_or_fail)
    shop.tool(add)
    async with connect(shop.server, mode=mode) as call:
        with pytest.raises(Exception, match=r"Not allowed|Internal"):
            await call("add", **shop.cart)
        assert await call("add", **shop.cart) == 1
    assert shop.items == ["tea"]


@both_ways
async def test_a_failure_that_middleware_hides_is_still_rolled_back(way):
    async def hide(context, call_next):
        with suppress(Exception):
            return await call_next(context)
        return ToolResult("Sorry.")

    shop = Shop(way=way)
    shop.server.add_middleware(Around(hide))

    @shop.tool
    def broken():
        return add() / 0

    async with connect(shop.server) as call:
        assert await call("broken", **shop.cart) == "Sorry."
    assert shop.items == []


@both_ways
@pytest.mark.parametrize("failure", ["raises", "is refused", "returns nothing", "never edits"])
async def test_a_read_only_tool_that_fails_after_an_edit_says_so(framework, way, failure):
    shop = Shop(framework, way)

    def peek() -> int:
        if failure != "never edits":
            with current_session().edit():
                add()
        if failure == "is refused":
            raise SessionError("Out of stock.")
        if failure != "returns nothing":
            raise RuntimeError("A secret.")

    shop.server.tool()(peek if way == "attach" else shop.sessions.inject(readonly=True)(peek))
    async with connect(shop.server, mode=NEWEST) as call:
        with pytest.raises(ToolFailed) as caught:
            await call("peek", **shop.cart)
    told = str(caught.value)
    assert told.count("had saved changes") == len(shop.items) == (failure != "never edits")
    assert ("Out of stock." in told) == (failure == "is refused")
    assert "A secret" not in told or (framework == "sdk" and not IS_NEWER)  # SDK 1 masks nothing.


async def test_earlier_middleware_reaches_the_session():
    async def note(context, call_next):
        add("before")
        result = await call_next(context)
        add("after")
        return result

    shop = Shop(settings={"middleware": [Around(note)]})
    shop.tool(add)
    async with connect(shop.server) as call:
        await call("add", **shop.cart)
    assert shop.items == ["before", "tea", "after"]


@pytest.mark.parametrize("default", [{}, {"default": None}])
async def test_middleware_may_decide_the_owner(default):
    user = ContextVar("user", **default)

    async def sign_in(context, call_next):
        user.set("ann")
        return await call_next(context)

    shop = Shop(settings={"middleware": [Around(sign_in)]}, owner=lambda caller: user.get())
    shop.tool(add)
    async with connect(shop.server) as call:
        assert await call("add", session_id=await call.create()) == 1
        with pytest.raises(ToolFailed, match="unknown"):
            await call("add", **shop.cart)


@both_ways
@pytest.mark.parametrize("has_changed", [True, False])
async def test_a_caught_error_of_an_inner_tool_commits_none_of_it(framework, way, has_changed):
    shop = Shop(framework, way)

    @shop.tool
    async def inner() -> None:
        assert not (has_changed and add("half done"))
        raise RuntimeError("Out of stock.")

    @shop.tool
    async def outer() -> int:
        add()
        with suppress(Exception):
            await shop.server.call_tool("inner", {})
        return 0

    async with connect(shop.server, mode=NEWEST) as call:
        (outcome,) = await asyncio.gather(call("outer", **shop.cart), return_exceptions=True)
    assert ("Nothing was saved" in str(outcome)) == has_changed
    assert shop.items == ([] if has_changed else ["tea"])


async def test_middleware_that_cancels_a_def_tool_waits_for_its_thread():
    started, may_end, events = threading.Event(), threading.Event(), []

    async def impatient(context, call_next):
        task = asyncio.create_task(call_next(context))
        await asyncio.to_thread(started.wait)
        task.cancel()
        asyncio.get_running_loop().call_later(0.05, may_end.set)
        await asyncio.wait([task])
        events.append("given up")
        return ToolResult("Too slow.")

    shop = Shop()
    shop.server.add_middleware(Around(impatient))

    @shop.tool
    def slow():
        started.set()
        may_end.wait(30)
        events.append(add())

    async with connect(shop.server) as call:
        assert await call("slow", **shop.cart) == "Too slow."
    assert (events, shop.items) == ([1, "given up"], [])


async def test_the_search_transform_changes_nothing_about_sessions():
    shop = Shop(identify=[by_handle, by_project])
    shop.server.add_transform(RegexSearchTransform())
    shop.tool(add)
    shop.server.tool(name="peek")(lambda: len(current_session().state.items))
    shop.server.tool(name="skipped")(lambda: "skipped")
    async with connect(shop.server) as call:
        assert "session_id" in str(await call("search_tools", pattern="add"))
        await call("call_tool", name="add")
        await call("call_tool", name="add", arguments=shop.cart)
        await call("call_tool", name="add", **shop.cart)
        async with shop.store.open(shop.cart["session_id"]):
            assert await call("call_tool", name="peek", **shop.cart) == 2
            assert await call("call_tool", name="skipped", **shop.cart) == "skipped"
        await call("call_tool", name="end_session", **shop.cart)
    assert [each.session_id[:8] for each in shop.store.list_sessions()] == ["@project"]


@pytest.mark.parametrize("mounted", [False, True])
async def test_an_apps_tool_is_attached_under_its_hashed_name(mounted):
    shop, app = Shop(), FastMCPApp("files")
    app.tool()(add)
    shop.server.mount(inner := FastMCP("inner"), namespace="inner")
    (inner if mounted else shop.server).add_provider(app)
    await shop.server.call_tool(hashed_backend_name("files", "add"), shop.cart)
    assert shop.items == ["tea"]


def offer_resources(shop):
    shop.server.resource("cart://items", name="items")(lambda: str(current_session().state.items))
    shop.server.resource("shop://address", name="address")(lambda: "Market Street")


async def test_a_resource_takes_the_handle_in_a_query(framework):
    shop = Shop(framework)
    offer_resources(shop)

    @shop.server.resource("cart://item/{number}")
    def item(number: int) -> str:
        return current_session().state.items[number]

    handle = shop.store.create(Cart(["jam"]))
    async with connect(shop.server, mode=NEWEST) as call:
        assert await call.read(f"cart://items?session_id={handle}") == "['jam']"
        assert await call.read(f"cart://item/0?session_id={handle}") == "jam"
        with pytest.raises(Exception, match=r"\?session_id="):
            await call.read("cart://items")
        with pytest.raises(Exception, match="cut off"):
            await call.read(f"cart://items?session_id={handle[:-1]}")


@newer_only
async def test_a_resource_that_uses_its_session_is_private_and_not_kept(framework, mode):
    from mcp.server import CacheHint

    settings = {"cache_hints": {"resources/read": CacheHint(300_000, "public")}}
    if framework == "fastmcp":
        settings = {"cache_ttl": 300, "cache_scope": "public"}
    shop = Shop(framework, settings=settings)
    offer_resources(shop)
    async with connect(shop.server, mode=mode) as call:
        uris = ["cart://items?session_id={session_id}".format(**shop.cart), "shop://address"]
        results = [await call.client.read_resource(each) for each in uris]
    hints = [(each.ttl_ms, each.cache_scope) for each in results]
    assert hints == [(0, "private"), (300_000, "public")]


async def test_an_outage_is_an_internal_error_and_spares_other_resources(framework):
    class Failing(MemoryBackend):
        is_away = False

        def put(self, *arguments):
            if self.is_away:
                raise BackendError("The database is away.")
            return super().put(*arguments)

    backend = Failing()
    shop = Shop(framework, store=SessionStore(state=Cart, backend=backend))
    offer_resources(shop)
    backend.is_away = True
    query = "?session_id={session_id}".format(**shop.cart)
    async with connect(shop.server, mode=NEWEST) as call:
        assert await call.read(f"shop://address{query}") == "Market Street"
        with pytest.raises(Exception, match="storage is unavailable") as caught:
            await call.read(f"cart://items{query}")
    backend.is_away = False
    assert not IS_NEWER or caught.value.error.code == -32603


@newer_only
@both_ways
async def test_a_parameter_may_have_an_alias(framework, way, mode):
    shop = Shop(framework, way)

    @shop.tool
    def order(origin: Annotated[str, Field(alias="from")]) -> int:
        return add(origin)

    async with connect(shop.server, mode=mode) as call:
        await call("order", **{"from": "Peru"}, **shop.cart)
    assert shop.items == ["Peru"]


@both_ways
async def test_a_task_that_a_tool_starts_gets_a_block_of_its_own(framework, way):
    shop, tasks, has_returned = Shop(framework, way), [], asyncio.Event()

    async def later(ctx):
        async with shop.sessions.open(ctx) as session:
            await has_returned.wait()
            session.state.items.append("jam")

    @shop.tool
    async def start(ctx: shop.adapter.context_type) -> int:
        tasks.append(asyncio.create_task(later(ctx)))
        await asyncio.sleep(0)
        tasks.append(asyncio.create_task(later(ctx)))  # This one begins once the tool is done.
        return add()

    async with connect(shop.server) as call:
        await call("start", **shop.cart)
        has_returned.set()
        await asyncio.gather(*tasks)
    assert shop.items == ["tea", "jam", "jam"]


async def test_a_tool_that_waits_for_such_a_task_by_a_queue_is_told_what_to_do(framework):
    shop = Shop(framework)

    async def helper(ctx, outcomes):
        try:
            async with shop.sessions.open(ctx, timeout=0):
                add()
        except SessionError as error:
            outcomes.put_nowait(error)

    @shop.tool
    async def start(ctx: shop.adapter.context_type) -> None:
        task = asyncio.create_task(helper(ctx, outcomes := asyncio.Queue()))
        error = await outcomes.get()
        await task
        raise error

    async with connect(shop.server) as call:
        with pytest.raises(ToolFailed, match=r"use current_session\(\)"):
            await call("start", **shop.cart)


async def test_state_of_a_newer_version_is_never_given_up(framework):
    backend = MemoryBackend()
    newer = SessionStore(state=Cart, backend=backend, migrations=[lambda state: state])
    shop = Shop(framework, store=SessionStore(state=Cart, backend=backend))
    shop.tool(add)
    async with connect(shop.server) as call:
        with pytest.raises(ToolFailed, match="Try again shortly") as caught:
            await call("add", session_id=newer.create(Cart(["jam"])))
    assert "end_session" not in str(caught.value)


async def test_attach_installs_until_the_author_does(framework):
    shop = Shop(framework)
    shop.tool(add)
    async with connect(shop.server) as call:
        tools = await call.tools()
        assert tools.keys() == {"add", "create_session", "end_session"}
        argument = tools["add"]["inputSchema"]["properties"]["session_id"]
        assert argument["description"] == "The session_id that you were given."
        shop.sessions.install(shop.server, tools=["fork"])

        @shop.server.tool(name="begin")
        @shop.sessions.inject(new=True)
        def start() -> str:
            return current_session().id

        assert (await call.tools()).keys() == {"add", "fork_session", "begin"}
        with pytest.raises(ToolFailed, match="Call begin, and pass"):
            await call("add")


async def test_the_authors_own_tool_takes_the_place_of_one_that_attach_installed(framework):
    shop = Shop(framework)
    shop.server.tool(name="create_session", description="Mine.")(lambda: "mine")
    async with connect(shop.server) as call:
        assert await call("create_session") == "mine"
        assert (await call.tools())["create_session"]["description"] == "Mine."


@both_ways
async def test_a_commit_that_is_refused_is_an_error_result(framework, way):
    shop = Shop(framework, way)

    @shop.tool
    def keep_a_lock() -> int:
        return add(threading.Lock())

    async with connect(shop.server, mode=NEWEST) as call:
        with pytest.raises(ToolFailed, match=r"state\.items"):
            await call("keep_a_lock", **shop.cart)
    assert shop.items == []


@both_ways
async def test_a_namespace_that_nobody_named_belongs_to_its_first_server(framework, way):
    backend = MemoryBackend()

    async def add_in_a_server(name, **options):
        server, adapter = plain_server(framework)
        server = type(server)(name) if name else type(server)()
        sessions = adapter(SessionStore(state=Cart, backend=backend, **options))
        (sessions.attach if way == "attach" else sessions.install)(server)
        async with connect(server, mode=NEWEST) as call:
            await call("create_session")

    for _ in range(2):  # Each unnamed FastMCP has a name of its own.
        await add_in_a_server(None)
    with pytest.raises(SessionError, match="namespace="):  # At start-up.
        await add_in_a_server("notes")
    await add_in_a_server("notes", namespace="notes")
    await add_in_a_server("renamed", namespace="default")
    assert SessionStore(backend=backend).session_count() == 3


async def test_a_tool_that_fails_to_start_a_session_evicts_none(framework):
    store = SessionStore(SessionConfig(max_sessions_per_owner=2), state=Cart)
    shop = Shop(framework, store=store, owner=lambda caller: "ann")
    shop.server.tool(name="start")(shop.sessions.inject(new=True)(lambda: 1 / 0))
    async with connect(shop.server) as call:
        handles = {await call.create() for _ in range(2)}
        with pytest.raises(ToolFailed):
            await call("start")
    assert {each.session_id for each in store.for_owner("ann").list_sessions()} == handles


@pytest.mark.parametrize("way", ["inject", "attach", "inject alone"])
async def test_a_namespace_that_nobody_named_is_the_first_servers(framework, way, tmp_path):
    async def add_on(name):
        server, adapter = plain_server(framework)
        server = type(server)(name)
        with SessionStore(state=Cart, backend=tmp_path / "carts.db") as store:
            sessions = adapter(store, identify=[by_project])
            tool = add if way == "attach" else sessions.inject(lambda: add())
            server.tool(name="add")(tool)
            if way != "inject alone":
                (sessions.attach if way == "attach" else sessions.install)(server)
            await server.call_tool("add", {})

    for _ in range(2):
        await add_on(None)
    with pytest.raises(Exception, match="namespace="):
        await add_on("another")


async def test_it_does_not_matter_which_mounted_server_is_called_first(tmp_path):
    for first in ("carts", "lists"):
        front, adapter = plain_server("fastmcp")
        with SessionStore(state=Cart, backend=tmp_path / "carts.db") as store:
            sessions = adapter(store, identify=[by_project])
            for name in ("carts", "lists"):
                front.mount(inner := FastMCP(name))
                inner.tool(name=name)(sessions.inject(lambda: add()))
            result = await front.call_tool(first, {})
    assert result.content[0].text == "2"
