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


def read_lines(path: Path) -> list[str]:
    return path.read_text().splitlines()


def write_lines(lines: list[str], path: Path) -> None:
    path.write_text("\n".join(lines))


lines = store.document("lines", load=read_lines, save=write_lines, suffix=".txt")
store.document("mixed", load=Path.read_bytes, save=write_lines)  # type: ignore[misc]


@store.live(keyed=True, max_live=8)
def connection(session: Session[Work], port: int) -> Iterator[str]:
    yield f"localhost:{port}"


async def test_files(session: Session[Work]) -> None:
    assert_type(lines.get(session), list[str] | None)
    assert_type(await lines.aio.edit(session), list[str])
    lines.set(session, "text")  # type: ignore[arg-type]
    with Path("a.csv").open("rb") as file:
        session.blobs.put("a.csv", file)
    await session.aio.blobs.put("b.csv", session.blobs.path("a.csv"))
    session.blobs.put("c.csv", "text")  # type: ignore[arg-type]
    assert_type(await session.aio.blobs.read("a.csv"), bytes)
    assert_type(session.blobs.sizes(), dict[str, int])
    assert_type(connection.peek(session, port=80), str | None)
    connection.drop(session, "80")  # type: ignore[call-overload]


class Trip(TypedDict):
    city: str


def test_typed_dict_state() -> None:
    trips = SessionStore(state=Trip)
    with trips.open(trips.create({"city": "Oslo"})) as session:
        assert_type(session.state, Trip)
        session.state["city"] = 1  # type: ignore[typeddict-item]
