"""What only SDK 2 and FastMCP 4 can do."""

import itertools
from datetime import UTC, datetime
from importlib import import_module
from typing import Annotated, Any

import fastmcp
import fastmcp.dependencies
import pytest
from mcp import types
from mcp.server.mcpserver import Resolve
from pydantic import BaseModel, Field
from support import shop
from support.clients import MODERN, connect, serving, stdio

from sessionkit import Session, SessionStore, StateError, current_session


@pytest.mark.parametrize("framework", ["sdk", "fastmcp"])
async def test_a_round_that_asks_for_input_is_applied_once(framework):
    async with connect(stdio("-m", "support.shop", framework, "stdio"), mode=MODERN) as call:
        assert [await call("add_if_confirmed", item="tea") for _ in range(2)] == [1, 2]


@pytest.mark.parametrize("framework", ["sdk", "fastmcp"])
async def test_an_attached_tool_that_asks_for_input_is_applied_once(framework):
    server, adapter = shop.new_server(framework)
    sessions = adapter(SessionStore(), replay=True)
    sessions.attach(server)

    @server.tool()
    async def confirm(ctx: adapter.context_type):
        state = current_session().state
        state["rounds"] = state.get("rounds", 0) + 1
        if ctx.input_responses:
            return state["rounds"]
        schema = {"type": "object", "properties": {}}
        question = types.ElicitRequestFormParams(message="Sure?", requestedSchema=schema)
        return types.InputRequiredResult(inputRequests={"ok": types.ElicitRequest(params=question)})

    app = shop.http_app(framework, server, "stateless")
    async with serving(app) as url, connect(url, mode=MODERN) as call:
        metas = [{"callId": each} for each in "aab"]
        given = {"session_id": sessions.store.create()}
        assert [await call("confirm", meta, **given) for meta in metas] == [1, 1, 2]


@pytest.mark.parametrize("framework", ["sdk", "fastmcp"])
async def test_what_the_framework_fills_in_does_not_hide_a_repeat(framework):
    server, adapter = shop.new_server(framework)
    tickets = itertools.count(1)

    def next_ticket():
        return next(tickets)

    def resolved(ticket: Annotated[int, Resolve(next_ticket)]) -> int:
        return ticket

    def dependent(ticket: int = fastmcp.dependencies.Depends(next_ticket)) -> int:
        return ticket

    sessions = adapter(SessionStore(), replay=True)
    server.tool(name="take")(sessions.inject(resolved if framework == "sdk" else dependent))
    async with connect(server, mode=MODERN) as call:
        assert [await call("take", {"callId": "a"}) for _ in range(2)] == [1, 1]


@pytest.mark.parametrize("user", [None, "ann"])
async def test_a_background_task_has_its_submitters_sessions_and_is_not_local(url_of, user):
    import_module("fastmcp_tasks")  # Teaches the client to follow tasks.
    url = url_of("fastmcp", "stateless", "--front", "tasks", *["--signs-in"] * bool(user))
    async with fastmcp.Client(url, auth=user) as client:
        handle = (await client.call_tool("create_session")).data
        assert (await client.call_tool("owner", handle)).data == str(user and f"tests|{user}")
        with pytest.raises(Exception, match="Call create_session"):
            await client.call_tool("owner")
        assert (await client.call_tool("undecorated", handle | {"asks": False})).data == "done"
        with pytest.raises(Exception, match=r"background tasks need @sessions\.inject"):
            await client.call_tool("undecorated", handle | {"asks": True})


class Order(BaseModel):
    total: float = 0
    note: Any = None
    placed: datetime | None = None
    quantities: dict[int, int] = Field(default_factory=dict, alias="q")


def test_state_can_be_a_pydantic_model():
    store, order = (
        SessionStore(state=Order),
        Order(placed=datetime(2026, 1, 1, tzinfo=UTC), q={1: 2}),
    )
    handle = store.create(order)
    with pytest.raises(StateError, match=r"state\.placed"), store.open(handle) as session:
        session.state.placed = "soon"
    with pytest.raises(StateError, match=r"state\.note"), store.open(handle) as session:
        session.state.note = object()
    assert store.snapshot(handle).state == order


@pytest.mark.parametrize("framework", ["sdk", "fastmcp"])
async def test_parameters_that_the_framework_fills_pass_through(framework):
    server, adapter = shop.new_server(framework)

    def resolved(session: Session, rate: Annotated[int, Resolve(lambda: 7)]) -> int:
        return rate + session.is_blank

    def dependent(session: Session, rate: int = fastmcp.dependencies.Depends(lambda: 7)) -> int:
        return rate + session.is_blank

    server.tool(name="price")(
        adapter(SessionStore()).inject(resolved if framework == "sdk" else dependent)
    )
    async with connect(server, mode=MODERN) as call:
        assert (
            list((await call.tools())["price"]["inputSchema"]["properties"]),
            await call("price"),
        ) == (
            ["session_id"],
            8,
        )
