import asyncio
import errno
import os
import random
import re
import shutil
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest
from support.processes import on

from sessionkit import BackendError, SessionBusy, SessionConfig, SessionStore
from sessionkit._engine import _database
from sessionkit.backends import Record, SQLiteBackend, Write
from sessionkit.backends._sqlite import _connection
from sessionkit.backends._sqlite._file import use_wal
from sessionkit.backends._url import open_backend


def populate(path):
    with SessionStore(backend=SQLiteBackend(path, fsync=False)) as store:
        for number in range(50):
            store.record(str(number), "q" * 500, "a")


def run_sql(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute(statement)


def test_a_backup_that_is_not_in_wal_mode_opens(tmp_path):
    populate(tmp_path / "a.db")
    run_sql(tmp_path / "a.db", f"VACUUM INTO '{tmp_path / 'copy.db'}'")
    with SessionStore(backend=tmp_path / "copy.db") as store:
        assert store.session_count() == 50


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
        (lambda path: (populate(path), run_sql(path, "PRAGMA user_version = 9")), "format 9"),
        (
            lambda path: (populate(path), run_sql(path, "UPDATE namespaces SET format = 9")),
            "format 9",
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
        with pytest.raises(BackendError, match=re.escape(str(path))):
            SessionStore(backend=path)


def test_every_way_to_name_a_database(tmp_path, monkeypatch, private_home):
    monkeypatch.chdir(tmp_path)
    name = "a?b#c%41.db" if os.name == "posix" else "ab#c%41.db"
    path = tmp_path / "new dir" / name
    backends = [
        f"sqlite:///new dir/{name}",
        f"sqlite:///{path}",
        path,
        SQLiteBackend(path, fsync=True),
    ]
    for count, backend in enumerate(backends):
        with SessionStore(backend=backend) as store:
            assert store.record("s", "q", "a") == (count, count + 1)
    SessionStore(backend=SQLiteBackend.for_app("shop")).close()
    assert (private_home / "shop" / "sessions.db").is_file()


@pytest.mark.windows
def test_a_database_may_have_an_extended_length_path(tmp_path):
    with SessionStore(backend=Path(rf"\\?\{tmp_path}\a.db")) as store:
        assert store.record("s", "q", "a") == (0, 1)


@pytest.mark.posix
def test_refused_wal_mode_is_a_clear_error(tmp_path):
    # SQLite's dot-file locking has no shared memory, like a network file system.
    with (
        closing(sqlite3.connect(f"file:{tmp_path}/a.db?vfs=unix-dotfile", uri=True)) as connection,
        pytest.raises(BackendError, match="local disk"),
    ):
        use_wal(tmp_path, connection)


@pytest.mark.posix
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
            with SessionStore(backend=f"sqlite:///{line.strip()}.db?fsync=false") as store:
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
    monkeypatch.setattr(_database, "BUSY_PATIENCE", 0.05)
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
@pytest.mark.posix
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


@pytest.mark.parametrize(
    ("make_backend", "flushes"),
    [
        (lambda path: SQLiteBackend(path), True),
        (lambda path: SQLiteBackend.for_app("shop"), True),
        (lambda path: open_backend(path), True),
        (lambda path: open_backend(f"sqlite:///{path}"), True),
        (lambda path: SQLiteBackend(f"sqlite:///{path}?fsync=1", fsync=False), True),
        (lambda path: SQLiteBackend(path, fsync=False), False),
        (lambda path: open_backend(f"sqlite:///{path}?timeout=1&fsync=False"), False),
    ],
)
def test_each_commit_is_flushed_unless_fsync_is_switched_off(tmp_path, make_backend, flushes):
    with SessionStore(backend=(backend := make_backend(tmp_path / "a.db"))) as store:
        store.record("s", "q", "a")
        (level,) = backend._connection._cursor.execute("PRAGMA synchronous").fetchone()
        assert level == (2 if flushes else 1)


def test_the_file_alone_has_everything_after_three_idle_seconds(tmp_path, children):
    def write(path):
        from sessionkit import SessionStore

        store = SessionStore(backend=f"sqlite:///{path}")
        for number in range(50):
            store.record(str(number), "q", "a")
        print("idle")
        input()

    path, copy = tmp_path / "a.db", tmp_path / "copy.db"
    worker = children.run(write, str(path))
    worker.hear()
    time.sleep(3)
    worker.die()
    shutil.copyfile(path, copy)
    with SessionStore(backend=copy) as store:
        assert store.session_count() == 50


def test_an_empty_file_that_is_a_mount_becomes_the_database(tmp_path, monkeypatch):
    def refuse(source, target):
        raise OSError(errno.EBUSY, "Device or resource busy")

    path = tmp_path / "a.db"
    path.touch()
    monkeypatch.setattr(os, "rename", refuse)
    inode = path.stat().st_ino
    populate(path)
    assert path.stat().st_ino == inode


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


@pytest.fixture
def backend(tmp_path):
    backend = SQLiteBackend(tmp_path / "a.db", fsync=True)
    backend.open()
    yield backend
    backend.close()


def creation(key, parts=None, **options):
    return Write(key, None, Record(key, "v", b"head", ("group",), 1), parts or {}, **options)


def statements_of(backend):
    backend.put("space", creation("first"))
    statements = []
    backend._connection._cursor.connection.set_trace_callback(statements.append)
    return statements


def test_writes_that_are_run_together_share_one_commit_and_its_flush(backend):
    statements = statements_of(backend)
    writes = [creation(str(number), flush=number == 9) for number in range(64)]
    backend.put("space", creation("lock", flush=False))
    backend.run_together([("put", ("space", write)) for write in writes])
    assert [each for each in statements if each.startswith(("PRAGMA sync", "COMMIT"))] == [
        "PRAGMA synchronous = NORMAL",
        "COMMIT",
        "PRAGMA synchronous = FULL",
        "COMMIT",
    ]


def test_calls_that_are_run_together_keep_their_order_in_one_transaction(backend):
    statements = statements_of(backend)
    before, outcome, found, counted = backend.run_together(
        [
            ("counters", ("space", ["n"])),
            ("put", ("space", creation("second", counters={"n": 2}))),
            ("scan", ("space", ["group"], "newest", None, 1)),
            ("counters", ("space", ["n"])),
        ]
    )
    assert (before, found, counted) == ({"n": 0}, [outcome.record], {"n": 2})
    assert statements.count("COMMIT") == 1


def test_a_write_that_fails_does_not_fail_those_that_are_run_with_it(backend):
    writes = [creation("before"), creation("bad", {"part": None}), creation("after")]
    before, bad, after = backend.run_together([("put", ("space", write)) for write in writes])
    assert before.applied and after.applied and isinstance(bad, BackendError)
    assert [record.key for record in backend.walk("space", "", 5)] == ["after", "before"]


@pytest.mark.parametrize("column", ["version", "head", "group2"])
def test_a_row_with_junk_in_it_can_be_listed_and_removed(backend, column):
    for key in ("bad", "good"):
        backend.put("space", creation(key))
    run_sql(backend.location, f"UPDATE records SET {column} = CAST(x'ff' AS TEXT) WHERE id = 1")
    bad, good = backend.scan("space", ["group"], "oldest", None, 5)
    assert backend.put("space", Write("bad", bad, None)).applied
    assert backend.walk("space", "", 5) == [good]


@pytest.mark.linux
def test_opening_reads_little_of_a_large_file(backend):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    backend.put("space", creation("large", {"part": bytes(2**23)}))
    backend.close()
    before = bytes_read()
    backend.open()
    assert backend.get("space", "large", ())[0].head == b"head"
    assert bytes_read() - before < 100_000


def test_an_update_writes_no_more_pages_for_a_long_history(tmp_path):
    def growth_of_the_wal(turns):
        path = tmp_path / f"{turns}.db"
        config = SessionConfig(max_turns_per_session=turns)
        with SessionStore(config, backend=SQLiteBackend(path, fsync=False)) as store:
            for _ in range(turns):
                store.record("s", "q", "a")
            for number in range(2):  # The first also adds the state.
                before = os.path.getsize(f"{path}-wal")
                with store.open("s") as session:
                    session.state["n"] = number
            return os.path.getsize(f"{path}-wal") - before

    assert growth_of_the_wal(127) == growth_of_the_wal(1) > 0


def test_removing_large_parts_writes_little(backend):
    stored = backend.put("space", creation("large", {"part": bytes(2**23)})).record
    backend.close()
    backend.open()
    assert backend.put("space", Write("large", stored, None)).applied
    assert os.path.getsize(f"{backend.location}-wal") < 100_000


@pytest.mark.parametrize("removed", ["", "a.db", "a.db-wal"])
@pytest.mark.posix
def test_nothing_is_acknowledged_once_the_files_are_removed(tmp_path, removed):
    directory = tmp_path / "data"
    with SessionStore(backend=directory / "a.db") as store:
        store.record("s", "q", "a")
        (os.remove if removed else shutil.rmtree)(directory / removed)
        with pytest.raises(BackendError, match="was removed"):
            store.record("s", "q", "a")
        with pytest.raises(BackendError, match="was removed"), store.open("s") as session:
            session.state["n"] = 1


@pytest.mark.posix
def test_nothing_is_acknowledged_once_another_file_has_the_name(tmp_path):
    path = tmp_path / "data" / "a.db"
    with SessionStore(backend=path) as first:
        first.record("s", "lost", "a")
        shutil.rmtree(path.parent)
        with SessionStore(backend=path) as second:
            second.record("s", "kept", "a")
            with pytest.raises(BackendError, match="removed or replaced"):
                first.record("s", "q", "a")
            first.close()
            assert [turn.question for turn in second.history("s")] == ["kept"]


@on("sqlite")
@pytest.mark.posix
def test_locks_hold_after_their_directory_was_removed(make, place, children):
    def hold(store):
        for _ in range(2):
            with store.open("s", readonly=True) as session, session.lock("export"):
                print("holding")
                input()
            print("idle")
            input()

    worker = children.with_store(place, hold)
    worker.hear()
    worker.tell()
    assert worker.hear() == "idle"
    shutil.rmtree(f"{place.path}-sessionkit")
    worker.tell()
    assert worker.hear() == "holding"
    with (
        make().open("s", readonly=True) as session,
        pytest.raises(SessionBusy),
        session.lock("export", timeout=0),
    ):
        pass
    worker.tell()
    worker.hear()


def test_the_wal_takes_only_a_share_of_a_small_disk(tmp_path, monkeypatch):
    wal = tmp_path / "a.db-wal"
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: usage._replace(free=2**20 - wal.stat().st_size)
    )
    sizes = set()
    with SessionStore(backend=SQLiteBackend(tmp_path / "a.db", fsync=False)) as store:
        for number in range(300):
            with store.open("s") as session:
                session.state["n"] = number
            sizes.add(wal.stat().st_size)
    assert 2**18 <= max(sizes) < 2**18 + 20_000


def test_a_database_that_has_filled_its_disk_can_be_emptied(tmp_path, monkeypatch):
    def used():
        return sum(path.stat().st_size for path in tmp_path.glob("a.db*") if path.is_file())

    usage, size = shutil.disk_usage(tmp_path), 2**20
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=size - used()))
    with SessionStore(backend=tmp_path / "a.db") as store:
        with pytest.raises(BackendError, match="disk space"):
            for number in range(100):
                store.record(str(number), "q", "a" * 20_000)
                assert used() < size
        assert store.delete("0") and store.delete("1")
        assert store.record("new", "q", "a" * 20_000) == (0, 1)
        assert used() < size


