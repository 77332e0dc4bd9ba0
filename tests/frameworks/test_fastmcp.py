"""What only FastMCP has: mounting, response caches, several sign-in providers, inline tools."""

import threading

import pytest
from fastmcp import FastMCP
from fastmcp.server.auth import AccessToken, JWTVerifier, MultiAuth, TokenVerifier
from fastmcp.server.auth.providers.jwt import RSAKeyPair
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from fastmcp.tools import Tool
from support.clients import ToolFailed, connect, serving
from support.shop import IS_NEWER, new_server

from sessionkit import Session, SessionStore, current_session

SessionAdapter = new_server("fastmcp")[1]


def count() -> int:
    state = current_session().state
    state["n"] = state.get("n", 0) + 1
    return state["n"]


def tool(server, name, function=count, **options):
    server.add_tool(Tool.from_function(function, name=name, **options))


async def test_mounted_tools_are_covered_unless_they_have_a_session_already():
    store = SessionStore()
    sessions = SessionAdapter(store)
    server, plain, deeper, attached = (FastMCP(name) for name in "abcd")
    sessions.attach(server)
    sessions.attach(attached, skip="skipped")
    sessions.install(deeper)
    tool(plain, "count")
    tool(deeper, "injected", sessions.inject(count))
    tool(attached, "count")
    tool(attached, "skipped", lambda: "skipped")
    plain.mount(deeper, namespace="deep")
    server.mount(plain, namespace="plain")
    server.mount(attached, namespace="own")
    async with connect(server) as call:
        tools = await call.tools()
        assert {
            name
            for name, each in tools.items()
            if "session_id" not in each["inputSchema"]["properties"]
        } == {
            "create_session",
            "own_create_session",
            "plain_deep_create_session",
            "own_skipped",
        }
        given = await call("plain_deep_create_session")
        names = ["plain_count", "plain_deep_injected", "own_count"]
        assert [await call(name, **given) for name in names] == [1, 2, 3]
        assert await call("own_skipped") == "skipped"
    assert store.session_count() == 1
    assert store.snapshot(given["session_id"]).counters == {"tool_calls": 3}


async def test_each_version_of_a_tool_is_judged_by_itself():
    server, sessions = FastMCP("versions"), SessionAdapter(SessionStore())
    sessions.attach(server)
    tool(server, "count", version="1")
    tool(server, "count", sessions.inject(count), version="2")
    given = {"session_id": sessions.store.create()}
    async with connect(server) as call:
        metas = [None, {"fastmcp": {"version": "1"}}, {"fastmcp": {"version": "2"}}]
        assert [await call("count", meta, **given) for meta in metas] == [1, 2, 3]


@pytest.mark.parametrize("place_of_cache", ["before", "after", "in front"])
async def test_a_response_cache_keeps_nothing_that_came_from_a_session(place_of_cache):
    front = server = FastMCP("cached")
    sessions, runs = SessionAdapter(SessionStore()), []
    if place_of_cache == "before":
        server.add_middleware(ResponseCachingMiddleware())
    sessions.install(server)
    sessions.attach(server, skip="expensive")
    if place_of_cache == "in front":
        front = FastMCP("front")
        front.mount(server)
    if place_of_cache != "before":
        front.add_middleware(ResponseCachingMiddleware())
    tool(server, "count")
    tool(server, "injected", sessions.inject(count))
    tool(server, "expensive", lambda: runs.append(1) or len(runs))
    server.resource("count://now")(lambda: str(current_session().state["n"]))
    server.prompt(name="now")(lambda: str(current_session().state["n"]))
    async with connect(front) as call:
        for number in (2, 4):
            assert [await call("count"), await call("injected")] == [number - 1, number]
            assert await call.read("count://now") == await call.prompt("now") == str(number)
            assert await call("expensive") == 1
            create = (await call.tools())["create_session"]
            assert "session_id" not in create["inputSchema"]["properties"]
        assert await call.create() != await call.create()


async def test_run_in_thread_false_is_honoured():
    server, sessions = FastMCP("inline"), SessionAdapter(SessionStore())
    sessions.attach(server)

    @server.tool(run_in_thread=False)
    @sessions.inject
    def decorated(session: Session) -> int:
        return threading.get_ident()

    tool(server, "added", sessions.inject(lambda: threading.get_ident()), run_in_thread=False)
    tool(server, "attached", lambda: threading.get_ident(), run_in_thread=False)
    tool(server, "usual", sessions.inject(lambda: threading.get_ident()))
    async with connect(server) as call:
        threads = [await call(name) for name in ("decorated", "added", "attached", "usual")]
    assert [each == threading.get_ident() for each in threads] == [True, True, True, False]


async def test_an_injected_method_can_carry_fastmcps_own_decorator():
    from fastmcp.tools import tool as marked

    server, sessions = FastMCP("methods"), SessionAdapter(SessionStore())

    class Till:
        step = 5

        @marked(name="renamed")
        @sessions.inject
        def step_up(self, session: Session) -> int:
            return count() * self.step

    sessions.attach(server)
    server.add_tool(Till().step_up)
    async with connect(server) as call:
        assert [await call("renamed") for _ in range(2)] == [5, 10]


class GitHub(TokenVerifier):
    """Like FastMCP's own verifier for GitHub, it gives a subject and no issuer."""

    async def verify_token(self, token):
        if token != type(self).__name__:
            return None
        return AccessToken(token=token, client_id="app", scopes=[], claims={"sub": "1042"})


class Google(GitHub):
    pass


async def owners(auth, *tokens, mounted=False, **options):
    server, inner = FastMCP("front", auth=auth), FastMCP("inner")
    server.mount(inner)
    sessions = SessionAdapter(SessionStore(), **options)
    tool(inner if mounted else server, "owner", sessions.inject(lambda: current_session().owner))
    found = []
    async with serving(server.http_app(stateless_http=True)) as url:
        for token in tokens:
            async with connect(url, headers={"authorization": f"Bearer {token}"}) as call:
                try:
                    found.append(await call("owner", {"threadId": "1"}))
                except ToolFailed as refusal:
                    found.append(refusal)
    return found


@pytest.mark.parametrize(("mounted", "nested"), [(False, False), (True, False), (False, True)])
async def test_one_subject_at_two_providers_is_two_owners_or_is_refused(mounted, nested):
    auth = MultiAuth(verifiers=[GitHub(), Google()])
    auth = MultiAuth(verifiers=[auth]) if nested else auth
    first, second, again = await owners(auth, "GitHub", "Google", "GitHub", mounted=mounted)
    if IS_NEWER:
        assert first == again != second and first.endswith("|1042")
    else:
        assert all("pass owner=" in str(each) for each in (first, second))


async def test_an_owner_function_settles_it():
    auth = MultiAuth(verifiers=[GitHub(), Google()])
    found = await owners(auth, "GitHub", "Google", owner=lambda caller: caller.token.token)
    assert found == ["GitHub", "Google"]


async def test_owners_stay_as_they_are_where_nobody_can_be_confused():
    keys = RSAKeyPair.generate()
    with_issuer = JWTVerifier(public_key=keys.public_key, issuer="https://id.example")
    token = keys.create_token(subject="1042", issuer="https://id.example")
    assert await owners(GitHub(), "GitHub") == ["|1042"]
    found = await owners(MultiAuth(verifiers=[with_issuer, GitHub()]), "GitHub", token)
    assert found == ["|1042", "https://id.example|1042"]
