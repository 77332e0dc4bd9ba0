import asyncio
import json
import os
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.clients import MODERN, ToolFailed, connect, stdio
from support.files import stored_pieces
from support.places import SQLitePlace
from support.processes import ROOT
from support.waiting import until


@pytest.fixture
def database(tmp_path):
    return SQLitePlace(tmp_path / "work.db")


@pytest.fixture
def workbench(database, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "a.csv").write_text("name,cost\ntea,2\njam,2\n")

    def start(**settings):
        env = {
            "WORKBENCH_BACKEND": database.url,
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
        } | settings
        return connect(
            stdio(ROOT / "examples" / "workbench" / "server.py", cwd=tmp_path / "data", env=env),
            mode=MODERN,
        )

    return start


async def test_edits_survive_a_restart_and_a_bad_file(workbench, tmp_path):
    async with workbench() as call:
        for tool, arguments in {"describe": {}, "add_row": {"row": {}}}.items():
            with pytest.raises(ToolFailed, match="Call load_model or new_model"):
                await call(tool, **arguments)
        assert await call("load_model", name="a.csv") == 2
        assert await call("add_row", row={"name": "added"}) == 3
        await call("upload", name="bad.json", content="[1]")
        complaints = {
            "missing.csv": "not there",
            "../work.db": "not inside the data directory",
            "bad.json": "not a table",
        }
        for name, complaint in complaints.items():
            with pytest.raises(ToolFailed, match=complaint):
                await call("load_model", name=name)
    (tmp_path / "data" / "a.csv").unlink()
    async with workbench() as call:
        assert await call("describe") == {
            "rows": 3,
            "changes": ["load_model a.csv", 'add_row {"name": "added"}'],
            "result": None,
        }


async def test_workers_share_edits_and_uploads_which_survive_clear(workbench, database):
    async with workbench() as call, workbench() as other_worker:
        mine = {"session_id": await call.create()}
        for rows in (1, 2):
            await call("upload", name="b.json", content=json.dumps([{"cost": 1}] * rows), **mine)
            assert await other_worker("load_model", name="b.json", **mine) == rows
        assert await call("add_row", row={"cost": "5"}, **mine) == 3
        await other_worker("save_model", **mine)
        await call("clear", **mine)
        with pytest.raises(ToolFailed, match="No model"):
            await other_worker("describe", **mine)
        assert await call("load_model", name="saved.json", **mine) == 3
        await call("end_session", **mine)
        assert stored_pieces(database) == 0


async def test_the_model_can_be_undone_and_redone_on_any_worker(workbench):
    async def rows(worker):
        return (await worker("describe", **mine))["rows"]

    async with workbench() as call, workbench() as other_worker:
        mine = {"session_id": await call.create()}
        await call("load_model", name="a.csv", **mine)
        await call("add_row", row={"name": "added"}, **mine)
        await call("clear", **mine)
        undone = await other_worker("undo_session", steps=2, **mine)
        assert (undone["undone"], await rows(call)) == (["clear", "add_row"], 2)
        await call("undo_session", revision=undone["revision"] + 1, **mine)
        assert await rows(other_worker) == 3


@pytest.mark.long
async def test_polling_beside_edits_loses_no_row(workbench):
    async def poll():
        while not editor.done():
            await call("describe")

    async def edit():
        for number in range(30):
            assert await call("add_row", row={"number": str(number)}) == number + 1
            await call("save_model")

    async with workbench() as call:
        await call("new_model")
        editor = asyncio.create_task(edit())
        await asyncio.gather(editor, *(poll() for _ in range(4)))
        assert (await call("describe"))["rows"] == 30


@pytest.mark.long
async def test_other_tools_answer_during_a_simulation_and_a_second_one_is_refused(
    workbench, database
):
    async with workbench() as call, workbench() as other_worker:
        mine = {"session_id": await call.create()}
        await call("load_model", name="a.csv", **mine)
        running = asyncio.create_task(call("simulate", column="cost", seconds=4, **mine))
        await asyncio.to_thread(until, lambda: len(database.claims()) == 2)
        assert await call("add_row", row={"cost": "100"}, **mine) == 3
        for worker in (call, other_worker):
            with pytest.raises(ToolFailed, match="running already"):
                await worker("simulate", column="cost", **mine)
        assert (await running)["mean"] == 2
        described = await other_worker("describe", **mine)
        assert (described["result"], described["changes"][1:]) == (
            await running,
            ['add_row {"cost": "100"}', "simulate cost"],
        )


@pytest.fixture
def publisher(tmp_path):
    """A loopback server for index files. `requests` lists what was fetched."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.requests.append(self.path)

    (directory := tmp_path / "published").mkdir()
    for version in ("1", "2"):
        (directory / f"{version}.json").write_text(
            json.dumps({f"Fetched {version}": "green tea", "Other": "jam"})
        )
    (directory / "3.json").write_text("<html>")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=directory)) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.mark.long
async def test_the_index_comes_from_the_directory_then_a_young_cache_then_a_fetch(
    workbench, publisher, tmp_path
):
    (tmp_path / "0.json").write_text('{"Local": "tea"}')
    sources = {
        "WORKBENCH_INDEX_DIR": str(tmp_path),
        "WORKBENCH_INDEX_URL": f"http://127.0.0.1:{publisher.server_port}",
    }
    cache = tmp_path / "cache" / "sessionkit-workbench"
    async with workbench(**sources) as first, workbench(**sources) as second:
        search = partial(first, "search", words="Tea")
        assert (
            await asyncio.gather(search(version="1"), second("search", words="tea", version="1"))
            == ["Fetched 1"] * 2
        )
        assert [await search(version=each) for each in "0212"] == [
            "Local",
            "Fetched 2",
            "Fetched 1",
            "Fetched 2",
        ]
        assert publisher.requests == ["/1.json", "/2.json"]
        for version in "12":
            os.utime(cache / f"{version}.json", (0, time.time() - 7 * 86400 - 1))
        assert [await search(version=each) for each in "21"] == ["Fetched 2", "Fetched 1"]
        assert publisher.requests[2:] == ["/1.json"]  # Version 2 was still live.
        for version in ("3", "4", "../1"):
            with pytest.raises(ToolFailed, match="version"):
                await search(version=version)
    assert sorted(path.name for path in cache.iterdir() if path.suffix != ".lock") == [
        "1.json",
        "2.json",
    ]