@on("sqlite")
@pytest.mark.posix
def test_a_wal_that_has_taken_all_the_room_starts_over(place, children):
    def update(store):
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, -1))
        for number in range(300):
            with store.open("s") as session:
                session.state["n"] = number
        print(store.snapshot("s").state)

    assert children.with_store(place, update).finish() == "{'n': 299}\n"


def test_a_checkpoint_runs_only_while_no_other_process_can_write(backend, monkeypatch):
    """That is what avoids SQLite's WAL-reset bug."""
    refusals, connect = [], sqlite3.connect

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(connect(backend.location, timeout=0)) as other:
                try:
                    other.execute("BEGIN IMMEDIATE")
                    refusals.append(None)
                except sqlite3.OperationalError as error:
                    refusals.append(str(error))

    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    monkeypatch.setattr(_connection, "_LONGEST_WAL", 50_000)
    for number in range(30):
        backend.put("space", creation(str(number), flush=False))
    assert len(refusals) > 1 and set(refusals) == {"database is locked"}
    assert backend._connection._cursor.execute("PRAGMA wal_autocheckpoint").fetchone() == (0,)


def occurrences(content, path):
    """Counted in another process, since closing the file here would drop our locks."""
    script = f"import sys; print(sum(open(f, 'rb').read().count({content}) for f in sys.argv[1:]))"
    return int(subprocess.check_output([sys.executable, "-c", script, path, f"{path}-wal"]))


