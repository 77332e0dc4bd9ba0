import asyncio
import json

import pytest
from support.contents import add_workspace, files_of, fill, snapshots
from support.dumps import raw_database, raw_files
from support.processes import every_backend, on
from support.waiting import until

from sessionkit import Reason, Session, SessionBusy, SessionError, SessionNotFound
from sessionkit._engine._head import owner_tag
from sessionkit._store._projects import records_directory

ANN = "ann@erased.example"


@every_backend
def test_nothing_of_an_erased_owner_can_be_found(stores, place, clock, tmp_path, private_home):
    ended = []
    store = stores(ttl=100, max_sessions_per_owner=4, undo_depth=2, on_end=ended.append)
    other_worker = stores(ttl=100, max_sessions_per_owner=4, undo_depth=2)
    ann = store.for_owner(ANN)
    for name in ("evicted", "expired", "deleted", "live", "busy"):
        fill(store, f"erased-{name}", "erased", ANN, large=name == "live")
        add_workspace(store, f"erased-{name}", "erased", ANN)
        fill(store, name, "kept", "bob")
        clock.advance(30)
    ann.delete("erased-deleted")
    with ann.open("erased-busy") as session:
        session.title = "erased-title"
        session.clear()  # Now only a revision has its state and blobs.
    with other_worker.for_owner(ANN).open("erased-live") as session:
        assert session.blobs.path("../erased-name.txt").exists()
    add_workspace(store, "busy", "kept", "bob")
    before = snapshots(store.for_owner("bob"))
    assert b"erased-value" in raw_database(place)
    assert b"erased-file" in raw_files(tmp_path, private_home)

    with (
        ann.open("erased-busy", readonly=True) as reader,
        other_worker.for_owner(ANN).open("erased-live", readonly=True) as other_reader,
    ):
        other_reader.blobs.path("../erased-name.txt")
        assert ann.erase() == 2
        assert b"erased-" not in raw_files(tmp_path, private_home)
        with pytest.raises(SessionNotFound):
            reader.blobs.read("../erased-name.txt")

    found = raw_database(place) + raw_files(tmp_path, private_home)
    assert [w for w in (ANN, owner_tag(ANN), "erased-") if w.encode() in found] == []
    assert snapshots(store.for_owner("bob")) == before
    assert files_of(store, "busy", "bob")[2]["in/é ü.csv"] == (b"kept-file", False)
    assert {each.session_id for each in ended if each.reason is Reason.DELETED} == {
        "erased-deleted",
        "erased-live",
        "erased-busy",
    }
    with pytest.raises(SessionNotFound, match="unknown"), ann.open("erased-live", create=False):
        pass
    assert ann.erase() == 0


def test_erase_needs_an_owner(store):
    store.record("a", "q", "a")
    for nobody in (store, store.for_owner(None)):
        with pytest.raises(SessionError, match=r"for_owner\(owner\)"):
            nobody.erase()
    assert store.contains("a")


async def test_erase_waits_for_a_writer(make):
    ended = []
    ann = make(on_end=ended.append).for_owner(ANN)
    async with ann.open("a") as session:
        with pytest.raises(SessionBusy):
            await make(lock_timeout=0.01).for_owner(ANN).aio.erase()
        erasing = asyncio.create_task(ann.aio.erase())
        await asyncio.sleep(0.05)
        session.state["last"] = True
    assert (await erasing, ended[0].state, ann.session_count()) == (1, {"last": True}, 0)


@on("sqlite", "redis")
def test_erase_removes_the_records_of_project_sessions(make):
    store = make()
    store.for_owner(ANN).record("@project:upgraded", "q", "a")
    own = records_directory(store._shared.engine)
    records = {
        own / "ended.json": ANN,
        own / "bobs.json": "bob",
        own.with_name("older") / "upgraded.json": ANN,
        own.with_name("older") / "another-namespace.json": ANN,
    }
    for path, owner in records.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"owner": owner}))
    store.for_owner(ANN).erase()
    assert [path.stem for path in records if path.exists()] == ["bobs", "another-namespace"]


@on("sqlite")
@pytest.mark.no_wine
@pytest.mark.parametrize("name", ["plain", "café"])
@pytest.mark.sdk2
async def test_erase_removes_status_files(make, private_home, name):
    pytest.importorskip("mcp.server.mcpserver")
    from mcp.server.mcpserver import MCPServer
    from support.clients import connect

    from sessionkit.adapters import by_name
    from sessionkit.adapters.mcp import SessionAdapter
    from sessionkit.status import StatusBoard

    store, server = make(), MCPServer("shop")
    sessions = SessionAdapter(
        store, identify=[by_name], status=StatusBoard("shop"), owner=lambda caller: ANN
    )
    server.tool(name="tool")(sessions.inject(_count_something))
    async with connect(server) as call:
        await call("tool", session_id=name)
    until(lambda: b"erased_counter" in raw_files(private_home), ignoring=OSError)
    await store.for_owner(ANN).aio.erase()
    assert b"erased_counter" not in raw_files(private_home)


def _count_something(session: Session) -> None:
    session.count(erased_counter=1)
