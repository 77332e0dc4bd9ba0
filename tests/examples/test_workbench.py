import asyncio
import json
import os
import threading
import time
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from support.clients import MODERN, ToolFailed, connect, stdio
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


async def test_a_restart_rebuilds_the_model_from_its_path_or_says_what_to_call(workbench, tmp_path):
    async with workbench() as call:
        with pytest.raises(ToolFailed, match="Call load_model or new_model"):
            await call("describe")
        assert await call("load_model", name="a.csv") == 2
        assert await call("add_row", row={"name": "unsaved"}) == 3
        for name, complaint in {
            "missing.csv": "not there",
            "../work.db": "inside the workspace",
        }.items():
            with pytest.raises(ToolFailed, match=complaint):
                await call("load_model", name=name)
        assert (await call("describe"))["rows"] == 3
    async with workbench() as call:
        assert (await call("describe"))["rows"] == 2
    (tmp_path / "data" / "a.csv").unlink()
    async with workbench() as call:
        with pytest.raises(ToolFailed, match=r"a\.csv is not there\. Call upload or load_model"):
            await call("describe")


async def test_saved_edits_last_and_an_upload_survives_clear_but_not_the_session(
    workbench, tmp_path
):
    async with workbench() as call:
        await call("upload", name="b.json", content='[{"cost": 1}, {"cost": 3}]')
        await call("new_model")
        await call("add_row", row={"cost": "5"})
        await call("save_model")
    async with workbench() as call:
        assert await call("describe") == {
            "rows": 1,
            "changes": ["new_model", 'add_row {"cost": "5"}', "save_model"],
            "result": None,
        }
        await call("clear")
        with pytest.raises(ToolFailed, match="No model"):
            await call("describe")
        assert await call("load_model", name="b.json") == 2
        assert len(list(tmp_path.rglob("b.json"))) == 1
        await call("end_session")
        assert list(tmp_path.rglob("b.json")) == []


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
