"""What only SDK 2 and FastMCP 4 can do."""

from datetime import UTC, datetime, timedelta

import fastmcp
import pytest
from fastmcp_tasks import TasksExtension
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
    placed: datetime | None = None
    quantities: dict[int, int] = Field(default_factory=dict, alias="q")


def test_state_can_be_a_pydantic_model():
    store, order = SessionStore(state=Order), Order(placed=datetime(2026, 1, 1, tzinfo=UTC), q={1: 2})
    handle = store.create(order)
    with pytest.raises(StateError, match=r"state\.placed"), store.open(handle) as session:
        session.state.placed = "soon"
    assert store.snapshot(handle).state == order
