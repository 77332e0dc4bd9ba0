"""Kept results go with whatever replaces the session's content, whoever does that."""

import zipfile

import pytest
from support.processes import on
from support.toy import Shop

from sessionkit.adapters import Caller, by_name

pytestmark = on("memory", "sqlite")
SENT = Caller(local=True, meta={"callId": "1"})


@pytest.fixture
def shop(make):
    return Shop(make(), replay=True, identify=[by_name])


async def test_a_clear_outside_any_call_drops_the_results(shop):
    assert [await shop("add", SENT) for _ in range(2)] == [1, 1]
    async with shop.store.open("default") as session:
        session.clear()
        session.state["items"] = ["jam"]
    assert await shop("add", SENT) == 2


async def test_an_export_has_no_results_and_restoring_it_drops_them(shop, tmp_path):
    tool = shop.sessions.inject(lambda: "the kept result")
    await shop(tool, SENT)
    await shop("add", SENT)
    await shop.store.aio.export(tmp_path / "all.zip")
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        assert not any(b"kept result" in archive.read(name) for name in archive.namelist())
    await shop.store.aio.restore(tmp_path / "all.zip", overwrite=True)
    assert await shop("add", SENT) == 2
