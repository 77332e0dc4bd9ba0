"""`attach` gives a whole server its sessions."""

import asyncio
import threading

import anyio
import pytest
from support import shop
from support.clients import NEWEST, ToolFailed, connect, serving, stdio
from support.shop import IS_NEWER, Cart

from sessionkit import BackendError, Session, SessionStore, current_session
from sessionkit.adapters import by_handle, by_project

INVENTED = "ses_" + "0" * 32


class Bare:
    """A server with no tools yet."""

    def __init__(self, framework, **options):
        self.server, self.adapter = shop.new_server(framework)
        self.store = SessionStore(state=Cart)
        self.sessions = self.adapter(self.store, **options)

    def only_session(self):
        (info,) = self.store.list_sessions()
        return self.store.snapshot(info.session_id)


@pytest.fixture
def bare(framework):
    return Bare(framework)


def add(item: str) -> int:
    current_session().state.items.append(item)
    return len(current_session().state.items)


async def arguments_of(call):
    tools = await call.tools()
    return {name: list(tool["inputSchema"].get("properties", ())) for name, tool in tools.items()}


async def test_a_server_over_stdio_keeps_a_cart_for_tools_resources_and_prompts(framework):
    server = stdio("-m", "support.shop", framework, "stdio", "--front", "attached")
    async with connect(server, mode=NEWEST) as call:
        assert [await call("add", item="tea"), await call("add_slowly", item="jam")] == [1, 2]
        with pytest.raises(ToolFailed):
            await call("fail")
        assert await call("get_items", session_id=None) == {"items": ["tea", "jam"], "owner": None}
        assert await call.read("cart://items") == "tea,jam"
        assert await call.prompt("review") == "Review: tea,jam"
        assert await call("add", item="tea", session_id=await call.create()) == 1


async def test_an_anonymous_caller_can_use_what_asks_for_no_session(url_of, framework):
    url = url_of(framework, "stateless", "--front", "attached")
    async with connect(url, mode=NEWEST) as call:
        assert await call("opening_hours", session_id="") == "9 to 5"
        assert await call.read("shop://address") == "Market Street"
        for asking in (call("add", item="tea"), call.read("cart://items"), call.prompt("review")):
            with pytest.raises(Exception, match="Call create_session"):
                await asking
        for wrong, complaint in {INVENTED: "is unknown", "ses_12": "cut off"}.items():
            with pytest.raises(ToolFailed, match=complaint):
                await call("opening_hours", session_id=wrong)

        handle = await call.create()
        await call("add", item="tea", session_id=handle)
        assert await call.read(f"cart://{handle}/items") == "tea"
        assert await call.prompt("review", session_id=handle) == "Review: tea"
        with pytest.raises(Exception, match="is unknown"):
            await call.read(f"cart://{INVENTED}/items")


async def test_calls_are_counted_and_only_tools_create_a_session(framework):
    store = SessionStore(state=Cart)
    async with connect(shop.attached(framework, store)) as call:
        assert [await call.read("cart://items"), await call.prompt("review")] == ["", "Review: "]
        assert store.session_count() == 0
        await call("add", item="tea")
        for failing in (call("fail"), call("add", item=["not text"])):
            with pytest.raises(ToolFailed):
                await failing
    found = store.snapshot(store.list_sessions()[0].session_id)
    assert (found.state, found.counters) == (Cart(["tea"]), {"tool_calls": 3, "tool_errors": 2})


async def test_the_id_is_a_plain_string_and_installed_tools_have_true_hints(bare):
    bare.sessions.install(bare.server, tools=["create", "end", "list", "fork"])
    bare.sessions.attach(bare.server)
    bare.server.tool()(add)
    bare.server.tool(name="injected")(bare.sessions.inject(add_async))
    async with connect(bare.server) as call:
        tools = await call.tools()
        for count, name in enumerate(["add", "injected"], 1):
            schema = tools[name]["inputSchema"]
            assert schema["required"] == ["item"]
            assert schema["properties"]["session_id"].keys() >= {"type", "description"}
            assert "anyOf" not in schema["properties"]["session_id"]
            assert schema["properties"]["session_id"]["type"] == "string"
            assert await call(name, item="tea", session_id=None) == count
    hints = {name: tool["annotations"] for name, tool in tools.items() if tool["annotations"]}
    assert {
        name: (each["readOnlyHint"], each["destructiveHint"]) for name, each in hints.items()
    } == {
        "create_session": (False, False),
        "end_session": (False, True),
        "list_sessions": (True, False),
        "fork_session": (False, False),
    }


async def add_async(item: str) -> int:
    return add(item)


