import asyncio
import os
import sqlite3
import stat
from contextlib import closing

import pytest
from support.processes import on

from sessionkit import BackendError, SessionStore
from sessionkit._store import _steps
from sessionkit.backends import SQLiteBackend
from sessionkit.backends._sqlite_file import _use_wal


def populate(path):
    with SessionStore(backend=path) as store:
        for number in range(50):
            store.record(str(number), "q" * 500, "a")


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def overwrite(path, position):
    populate(path)
    with path.open("r+b") as file:
        file.seek(position)
        file.write(b"\xff" * 8192)


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda path: path.write_text("my notes\n" * 50), "not a SQLite database"),
        (lambda path: path.write_text("x"), "not a SQLite database|another program"),
        (lambda path: run_sql(path, "CREATE TABLE sessions (theirs)"), "another program"),
        (lambda path: run_sql(path, "PRAGMA journal_mode = WAL"), "another program"),
        (lambda path: (populate(path), run_sql(path, "PRAGMA user_version = 2")), "format 2"),
        (
            lambda path: (populate(path), run_sql(path, "UPDATE namespaces SET format = 2")),
            "format 2",
        ),
        (lambda path: (populate(path), os.truncate(path, 20_000)), "damaged"),
        (lambda path: overwrite(path, 40960), "damaged"),
    ],
)
def test_a_file_that_is_not_a_sound_one_of_ours_is_refused_untouched(tmp_path, spoil, complaint):
    path = tmp_path / "file.db"
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(BackendError, match=complaint), SessionStore(backend=path) as store:
        store.record("s", "q", "a")
    assert path.read_bytes() == before


def test_a_path_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "a.db"):
        with pytest.raises(BackendError, match=str(path)):
            SessionStore(backend=path)


def test_every_way_to_name_a_database(tmp_path, monkeypatch, private_home):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "new dir" / "a?b#c%41.db"
    backends = [
        "sqlite:///new dir/a?b#c%41.db",
        f"sqlite:///{path}",
        path,
        SQLiteBackend(path, fsync=True),
    ]
    for count, backend in enumerate(backends):
        with SessionStore(backend=backend) as store:
            assert store.record("s", "q", "a") == (count, count + 1)
    SessionStore(backend=SQLiteBackend.for_app("shop")).close()
    assert (private_home / "shop" / "sessions.db").is_file()


def test_refused_wal_mode_is_a_clear_error(tmp_path):
    # SQLite's dot-file locking has no shared memory, like a network file system.
    with (
        closing(sqlite3.connect(f"file:{tmp_path}/a.db?vfs=unix-dotfile", uri=True)) as connection,
        pytest.raises(BackendError, match="local disk"),
    ):
        _use_wal(tmp_path, connection)


def test_all_files_are_private(tmp_path):
    previous = os.umask(0o022)
    try:
        with SessionStore(backend=tmp_path / "new" / "a.db") as store, store.open("s") as session:
            session.file("sub/name")
            modes = {path: stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")}
            assert modes == {path: 0o700 if path.is_dir() else 0o600 for path in modes}
            assert {"a.db-wal", "a.db-shm"} <= {path.name for path in modes}
    finally:
        os.umask(previous)


def test_eight_processes_at_once_create_many_fresh_files(tmp_path, children):
    def create():
        import sys

        from sessionkit import SessionStore

        for line in sys.stdin:
            with SessionStore(backend=f"sqlite:///{line.strip()}.db") as store:
                store.list_sessions()
                count = store.record("s", "q", "a")[1]
            print(count)

    workers = [children.run(create) for _ in range(8)]
    for number in range(25):
        for worker in workers:
            worker.tell(number)
        assert sorted(int(worker.hear()) for worker in workers) == list(range(1, 9))


def lock_database(path):
    import sqlite3

    connection = sqlite3.connect(path, isolation_level=None)
    connection.execute("BEGIN IMMEDIATE")
    print("locked")
    input()


@on("sqlite")
async def test_the_loop_runs_and_reads_answer_while_another_process_has_the_database(
    make, place, children
):
    store = make()
    store.record("s", "q", "a")
    locker = children.run(lock_database, str(place.path))
    locker.hear()
    write, cancelled = (
        asyncio.create_task(store.aio.record("s", question, "a"))
        for question in ("kept", "cancelled")
    )
    for _ in range(50):
        assert len(await store.aio.history("s")) == 1
    cancelled.cancel()
    await asyncio.wait([cancelled])
    assert not write.done()
    locker.tell()
    assert await write == (1, 2)


@on("sqlite")
def test_a_release_that_fails_is_tried_again(make, place, children, monkeypatch):
    monkeypatch.setattr(_steps, "_PATIENCE", 0.05)
    store, other = make(), make()
    with pytest.raises(BackendError, match="busy"), store.open("s") as session:
        session.state["n"] = 1
        locker = children.run(lock_database, str(place.path))
        locker.hear()
    locker.die()
    monkeypatch.undo()
    with other.open("s") as session:
        assert session.state == {}


@on("sqlite")
def test_a_full_disk_is_a_backend_error_and_the_last_commit_is_intact(place, children):
    def fill(store):
        import resource

        from sessionkit import BackendError

        with store.open("s") as session:
            session.state["kept"] = True
        resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, -1))
        try:
            with store.open("s") as session:
                session.state["large"] = "x" * 2_000_000
                session.record("q", "a")
        except BackendError as error:
            assert "disk space" in str(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (-1, -1))
        with store.open("s", timeout=0) as session:
            print(session.state, session.history())

    assert children.with_store(place, fill).finish() == "{'kept': True} []\n"


@pytest.mark.parametrize(("fsync", "level"), [(False, 1), (True, 2)])
def test_fsync_makes_sqlite_flush_each_commit(tmp_path, fsync, level):
    with SessionStore(backend=(backend := SQLiteBackend(tmp_path / "a.db", fsync=fsync))) as store:
        store.record("s", "q", "a")
        assert backend._connection.execute("PRAGMA synchronous").fetchone() == (level,)


@on("sqlite")
async def test_a_commit_keeps_trying_a_busy_database_under_endless_cancellation(make, place):
    store = make()

    async def update():
        async with store.open("s") as session:
            session.state["n"] = 1
            locker.execute("BEGIN IMMEDIATE")
            asyncio.get_running_loop().call_later(0.05, locker.rollback)

    with closing(sqlite3.connect(place.path, isolation_level=None)) as locker:
        task = asyncio.create_task(update())
        while not locker.in_transaction:
            await asyncio.sleep(0)
        while task.cancel():
            await asyncio.sleep(0)
    assert store.snapshot("s").state == {"n": 1}
