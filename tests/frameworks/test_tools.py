"""The same tools on each framework, transport and protocol version that this environment has."""

import asyncio
import functools
import itertools
import sys
import time
from contextlib import suppress

import anyio
import pytest
from mcp import types
from support import shop
from support.clients import MODERN, ToolFailed, connect, stdio
from support.processes import long
from support.shop import IS_NEWER, Cart

from sessionkit import Session, SessionConfig, SessionStore, current_session

HIGH_LEVEL = ["sdk", "fastmcp"]
MODES = ["legacy", MODERN] if IS_NEWER else ["legacy"]
INVENTED = "ses_" + "0" * 32


def setups(frameworks, transports=("memory", "stdio", "stateful", "stateless")):
    """Each case over stdio starts a server, so `make test` has one for each framework."""
    quick = {("sdk", MODERN), ("fastmcp", "legacy"), ("lowlevel", MODERN)}
    combinations = [
        long(framework, transport, mode)
        if transport == "stdio" and (framework, mode) not in quick
        else (framework, transport, mode)
        for framework, transport, mode in itertools.product(frameworks, transports, MODES)
    ]
    return pytest.mark.parametrize(("framework", "transport", "mode"), combinations)


@pytest.fixture
def connection(framework, transport, mode, url_of):
    if transport == "memory":
        return connect(shop.build(framework, SessionStore(state=Cart)), mode=mode)
    is_stdio = transport == "stdio"
    return connect(
        stdio("-m", "support.shop", framework, "stdio")
        if is_stdio
        else url_of(framework, transport),
        mode=mode,
    )


@setups([*HIGH_LEVEL, "lowlevel"])
async def test_carts_are_kept_apart_and_no_update_is_lost(connection, transport, mode):
    async with connection as call:
        if transport in ("memory", "stdio") or (transport, mode) == ("stateful", "legacy"):
            assert [
                await call("add", item="tea"),
                await call("add", item="tea", session_id=""),
            ] == [1, 2]
        else:
            with pytest.raises(ToolFailed, match="Call create_session"):
                await call("add", item="tea", session_id="")
        first, second = await call.create(), await call.create()
        adds = (call(tool, item="tea", session_id=first) for tool in ("add", "add_slowly") * 10)
        assert sorted(await asyncio.gather(*adds)) == list(range(1, 21))
        assert await call("add", item="jam", session_id=second) == 1
        conversation = {"openai/session": first}
        assert [await call("add", conversation, item="tea") for _ in range(2)] == [1, 2]
        with pytest.raises(ToolFailed, match=r"unknown\. Call create_session"):
            await call("add", item="tea", session_id=INVENTED)


@setups(HIGH_LEVEL, ["memory", "stateless"])
async def test_schemas_results_failures_resources_and_prompts(connection):
    async with connection as call:
        tools = await call.tools()
        expected = {
            "add": ["item", "session_id"],
            "add_slowly": ["item", "session_id"],
            "create_session": ["title"],
        }
        assert {
            name: list(tools[name]["inputSchema"]["properties"]) for name in expected
        } == expected
        assert tools["add"]["inputSchema"]["required"] == ["item"]
        assert (
            "session_id that you were given"
            in tools["add"]["inputSchema"]["properties"]["session_id"]["description"]
        )
        assert list(tools["receipt"]["outputSchema"]["properties"]) == ["items", "owner"]
        assert "24 hours" in tools["create_session"]["description"]

        handle = await call.create()
        assert call.structured == {"session_id": handle}
        await call("add", item="tea", session_id=handle)
        for politely in (False, True):
            with pytest.raises(ToolFailed):
                await call("fail", politely=politely, session_id=handle)
        await call("receipt", session_id=handle)
        assert call.structured == {"items": ["tea"], "owner": None}

        by_hand = [
            lambda: call("count_by_hand", handle=handle),
            lambda: call.client.read_resource(f"cart://items/{handle}"),
            lambda: call.client.get_prompt("review", {"handle": handle}),
        ]
        count, resource, prompt = [await each() for each in by_hand]
        assert (count, resource.contents[0].text, prompt.messages[0].content.text) == (
            1,
            "tea",
            "tea",
        )
        assert await call("end_session", session_id=handle) == {"ended": True}
        for each in by_hand:
            with pytest.raises(Exception, match=r"was deleted\. Call create_session"):
                await each()


@pytest.mark.parametrize("framework", HIGH_LEVEL)
async def test_a_dead_handle_is_explained_though_exceptions_are_masked(framework, clock):
    store = SessionStore(SessionConfig(max_sessions=1, ttl=60), state=Cart, clock=clock)
    async with connect(shop.build(framework, store)) as call:
        evicted, expired = await call.create(), await call.create()
        clock.advance(61)
        for handle, words in {
            evicted: "evicted",
            expired: "expired",
            expired[:20]: "cut off",
            INVENTED: "unknown",
        }.items():
            with pytest.raises(ToolFailed, match=f"{words}.*Call create_session"):
                await call("add", item="tea", session_id=handle)
    assert store.stats().created == 2


