"""What only SDK 2 and FastMCP 4 can do."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import fastmcp
import fastmcp.dependencies
import pytest
from fastmcp_tasks import TasksExtension
from mcp.server.mcpserver import Resolve
from pydantic import BaseModel, Field
from support import shop
from support.clients import MODERN, connect, stdio

from sessionkit import Session, SessionStore, StateError


@pytest.mark.parametrize("framework", ["sdk", "fastmcp"])
async def test_a_round_that_asks_for_input_is_applied_once(framework):
    async with connect(stdio("-m", "support.shop", framework, "stdio"), mode=MODERN) as call:
        assert [await call("add_if_confirmed", item="tea") for _ in range(2)] == [1, 2]


async def test_a_background_task_on_no_transport_is_not_local():
    server, adapter = shop.new_server("fastmcp")
    server.add_extension(TasksExtension())
    sessions = adapter(SessionStore())

    @server.tool(task=fastmcp.utilities.tasks.TaskConfig(poll_interval=timedelta(milliseconds=20)))
    @sessions.inject
    async def name(session: Session) -> str:
        return session.id

    handle = sessions.store.create()
    async with fastmcp.Client(server) as client:
        assert (await client.call_tool("name", {"session_id": handle})).data == handle
        with pytest.raises(Exception, match="Call create_session"):
            await client.call_tool("name")


class Order(BaseModel):
    total: float = 0
    note: Any = None
    placed: datetime | None = None
    quantities: dict[int, int] = Field(default_factory=dict, alias="q")


def test_state_can_be_a_pydantic_model():
    store, order = SessionStore(state=Order), Order(placed=datetime(2026, 1, 1, tzinfo=UTC), q={1: 2})
    handle = store.create(order)
    with pytest.raises(StateError, match=r"state\.placed"), store.open(handle) as session:
        session.state.placed = "soon"
    with pytest.raises(StateError, match=r"state\.note"), store.open(handle) as session:
        session.state.note = order.placed
    assert store.snapshot(handle).state == order


@pytest.mark.parametrize("framework", ["sdk", "fastmcp"])
async def test_parameters_that_the_framework_fills_pass_through(framework):
    server, adapter = shop.new_server(framework)

    def resolved(session: Session, rate: Annotated[int, Resolve(lambda: 7)]) -> int:
        return rate + session.is_new

    def dependent(session: Session, rate: int = fastmcp.dependencies.Depends(lambda: 7)) -> int:
        return rate + session.is_new

    server.tool(name="price")(adapter(SessionStore()).inject(resolved if framework == "sdk" else dependent))
    async with connect(server, mode=MODERN) as call:
        assert (list((await call.tools())["price"]["inputSchema"]["properties"]), await call("price")) == (
            ["session_id"],
            8,
        )