async def test_skipped_injected_and_installed_tools_are_left_alone(bare):
    server, sessions = bare.server, bare.sessions
    sessions.install(server)
    sessions.attach(server, skip=["slow_*", lambda tool: tool.description == "Skip me."])
    for name, description in [("slow_add", None), ("other", "Skip me."), ("add", None)]:
        server.tool(name=name, description=description)(lambda: current_session().id)

    @server.tool(name="renamed")
    @sessions.inject(new=True)
    def start(session: Session) -> str:
        return session.id

    async with connect(server) as call:
        assert await arguments_of(call) == {
            "create_session": ["title"],
            "end_session": ["session_id"],
            "slow_add": [],
            "other": [],
            "add": ["session_id"],
            "renamed": [],
        }
        with pytest.raises(ToolFailed):
            await call("slow_add")
        assert await call("renamed") == bare.only_session().session_id


async def test_only_the_authors_word_makes_a_tool_read_only(bare):
    bare.sessions.attach(bare.server, readonly=lambda tool: tool.name == "peek")
    bare.server.tool(name="peek")(lambda item: add(item))
    bare.server.tool(annotations=shop.types.ToolAnnotations(readOnlyHint=True))(add)
    async with connect(bare.server) as call:
        assert await call("add", item="tea") == 1
        with pytest.raises(ToolFailed, match="opened read-only"):
            await call("peek", item="tea")


@pytest.mark.parametrize("outer", ["writes", "reads", "injected"])
@pytest.mark.parametrize("inner", ["add", "injected_add"])
async def test_a_tool_that_calls_another_through_the_server_shares_its_block(bare, outer, inner):
    server, sessions = bare.server, bare.sessions
    sessions.install(server)
    sessions.attach(server, readonly=["reads"])
    server.tool()(add)
    server.tool(name="injected_add")(sessions.inject(add_async))

    async def add_two(fails: bool) -> int:
        for item in ("tea", "jam"):
            await server.call_tool(inner, {"item": item})
        assert not fails
        return len(current_session().state.items)

    server.tool(name=outer)(sessions.inject(add_two) if outer == "injected" else add_two)
    async with connect(server) as call:
        handle = await call.create()
        assert await call(outer, fails=False, session_id=handle) == 2
        with pytest.raises(ToolFailed):
            await call(outer, fails=True, session_id=handle)
    found = bare.only_session()
    assert found.state.items == ["tea", "jam"] * (2 if outer == "reads" else 1)
    assert found.counters["tool_calls"] == 2


async def test_a_nested_call_with_another_handle_gets_that_session(bare):
    server, other = bare.server, bare.store.create()
    bare.sessions.attach(server)
    server.tool()(add)

    @server.tool()
    async def give(item: str) -> int:
        await server.call_tool("add", {"item": item, "session_id": other})
        return len(current_session().state.items)

    async with connect(server) as call:
        assert await call("give", item="tea") == 0
    assert bare.store.snapshot(other).state == Cart(["tea"])


async def test_a_nested_call_that_outlives_the_block_does_not_report_success(bare):
    server, started, may_end, tasks = bare.server, asyncio.Event(), asyncio.Event(), []
    bare.sessions.attach(server)

    @server.tool()
    async def late() -> None:
        items = current_session().state.items
        started.set()
        await may_end.wait()
        items.append("tea")

    @server.tool()
    async def hasty() -> None:
        tasks.append(asyncio.create_task(server.call_tool("late", {})))
        await started.wait()

    await server.call_tool("hasty", {})
    may_end.set()
    with pytest.raises(Exception, match="block has ended"):
        await tasks[0]


@pytest.mark.parametrize("cancel", ["anyio", "asyncio"])
async def test_a_cancelled_def_tool_rolls_back(bare, cancel):
    server, started, may_end = bare.server, threading.Event(), threading.Event()
    bare.sessions.attach(server)
    scope = anyio.CancelScope()

    @server.tool()
    def slow() -> None:
        add("half done")
        started.set()
        may_end.wait(30)

    async def call():
        with scope:
            await server.call_tool("slow", {})

    task = asyncio.create_task(call())
    await asyncio.to_thread(started.wait)
    (scope if cancel == "anyio" else task).cancel()
    await asyncio.sleep(0)
    may_end.set()
    await asyncio.wait([task])
    assert scope.cancelled_caught or task.cancelled()
    assert bare.only_session().state == Cart()


async def test_a_nested_client_does_not_make_an_anonymous_caller_local(bare, framework):
    server = bare.server
    bare.sessions.attach(server)
    server.tool()(add)

    @server.tool()
    async def relay() -> str:
        async with connect(server) as call:
            (outcome,) = await asyncio.gather(call("add", item="tea"), return_exceptions=True)
        return str(outcome)

    if framework == "sdk" and not IS_NEWER:
        server.settings.stateless_http = True
    async with serving(shop.http_app(framework, server, "stateless")) as url, connect(url) as call:
        assert "Call create_session" in await call("relay")
    assert bare.store.session_count() == 0


async def test_open_in_an_attached_tool_is_the_same_block(bare):
    bare.sessions.attach(bare.server)

    @bare.server.tool()
    async def by_hand(ctx: bare.adapter.context_type) -> int:
        async with bare.sessions.open(ctx) as session:
            session.state.items.append("tea")
        return add("jam")

    async with connect(bare.server) as call:
        assert await call("by_hand", session_id=bare.store.create()) == 2