@setups(HIGH_LEVEL, ["stdio"])
async def test_a_hundred_waiting_calls_do_not_delay_another_session(connection):
    async with connection as call:
        busy, other = await call.create(), await call.create()
        first = asyncio.create_task(call("wait_at_gate", session_id=busy))
        await call("work_gate", opened=False)
        waiting = [
            asyncio.create_task(call("add", item="tea", session_id=busy)) for _ in range(100)
        ]
        await asyncio.sleep(0)
        assert await call("add", item="jam", session_id=other) == 1
        assert not any(each.done() for each in waiting)
        await call("work_gate", opened=True)
        assert sorted(await asyncio.gather(first, *waiting)) == list(range(1, 102))


@setups(HIGH_LEVEL, ["stdio", "stateful"])
async def test_a_cancelled_call_rolls_back_and_the_server_lives_on(connection):
    async with connection as call:
        handle = await call.create()
        request_id = None if IS_NEWER else call.client._request_id
        waiting = asyncio.create_task(call("wait_at_gate", session_id=handle))
        await asyncio.sleep(0)
        await call("work_gate", opened=False)
        waiting.cancel()
        if not IS_NEWER:  # This client sends nothing when its caller gives up.
            notice = types.CancelledNotification(
                params=types.CancelledNotificationParams(requestId=request_id)
            )
            await call.client.send_notification(types.ClientNotification(notice))
        with suppress(BaseException):
            await waiting
        for _ in range(10):  # The notice travels ahead of these calls.
            await call("work_gate", opened=False)
        await call("work_gate", opened=True)
        assert await call("add", item="tea", session_id=handle) == 1


@pytest.mark.parametrize("framework", HIGH_LEVEL)
async def test_reversed_decorators_are_named(framework):
    server, adapter = shop.new_server(framework)
    sessions = adapter(SessionStore())

    def with_parameter(session: Session) -> int: ...

    def without() -> str:
        return current_session().id

    with pytest.raises(TypeError, match=r"Put @sessions\.inject below"):
        sessions.inject(server.tool()(with_parameter))
    with pytest.raises(Exception) as caught:
        sessions.inject(server.tool()(without))
        await server.call_tool("without", {})
    assert "Put @sessions.inject below" in f"{caught.value} {caught.value.__cause__}"


@pytest.mark.parametrize("framework", HIGH_LEVEL)
async def test_a_decorator_may_stand_between_the_frameworks_and_inject(framework):
    server, adapter = shop.new_server(framework)
    sessions = adapter(SessionStore(state=Cart))
    sessions.attach(server)

    def logged(tool):
        @functools.wraps(tool)
        async def wrapper(*args, **kwargs):
            return await tool(*args, **kwargs)

        return wrapper

    @server.tool()
    @logged
    @sessions.inject
    def add(item: str, session: Session[Cart]) -> int:
        session.state.items.append(item)
        return len(session.state.items)

    async with connect(server) as call:
        handle = sessions.store.create(Cart(["jam"]))
        assert await call("add", item="tea", session_id=handle) == 2


@pytest.mark.parametrize(("framework", "other"), [HIGH_LEVEL, HIGH_LEVEL[::-1]])
def test_the_wrong_server_or_context_is_refused(framework, other):
    sessions = shop.new_server(framework)[1](SessionStore())
    for server in (shop.new_server(other)[0], shop.low_level(sessions.store)):
        with pytest.raises(TypeError, match="install"):
            sessions.install(server)
    with pytest.raises(TypeError, match="ctx"):
        sessions.open(None)


async def test_a_direct_call_is_local_only_until_the_server_speaks_http():
    server = shop.build("sdk", SessionStore(state=Cart))
    assert await server.call_tool("add", {"item": "tea"})
    server.streamable_http_app()
    with pytest.raises(Exception, match="Call create_session"):
        await server.call_tool("add", {"item": "tea"})


async def test_a_wait_inside_a_cancelled_anyio_scope_does_not_spin():
    ended = []

    def end_slowly(session):
        time.sleep(0.1)
        ended.append(session)

    def count_steps(frame, event, _):
        steps.append(event == "call" and frame.f_code.co_name == "_run_once")

    store, steps = SessionStore(on_end=end_slowly), []
    with store, anyio.CancelScope() as scope:
        async with store.open("s") as session:
            session.delete()
            scope.cancel()
            sys.setprofile(count_steps)
    sys.setprofile(None)
    assert len(ended) == 1 and sum(steps) < 50
