"""Decorators, middleware and transforms between the client and a tool lose no update."""

import asyncio
import copy
import functools
import uuid
from contextvars import ContextVar

import attrs
import pytest
from fastmcp import Client, FastMCP
from fastmcp.experimental.transforms.code_mode import CodeMode
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from fastmcp.server.transforms import ResourcesAsTools, ToolTransform, Transform
from fastmcp.tools.tool_transform import ToolTransformConfig
from support.clients import connect
from support.default_shop import Around, Shop, add, both_ways

from sessionkit.adapters import by_user


@pytest.mark.parametrize("at_once", [False, True])
async def test_a_decorator_may_call_its_tool_several_times(framework, at_once):
    shop = Shop(framework, "inject")
    one = shop.sessions.inject(add)

    @shop.server.tool()
    @functools.wraps(one)
    async def each(**arguments):
        calls = [one(**arguments | {"item": item}) for item in ("tea", "tea", "jam")]
        return max(await asyncio.gather(*calls) if at_once else [await call for call in calls])

    async with connect(shop.server) as call:
        assert await call("add", **shop.cart) == 3
    assert sorted(shop.items) == ["jam", "tea", "tea"]


@both_ways
async def test_middleware_may_call_a_tool_again_with_other_arguments(way):
    async def one_by_one(context, call_next):
        for item in context.message.arguments["item"].split():
            context.message.arguments["item"] = item
            result = await call_next(context)
        return result

    shop = Shop(way=way)
    shop.server.add_middleware(Around(one_by_one))
    shop.tool(add)
    async with connect(shop.server) as call:
        assert await call("add", item="tea jam", **shop.cart) == 2
    assert shop.items == ["tea", "jam"]


@both_ways
@pytest.mark.parametrize("mounted", [False, True])
async def test_a_renamed_tool_takes_its_handle_and_rolls_back_with_the_middleware(way, mounted):
    async def refuse_jam(context, call_next):
        result = await call_next(context)
        if context.message.arguments["item"] == "jam":
            raise RuntimeError("Not allowed.")
        return result

    shop = Shop(way=way)
    shop.tool(add)
    front = FastMCP("front") if mounted else shop.server
    if mounted:
        front.mount(shop.server, tool_names={"add": "plus"})
    else:
        front.add_transform(ToolTransform({"add": ToolTransformConfig(name="plus")}))
    front.add_middleware(Around(refuse_jam))
    async with connect(front) as call:
        assert await call("plus", item="tea", **shop.cart) == 1
        with pytest.raises(Exception, match=r"Not allowed|Internal"):
            await call("plus", item="jam", **shop.cart)
    assert shop.items == ["tea"]


class Script:
    """Stands for a sandbox. Its code is the names of tools."""

    async def run(self, code, *, inputs=None, external_functions=None):
        return [await external_functions["call_tool"](name, {}) for name in code.split()]


async def test_the_tools_that_transforms_make_hold_no_session():
    shop = Shop(identify=[by_user], owner=lambda _: "ann")
    shop.sessions.install(shop.server, tools=["end"])
    shop.tool(add)
    shop.server.resource("shop://hours")(lambda: "9 to 5")
    shop.server.add_transform(ResourcesAsTools(shop.server))
    shop.server.add_transform(CodeMode(sandbox_provider=Script()))
    async with connect(shop.server) as call:
        await call("execute", code="add add end_session add")
        (info,) = (own := shop.store.for_owner("ann")).list_sessions()
        assert own.snapshot(info.session_id).state.items == ["tea"]
        async with own.open(info.session_id):
            await asyncio.wait_for(call("execute", code="list_resources"), 10)


async def test_a_call_that_middleware_has_given_up_leaves_no_lock():
    is_waiting, attempts = asyncio.Event(), []

    async def give_up(context, call_next):
        attempts.append(asyncio.ensure_future(call_next(context)))
        await is_waiting.wait()
        raise RuntimeError("Too slow.")

    shop = Shop(way="inject", owner=lambda _: is_waiting.set())
    shop.server.add_middleware(Around(give_up))
    shop.tool(add)
    async with connect(shop.server) as call:
        async with shop.store.open(shop.cart["session_id"]):
            with pytest.raises(Exception, match=r"Too slow|Internal"):
                await call("add", **shop.cart)
        await asyncio.gather(*attempts, return_exceptions=True)
    with shop.store.open(shop.cart["session_id"], timeout=0) as session:
        assert session.state.items == []


async def test_a_caller_may_be_copied_and_changed(framework):
    shop = Shop(framework, None)

    class Remote(shop.adapter):
        def caller(self, ctx):
            return attrs.evolve(copy.deepcopy(super().caller(ctx)), local=False)

    one = Remote(shop.store).inject(add)
    shop.server.tool()(one)

    @shop.server.tool()
    async def twice(ctx: shop.adapter.context_type) -> int:
        return [await one(sessionkit_context=ctx, **shop.cart) for _ in range(2)][-1]

    async with connect(shop.server) as call:
        assert await call("twice", meta={"idempotencyKey": str(uuid.uuid4())}) == 2


async def test_a_server_without_sessions_works_as_before():
    tenant = ContextVar("tenant")

    async def sign_in(context, call_next):
        tenant.set("acme")
        return await call_next(context)

    class ByTenant(Transform):
        async def get_tool(self, name, call_next, *, version=None):
            return await call_next(name, version=version) if tenant.get() else None

    Shop()
    server = FastMCP("other", middleware=[ResponseCachingMiddleware(), Around(sign_in)])
    server.add_transform(ByTenant())
    server.tool(lambda: "hello", name="greet")
    async with Client(server) as client:
        assert [tool.name for tool in await client.list_tools()] == ["greet"]
        assert (await client.call_tool("greet")).content[0].text == "hello"
