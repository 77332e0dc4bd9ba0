"""`by_project` resumes in containers, and works without a home."""

import json
import os
import platform
import shutil

import pytest
from support.processes import durable, on
from support.toy import LOCAL, Refused, Shop

from sessionkit import SessionStore
from sessionkit._system._files import digest


async def add_in_a_new_server(make, **options):
    with make(**options) as store:
        return await Shop(store)("add", LOCAL)


@durable
async def test_a_new_server_resumes_and_a_second_one_beside_it_does_not(make):
    assert [await add_in_a_new_server(make) for _ in range(2)] == [1, 2]
    assert await Shop(make())("add", LOCAL) == 3
    assert await add_in_a_new_server(make) == 1


@pytest.fixture
def name_host(monkeypatch):
    return lambda name: monkeypatch.setattr(platform, "node", lambda: name)


@pytest.mark.parametrize(("place", "count"), [("sqlite", 2), ("redis", 1)], indirect=["place"])
async def test_a_new_host_name_resumes_where_the_records_lie_with_the_database(
    make, name_host, count
):
    name_host("3f2a9c")
    assert await add_in_a_new_server(make) == 1
    name_host("81bd07")
    assert await add_in_a_new_server(make) == count


@on("sqlite", "redis")
async def test_a_record_of_format_1_resumes(make, place, private_home, name_host):
    name_host("laptop")
    if place.url.startswith("sqlite"):
        root, location, host = place.backend().directory, False, "an earlier container"
    else:
        root, location, host = private_home / "sessionkit", place.url, "laptop"
    project = digest(json.dumps([os.path.expanduser("~"), os.path.realpath(".")]))
    record = {"project": project, "owner": "", "host_pid": 10**7, "host_started": 1.0}
    paths = {}
    for name, namespace in {"a" * 32: place.namespace, "b" * 32: "another"}.items():
        directory = root / "projects" / digest(json.dumps([location, namespace, host]))
        directory.mkdir(parents=True)
        paths[namespace] = directory / f"{name}.json"
        paths[namespace].write_text(json.dumps(record))
    with make() as store, store.open("@project:" + "a" * 32) as session:
        session.state["items"] = ["kept"]
    assert [await add_in_a_new_server(make) for _ in range(2)] == [2, 3]
    assert paths["another"].exists()


@on("redis")
@pytest.mark.parametrize("home", ["not a directory", "unknown"])
async def test_without_a_writable_home_it_works_but_does_not_resume(
    make, home, tmp_path, monkeypatch, caplog
):
    monkeypatch.chdir(tmp_path)
    if home == "unknown":
        monkeypatch.delenv("XDG_STATE_HOME")
        monkeypatch.setattr(os.path, "expanduser", os.fspath)
    else:
        (tmp_path / "file").touch()
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "file"))
    for _ in range(2):
        shop = Shop(make())
        assert [await shop("add", LOCAL) for _ in range(2)] == [1, 2]
    assert caplog.text.count("will not resume") == 2
    assert not (tmp_path / "~").exists()


@pytest.mark.parametrize("with_records", [True, False])
async def test_a_project_resumes_after_its_folder_is_renamed(tmp_path, monkeypatch, with_records):
    async def add_in(folder):
        monkeypatch.chdir(folder)
        with SessionStore(backend=folder / "data" / "carts.db") as store:
            count = await Shop(store)("add", LOCAL)
        monkeypatch.chdir(tmp_path)
        return count

    (tmp_path / "old" / "data").mkdir(parents=True)
    assert await add_in(tmp_path / "old") == 1
    renamed = (tmp_path / "old").rename(tmp_path / "new")
    if not with_records:
        shutil.rmtree(renamed / "data" / "carts.db-sessionkit")
    assert await add_in(renamed) == 2


@on("sqlite")
async def test_a_new_server_tells_that_the_projects_session_has_expired(make, clock):
    await add_in_a_new_server(make, ttl=60)
    clock.advance(61)
    with pytest.raises(Refused, match="has expired"):
        await add_in_a_new_server(make, ttl=60)
    assert await add_in_a_new_server(make, ttl=60) == 1
