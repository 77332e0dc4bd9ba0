"""Real callers over HTTP never reach each other's sessions."""

import asyncio
import json
import urllib.request

import pytest
from support.clients import MODERN, NEWEST, ToolFailed, connect
from support.processes import on
from support.shop import IS_NEWER

FRAMEWORKS = ["sdk", "fastmcp"]
LONG = "0123456789abcdef0123456789abcdef"


def post_add(url, headers, meta):
    """Call `add` as no well-behaved client would, and return the reply's text."""
    params = {"name": "add", "arguments": {"item": "tea"}, "_meta": meta}
    body = json.dumps(
        {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    ).encode()
    headers = {
        "content-type": "application/json",
        "accept": "application/json, text/event-stream",
        **headers,
    }
    with urllib.request.urlopen(urllib.request.Request(url, body, headers)) as reply:
        return reply.read().decode()


@pytest.mark.parametrize("framework", [*FRAMEWORKS, "lowlevel"])
@pytest.mark.parametrize(
    ("transport", "modern"), [("stateless", False), *([("stateful", True)] if IS_NEWER else [])]
)
def test_a_made_up_transport_id_identifies_nobody(url_of, framework, transport, modern):
    url, headers, meta = url_of(framework, transport), {}, {}
    if modern:
        headers = {"mcp-protocol-version": MODERN, "mcp-method": "tools/call", "mcp-name": "add"}
        meta = {
            "io.modelcontextprotocol/protocolVersion": MODERN,
            "io.modelcontextprotocol/clientCapabilities": {},
        }
    assert "Call create_session" in post_add(url, headers | {"mcp-session-id": LONG}, meta)
    assert "Call create_session" in post_add(f"{url}?session_id={LONG}", headers, meta)
    assert "Call create_session" in post_add(url, headers, meta | {"threadId": "1"})


@pytest.mark.parametrize("framework", FRAMEWORKS)
@pytest.mark.parametrize("transport", ["stateful", "sse"])
async def test_each_protocol_session_has_its_own_and_a_second_id_voids_it(
    url_of, framework, transport
):
    url = url_of(framework, transport)
    async with connect(url) as first, connect(url) as second:
        assert [
            await call("add", {"threadId": "1"}, item="tea") for call in (first, second, first)
        ] == [1, 1, 2]
    forged = (
        connect(url, headers={"mcp-session-id": LONG})
        if transport == "sse"
        else connect(f"{url}?session_id={LONG}")
    )
    async with forged as call:
        with pytest.raises(ToolFailed, match="Call create_session"):
            await call("add", item="tea")


@pytest.mark.parametrize("front", ["proxy", "mount"])
async def test_a_caller_behind_an_in_process_front_is_not_local(url_of, front):
    async with connect(url_of("fastmcp", "stateless", "--front", front)) as call:
        with pytest.raises(ToolFailed, match="Call create_session"):
            await call("add", item="tea")
        assert await call("add", item="tea", session_id=await call.create()) == 1


@pytest.mark.long
@on("redis")
async def test_two_workers_on_one_redis_lose_nothing_and_keep_users_apart(place, url_of):
    options = ("--backend", place.url, "--namespace", place.namespace, "--signs-in")
    urls = [url_of(framework, "stateless", *options) for framework in FRAMEWORKS]

    def user(name, worker):
        return connect(urls[worker], mode=NEWEST, headers={"authorization": f"Bearer {name}"})

    async with user("ann", 0) as one, user("ann", 1) as two:
        handle, conversation = await one.create(), {"threadId": LONG}
        adds = (call("add_slowly", item="tea", session_id=handle) for call in (one, two) * 100)
        assert sorted(await asyncio.gather(*adds)) == list(range(1, 201))
        await one("add", conversation, item="private")
        for worker in (0, 1):
            async with user("bob", worker) as bob:
                for tool in ("receipt", "end_session"):
                    with pytest.raises(ToolFailed, match="is unknown"):
                        await bob(tool, session_id=handle)
                assert await bob("receipt", conversation) == {"items": [], "owner": "tests|bob"}
                await bob("end_session", conversation)
                assert await bob("list_sessions") == {"session_ids": [], "details": [], "more": 0}
        assert await two("receipt", conversation) == {"items": ["private"], "owner": "tests|ann"}
        assert (await two("list_sessions"))["session_ids"] == [handle]