@on("sqlite")
def test_erasing_leaves_no_trace_while_other_processes_write(make, place, children):
    def write(store):
        import threading

        store.record("busy", "q", "a")
        listener = threading.Thread(target=input)
        listener.start()
        print("writing")
        while listener.is_alive():
            store.record("busy", "q", "a")

    store = make(max_turns_per_session=3)
    for number in range(160):
        owner = "zelda" if number % 2 else "link"
        store.for_owner(owner).record(f"{owner}{number % 40}", owner, owner * number * 3)
    options = "clock=lambda: 1767225600"
    workers = [children.with_store(place, write, options=options) for _ in range(2)]
    for worker in workers:
        worker.hear()
    assert occurrences(b"zelda", place.path) > 0
    assert store.for_owner("zelda").erase() == 20
    assert occurrences(b"zelda", place.path) == 0
    for worker in workers:
        worker.tell()
        worker.finish()
    assert store.for_owner("link").session_count() == 20


def test_scrubbing_leaves_nothing_that_was_replaced_dropped_or_removed(backend):
    for number, size in enumerate([1, 100, 100_000] * 20):
        key, plain = str(number), b"plain" * size
        old = Record(key, "v1", plain)
        old = backend.put("space", Write(key, None, old, {"a": plain, "b": plain}, flush=False))
        new = Record(key, "v2", b"sealed") if number % 2 else None
        backend.put("space", Write(key, old.record, new, {"a": b"sealed"}, ["b"], flush=False))
    assert occurrences(b"plain", backend.location) > 0
    backend.scrub("space")
    assert occurrences(b"plain", backend.location) == 0
    assert backend.get("space", "1", ["a", "b"])[1] == {"a": b"sealed"}


def test_the_order_is_exact_when_writers_take_turns_and_one_is_rolled_back(backend):
    other = SQLiteBackend(backend.location)
    other.open()
    choose = random.Random(1)
    keys = [str(number) for number in range(400)]
    for key in keys:
        if choose.random() < 0.1:
            with pytest.raises(BackendError):
                backend.put("space", creation("bad", {"part": None}, flush=False))
        writer = other if key < "2" and choose.random() < 0.5 else backend
        writer.put("space", creation(key, flush=False))
    other.close()
    stored = backend.scan("space", ["group"], "oldest", None, 1000)
    assert [record.key for record in stored] == keys
    assert len({record.sequence for record in stored}) == len(keys)


def test_counters_are_exact_when_writers_take_turns_and_one_is_rolled_back(backend):
    other = SQLiteBackend(backend.location)
    other.open()
    for number, writer in enumerate([backend, other, other, backend, backend], 1):
        writes = [creation(str(number), counters={"n": 1}), creation("bad", {"part": None})]
        outcome, _ = writer.run_together([("put", ("space", write)) for write in writes])
        assert outcome.counters == backend.counters("space", ["n"]) == {"n": number}
    other.close()