async def test_a_parameter_of_the_tools_own_is_never_taken_for_the_id(bare, caplog):
    bare.sessions.attach(bare.server)

    @bare.server.tool()
    def browser(session_id: str, asks: bool) -> str:
        return current_session().id if asks else session_id

    async with connect(bare.server) as call:
        await call.tools()
        assert await call("browser", session_id="tab-1", asks=False) == "tab-1"
        with pytest.raises(ToolFailed, match="parameter session_id of its own"):
            await call("browser", session_id="tab-1", asks=True)
    assert "browser gets no session" in caplog.text


async def test_without_handles_a_tool_gains_no_argument(framework):
    bare = Bare(framework, identify=[by_project])
    bare.sessions.attach(bare.server)
    bare.server.tool()(add)
    async with connect(bare.server) as call:
        assert await arguments_of(call) == {"add": ["item"]}
        assert [await call("add", item="tea") for _ in range(2)] == [1, 2]


async def test_two_adapters_can_divide_a_server(framework):
    carts = Bare(framework, noun="cart", identify=[by_handle])
    wishes = SessionStore(state=Cart)
    carts.sessions.attach(carts.server, skip="wish")
    carts.adapter(wishes, noun="list").attach(carts.server, skip="add")
    carts.server.tool()(add)
    carts.server.tool(name="wish")(add_async)
    async with connect(carts.server) as call:
        assert await arguments_of(call) == {
            "create_cart": ["title"],
            "end_cart": ["cart_id"],
            "create_list": ["title"],
            "end_list": ["list_id"],
            "add": ["item", "cart_id"],
            "wish": ["item", "list_id"],
        }
        assert await call("add", item="tea", cart_id=carts.store.create()) == 1
        assert await call("wish", item="tea", list_id=wishes.create(Cart(["jam"]))) == 2


async def test_a_session_error_keeps_its_text_and_a_backends_details_stay_in_the_log(bare):
    bare.sessions.attach(bare.server)

    def broken() -> str:
        raise BackendError("Cannot use /srv/carts.db")

    bare.server.tool()(broken)
    bare.server.resource("shop://broken", name="broken")(lambda: broken())
    bare.server.prompt(name="broken")(lambda: broken())
    async with connect(bare.server) as call:
        for failing in (call("broken"), call.read("shop://broken"), call.prompt("broken")):
            with pytest.raises(Exception, match="storage is unavailable") as caught:
                await failing
            assert "/srv" not in str(caught.value)


async def test_a_def_tool_that_waits_for_its_own_session_is_told_at_once(bare):
    bare.sessions.attach(bare.server)
    bare.server.tool(name="end")(lambda: bare.store.delete(current_session().id))
    async with connect(bare.server) as call:
        with pytest.raises(ToolFailed, match="wait for itself"):
            await call("end")


@pytest.mark.long
@pytest.mark.parametrize("way", ["inject", "attach"])
async def test_200_slow_def_tools_delay_neither_a_writer_nor_another_session(bare, way):
    server, sessions = bare.server, bare.sessions
    started, may_end = threading.Semaphore(0), threading.Event()

    def slow() -> int:
        started.release()
        assert may_end.wait(60)
        with current_session().edit():
            return add("late")

    def quick() -> int:
        return add("tea")

    if way == "attach":
        sessions.attach(server, readonly="slow")
    server.tool()(sessions.inject(readonly=True)(slow) if way == "inject" else slow)
    server.tool()(sessions.inject(quick) if way == "inject" else quick)
    busy, other = bare.store.create(), bare.store.create()
    async with connect(server) as call:
        await call.tools()
        waiting = asyncio.gather(*(call("slow", session_id=busy) for _ in range(200)))
        try:
            for _ in range(200):
                assert await asyncio.to_thread(started.acquire, timeout=30)
            assert [await call("quick", session_id=each) for each in (busy, other)] == [1, 1]
        finally:
            may_end.set()
        assert sorted(await waiting) == list(range(2, 202))


@pytest.mark.parametrize("options", [{"skip": 7}, {"readonly": True}, {"skip": [add_async]}])
def test_a_bad_choice_of_tools_is_named(bare, options):
    with pytest.raises(TypeError, match=next(iter(options))):
        bare.sessions.attach(bare.server, **options)


def test_attaching_twice_or_to_the_wrong_server_is_refused(bare, framework):
    bare.sessions.attach(bare.server)
    with pytest.raises(ValueError, match="attached already"):
        bare.sessions.attach(bare.server)
    other = shop.new_server("sdk" if framework == "fastmcp" else "fastmcp")[0]
    for server in (other, shop.low_level(bare.store), {}):
        with pytest.raises(TypeError, match=r"attach\(\) needs"):
            bare.sessions.attach(server)
