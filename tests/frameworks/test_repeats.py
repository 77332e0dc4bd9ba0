"""A call that is sent again is applied once, on real frameworks and over two workers."""

import asyncio
import itertools
import json
from datetime import UTC, datetime
from urllib.parse import urlsplit
from uuid import uuid4

import pytest
from mcp import types
from pydantic import BaseModel, Field
from support import shop
from support.clients import NEWEST, ToolFailed, connect
from support.shop import Cart, Receipt

from sessionkit import SessionStore, current_session


class Order(BaseModel):
    tags: set[str]
    due: datetime
    number: str = Field(default_factory=lambda: uuid4().hex)


def results(run):
    """Tools whose results differ with each run."""

    def number() -> int:
        return run()

    def model() -> Receipt:
        return Receipt(items=[str(run())], owner=None)

    def models() -> list[Receipt]:
        return [model(), model()]

    async def moment() -> datetime:
        return datetime.fromtimestamp(run(), UTC)

    def untyped():
        return {"at": datetime.fromtimestamp(run(), UTC), "pair": (1, 2)}

    def picture():
        return types.ImageContent(type="image", data=f"QUJ{run() % 10}", mimeType="image/png")

    def nothing() -> None:
        run()

    def long() -> str:
        return f"{run()}" + "x" * 60_000

    return [number, model, models, moment, untyped, picture, nothing, long]


@pytest.fixture(params=["inject", "attach"])
def offer(request, framework):
    """Register tools in one of the two ways. `offer.server` has them."""
    server, adapter = shop.new_server(framework)
    sessions = adapter(SessionStore(state=Cart), replay=True)
    if request.param == "attach":
        sessions.attach(server, skip="thrice")

    def offer(tool):
        server.tool()(sessions.inject(tool) if request.param == "inject" else tool)
        return tool

    offer.server = server
    return offer


async def test_every_kind_of_result_comes_back_the_same(offer):
    runs = itertools.count(1)
    tools = [offer(each) for each in results(lambda: next(runs))]
    async with connect(offer.server, mode=NEWEST) as call:
        for tool in tools:
            first = await call.client.call_tool(tool.__name__, {}, meta={"callId": "same"})
            before = next(runs)
            again = await call.client.call_tool(tool.__name__, {}, meta={"callId": "same"})
            assert not first.model_dump(by_alias=True)["isError"]
            assert (again, next(runs)) == (first, before + 1), tool.__name__


async def test_a_repeat_is_known_by_what_the_client_sent(offer):
    @offer
    def place(order: Order) -> int:
        current_session().state.items.append(order.number)
        return len(current_session().state.items)

    order = {"tags": ["a", "b"], "due": "2026-01-01T00:00:00Z"}
    async with connect(offer.server) as call:
        orders = [order, dict(reversed(order.items())), order | {"tags": ["a"]}]
        assert [await call("place", {"callId": "1"}, order=each) for each in orders] == [1, 1, 2]


async def test_a_default_that_is_new_each_time_hides_no_repeat(offer):
    @offer
    def place(number: str = Field(default_factory=lambda: uuid4().hex)) -> int:
        current_session().state.items.append(number)
        return len(current_session().state.items)

    async with connect(offer.server) as call:
        assert [await call("place", {"callId": "1"}) for _ in range(2)] == [1, 1]


async def test_the_repeat_of_a_huge_result_is_told_that_it_took_effect(offer):
    runs = []

    @offer
    def huge() -> str:
        runs.append(1)
        return "x" * 70_000

    async with connect(offer.server) as call:
        assert len(await call("huge", {"callId": "1"})) == 70_000
        with pytest.raises(ToolFailed, match="already took effect"):
            await call("huge", {"callId": "1"})
    assert runs == [1]


async def test_equal_calls_that_one_request_makes_are_no_repeats_of_each_other(offer, framework):
    context_type = shop.new_server(framework)[1].context_type

    @offer
    def add() -> int:
        current_session().state.items.append("tea")
        return len(current_session().state.items)

    @offer.server.tool()
    async def thrice(ctx: context_type) -> None:
        passed = [ctx] if framework == "sdk" and shop.IS_NEWER else []
        await offer.server.call_tool("add", {}, *passed)
        await asyncio.gather(*(offer.server.call_tool("add", {}, *passed) for _ in range(2)))

    async with connect(offer.server) as call:
        for _ in range(2):
            await call("thrice", {"callId": "1"})
        assert await call("add") == 4


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    return f"sqlite:///{tmp_path_factory.mktemp('workers')}/carts.db"


@pytest.fixture(scope="module")
def workers(database, url_of):
    """One worker on each framework, with one database."""
    options = ("stateless", "--front", "attached", "--backend", database)
    return [url_of(framework, *options) for framework in ("sdk", "fastmcp")]


@pytest.mark.long
async def test_200_parallel_calls_over_two_workers_lose_nothing(workers):
    async with connect(workers[0], mode=NEWEST) as one, connect(workers[1], mode=NEWEST) as two:
        handle = await one.create()
        calls = itertools.product((one, two), ("add", "add_slowly") * 50)
        counts = await asyncio.gather(*(c(tool, item="a", session_id=handle) for c, tool in calls))
    assert sorted(counts) == list(range(1, 201))


async def send_through_a_cut_stream(url, params):
    """Send a call, and lose the connection just as its result comes."""
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    address = urlsplit(url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(
        f"POST /mcp HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Type: application/json\r\n"
        "Accept: application/json, text/event-stream\r\n"
        f"Content-Length: {len(body)}\r\n\r\n{body}".encode()
    )
    await reader.readuntil(b'"result"')
    writer.transport.abort()


@pytest.mark.parametrize("first", [0, 1])
async def test_a_call_whose_stream_was_cut_is_applied_once(workers, database, first):
    meta = {"claudecode/toolUseId": f"toolu_{first}"}
    with SessionStore(state=Cart, backend=database) as store:
        arguments = {"item": "tea", "session_id": store.create()}
        params = {"name": "add", "arguments": arguments, "_meta": meta}
        await send_through_a_cut_stream(workers[first], params)
        restarted = shop.attached(["sdk", "fastmcp"][first], store)
        for target in (*workers, restarted):
            async with connect(target, mode=NEWEST) as call:
                assert await call("add", meta, **arguments) == 1
        assert store.snapshot(arguments["session_id"]).state == Cart(["tea"])


@pytest.mark.parametrize("first", [0, 1])
async def test_a_repeat_that_comes_while_the_call_runs_waits_for_its_result(workers, first):
    async with connect(workers[first]) as one, connect(workers[1 - first]) as two:
        given = {"meta": {"idempotencyKey": "k"}, "session_id": await one.create()}
        calls = [asyncio.create_task(one("wait_at_gate", **given))]
        await one("work_gate", opened=False)
        calls += [asyncio.create_task(call("wait_at_gate", **given)) for call in (one, two)]
        for call in (one, two):  # The repeats travel ahead of these.
            await call("opening_hours")
        await one("work_gate", opened=True)
        assert await asyncio.gather(*calls) == [1, 1, 1]
