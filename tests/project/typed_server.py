"""Checked by mypy, never run. Each `type: ignore` marks a mistake that must be caught."""

from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import Any, TypedDict, assert_type

from attrs import define
from fastmcp import Context, FastMCP

from sessionkit import Ended, Session, SessionConfig, SessionStore, Turn, require
from sessionkit.adapters import by_handle, by_user
from sessionkit.adapters.fastmcp import SessionAdapter


@define
class Work:
    path: Path | None = None


def on_end(ended: Ended[Work]) -> None:
    assert_type(ended.state, Work | None)


server = FastMCP("typed")
store = SessionStore(SessionConfig(ttl=60), state=Work, on_end=on_end)
sessions = SessionAdapter(
    store, identify=(by_handle, by_user, lambda caller: caller.headers.get("x-id"))
)


@store.live
def text(session: Session[Work], path: Path) -> Iterator[str]:
    yield path.read_text()


@store.live(max_live=8)
async def size(session: Session[Work]) -> AsyncIterator[int]:
    yield 1


@server.tool()
@sessions.inject(readonly=True)
async def show(prefix: str, session: Session[Work], ctx: Context) -> str:
    assert_type(await size(session), int)
    assert_type(size.peek(session), int | None)
    text(session, session.state.path)  # type: ignore[arg-type]
    async with session.edit() as latest, sessions.open(ctx, readonly=True) as other:
        assert_type((latest.state, other.state), tuple[Work, Work])
    return prefix + assert_type(text(session, require(session.state.path, "Call load first.")), str)


async def test_show(ctx: Context) -> None:
    with store.for_owner("ann").open("a") as session:
        assert_type(await show.plain("", session, ctx), str)
        await show.plain(1, session, ctx)  # type: ignore[arg-type]
        session.state = {}  # type: ignore[assignment]
    assert_type(await store.aio.history("a"), list[Turn])
    with SessionStore().open("a") as plain:
        assert_type(plain.state, dict[str, Any])


class Trip(TypedDict):
    city: str


def test_typed_dict_state() -> None:
    trips = SessionStore(state=Trip)
    with trips.open(trips.create({"city": "Oslo"})) as session:
        assert_type(session.state, Trip)
        session.state["city"] = 1  # type: ignore[typeddict-item]
