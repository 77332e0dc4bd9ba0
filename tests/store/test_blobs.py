import asyncio
import gzip
import io
import itertools
import os
import stat
import tempfile
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import attrgetter
from pathlib import Path
from unicodedata import normalize

import pytest
from support.files import LARGE, content, local_files, stored_pieces
from support.modes import AwaitedCalls
from support.processes import durable, every_backend, on

from sessionkit import (
    LimitExceeded,
    MissingState,
    SessionBusy,
    SessionError,
    SessionNotFound,
    StateError,
    generate_key,
    testing,
)
from sessionkit._engine import _pieces
from sessionkit._engine._drivers import BLOCKING, run
from sessionkit._engine._head import head_of
from sessionkit._files import _store_files

in_memory = on("memory")
locally = on("memory", "sqlite")


@pytest.fixture
def blobs(mode_of_stores):
    """Gives a session's blobs in the test's mode."""
    if mode_of_stores == "sync":
        return attrgetter("blobs")
    return lambda session: AwaitedCalls(session.aio.blobs)


def put(store, session_id="s", **named):
    with store.open(session_id) as session:
        for name, data in named.items():
            session.blobs.put(name, data)


def held(store, session_id="s"):
    with store.open(session_id, readonly=True) as session:
        return {name: session.blobs.read(name) for name in session.blobs.sizes()}


def path_of(store, name, session_id="s"):
    with store.open(session_id, readonly=True) as session:
        return session.blobs.path(name)


class Pipe:
    """A file that cannot tell its size, and gives less than it is asked for."""

    def __init__(self, data):
        self.file = io.BytesIO(data)

    def read(self, size):
        return self.file.read(min(size, 100_000))


@every_backend
def test_every_kind_of_content_reaches_another_worker(stores, blobs, tmp_path):
    data = b"\xff" + content(LARGE)
    (tmp_path / "source").write_bytes(data)
    partly_read = io.BytesIO(b"skipped" + data)
    partly_read.read(7)
    sources = [data, bytearray(data), tmp_path / "source", partly_read, Pipe(data)]
    with stores().open("s") as session:
        for number, source in enumerate(sources):
            blobs(session).put(str(number), source)
        blobs(session).put("empty", b"")
        assert blobs(session).read("0") == data
    with stores().open("s", readonly=True) as session:
        assert blobs(session).sizes() == {**dict.fromkeys("01234", len(data)), "empty": 0}
        assert [blobs(session).read(name) == data for name in "01234"] == [True] * 5
        assert blobs(session).path("2").read_bytes() == data
        assert blobs(session).read("empty") == blobs(session).path("empty").read_bytes() == b""


@every_backend
def test_blobs_commit_and_roll_back_with_the_block_and_leave_no_pieces(place, store, blobs):
    put(store, a=b"first", b=b"kept")
    with pytest.raises(ZeroDivisionError), store.open("s") as session:
        blobs(session).put("a", content(LARGE))
        blobs(session).put("c", b"new")
        assert blobs(session).delete("b")
        assert blobs(session).path("c").read_bytes() == b"new"
        raise ZeroDivisionError
    assert held(store) == {"a": b"first", "b": b"kept"}
    assert (stored_pieces(place), local_files(store)) == (3, [])
    with store.open("s") as session:
        blobs(session).put("a", content(LARGE))
        blobs(session).put("a", b"second")
        assert [blobs(session).delete("b"), blobs(session).delete("b")] == [True, False]
        session.clear()
    assert (held(store), stored_pieces(place)) == ({"a": b"second"}, 2)
    store.delete("s")
    assert (held(store), stored_pieces(place)) == ({}, 0)


@pytest.mark.parametrize("fails", [False, True])
def test_many_pieces_are_dropped_in_small_writes(place, make, monkeypatch, fails):
    monkeypatch.setattr(_pieces, "BATCH", 2)
    backend, dropped = place.backend(), []
    store, backend_put = make(backend=backend), backend.put
    put(store, a=content(LARGE), b=content(LARGE))

    def note_drops(namespace, write):
        dropped.append(len(write.drop))
        return backend_put(namespace, write)

    monkeypatch.setattr(backend, "put", note_drops)
    with suppress(ZeroDivisionError), store.open("s") as session:
        session.blobs.put("a", content(LARGE, 1))
        if fails:
            raise ZeroDivisionError
    assert (max(dropped), stored_pieces(place)) == (2, 7)
    assert held(store) == {"a": content(LARGE, 0 if fails else 1), "b": content(LARGE)}


@in_memory
def test_a_compressed_stream_that_only_claims_to_be_seekable_is_stored_whole(make):
    store = make()
    put(store, a=gzip.GzipFile(fileobj=Pipe(gzip.compress(b"content"))))
    assert held(store) == {"a": b"content"}


@in_memory
@pytest.mark.parametrize(
    "kind", [io.BytesIO, tempfile.TemporaryFile, tempfile.SpooledTemporaryFile]
)
def test_a_file_that_was_just_written_is_refused_until_it_is_rewound(store, blobs, kind):
    with store.open("s") as session, kind() as file:
        blobs(session).put("empty", file)
        file.write(b"content")
        with pytest.raises(ValueError, match=r"seek\(0\)"):
            blobs(session).put("a", file)
        assert blobs(session).sizes() == {"empty": 0}
        file.seek(0)
        blobs(session).put("a", file)
    assert held(store) == {"empty": b"", "a": b"content"}


@in_memory
def test_a_name_is_found_however_its_accents_are_spelled(make):
    store, typed = make(), normalize("NFC", "résumé.txt")
    spellings = [typed, normalize("NFD", typed), typed[:2] + normalize("NFD", typed[2:])]
    for stored, asked in itertools.product(spellings, repeat=2):
        put(store, **{stored: b"old"})
        with store.open("s") as session:
            assert session.blobs.read(asked) == session.blobs.path(asked).read_bytes() == b"old"
            session.blobs.put(asked, b"newer")
            assert session.blobs.sizes() == {stored: 5}
            assert session.blobs.delete(asked) and not session.blobs.sizes()


@in_memory
def test_a_miss_names_the_nearest_files(make):
    store = make()
    put(store, **dict.fromkeys(["logo.png", "notes.md", "Sales 2024.CSV", "a.zip", "b.zip"], b""))
    with pytest.raises(MissingState, match=r"nearest: 'Sales 2024.CSV', '[^']+', '[^']+'\.$"):
        path_of(store, "sales_2024.csv")


@in_memory
def test_a_name_is_any_text_and_a_copy_stays_inside_its_directory(make):
    names = ["", "a", "A", "../../x.csv", "/etc/x", "CON", "a\0b.c\0", "\ud83d\ude00", "😀" * 255]
    names += ["x.tar.gz", "报告.数据", "a." + "b" * 250, "a.b/c", "..", "a:b.t*t"]
    put(make(), **{name: str(number).encode() for number, name in enumerate(names)})
    store = make()
    with store.open("s", readonly=True) as session:
        paths = [session.blobs.path(name) for name in session.blobs.sizes()]
        assert list(session.blobs.sizes()) == names
    assert [int(path.read_bytes()) for path in paths] == list(range(len(names)))
    assert set(paths) == set(local_files(store))
    suffixes = {"".join(path.suffixes) for path in paths}
    assert suffixes == {"", ".csv", ".tar.gz", ".数据"}


@in_memory
def test_mistakes_are_named(store, blobs, tmp_path):
    with store.open("s") as session:
        for call in (blobs(session).read, blobs(session).path):
            with pytest.raises(MissingState, match=r"no file named 'a\.csv'"):
                call("a.csv")
        with pytest.raises(LimitExceeded, match="255 characters"):
            blobs(session).put("x" * 256, b"")
        with pytest.raises(TypeError, match="name must be text"):
            blobs(session).put(Path("a"), b"")
        for wrong in ("text", io.TextIOWrapper(io.BytesIO(b"\x89PNG"), "utf-8"), None):
            with pytest.raises(TypeError, match="bytes, a Path or a binary file"):
                blobs(session).put("a", wrong)
        with pytest.raises(FileNotFoundError):
            blobs(session).put("a", tmp_path / "missing")
    with pytest.raises(SessionError, match="has ended"):
        blobs(session).sizes()
    with store.open("s", readonly=True) as session:
        for change in (lambda: blobs(session).put("a", b""), lambda: blobs(session).delete("a")):
            with pytest.raises(StateError, match=r"edit\(\)"):
                change()


def test_an_oversized_blob_is_refused_early_and_leaves_nothing(place, stores, blobs):
    store = stores(max_blob_bytes=LARGE)
    seekable, pipe = io.BytesIO(bytes(4 * LARGE)), Pipe(bytes(4 * LARGE))
    with store.open("s") as session:
        blobs(session).put("small", b"12345")
        for source in (bytes(LARGE - 4), seekable):
            with pytest.raises(LimitExceeded, match="max_blob_bytes"):
                blobs(session).put("large", source)
        assert (stored_pieces(place), seekable.tell()) == (1, 0)
        with pytest.raises(LimitExceeded):
            blobs(session).put("small", pipe)
        assert pipe.file.tell() < 2 * LARGE
    assert (held(store), stored_pieces(place)) == ({"small": b"12345"}, 2)
    put(store, small=bytes(LARGE))  # What it replaces does not count.


@in_memory
def test_a_session_above_a_lowered_limit_can_shrink_but_not_grow(make):
    put(make(max_blob_bytes=0), a=bytes(100), b=bytes(100), c=bytes(100))
    store = make(max_blob_bytes=10)
    with store.open("s") as session:
        with pytest.raises(LimitExceeded):
            session.blobs.put("d", b"1")
        session.blobs.put("a", bytes(50))
        session.blobs.delete("b")
    assert held(store) == {"a": bytes(50), "c": bytes(100)}


@in_memory
def test_a_session_has_at_most_a_thousand(make):
    store = make()
    put(store, **dict.fromkeys(map(str, range(1000)), b""))
    with pytest.raises(LimitExceeded, match="1,000 blobs"):
        put(store, more=b"")
    put(store, **{"7": b"replaced"})


def test_a_reader_keeps_its_commit_and_an_edit_moves_it_on(place, stores, blobs):
    writer, reader = stores(), stores()
    put(writer, a=content(LARGE, 1), b=b"b")
    with reader.open("s", readonly=True) as session:
        for seed in (2, 3):
            put(writer, a=content(LARGE, seed))
        assert stored_pieces(place) == 9  # Nobody reads the second version.
        assert blobs(session).read("a") == content(LARGE, 1)
        with session.edit() as latest:
            blobs(latest).put("b", b"edited")
        put(writer, a=b"", b=b"")
        assert (blobs(session).read("a"), blobs(session).read("b")) == (
            content(LARGE, 3),
            b"edited",
        )
    assert stored_pieces(place) == 1


def test_a_reader_whose_session_or_claim_is_gone_gets_that_error(place, make):
    writer, reader = make(), make()
    put(writer, a=b"old")
    with reader.open("s", readonly=True) as session:
        head = head_of(place.records()[0])
        head.claims = ()
        place.set_head("/s", head)
        put(writer, a=b"new")
        with pytest.raises(SessionBusy, match="was lost"):
            session.blobs.read("a")
    with reader.open("s", readonly=True) as session:
        writer.delete("s")
        put(writer, a=b"a successor's")
        with pytest.raises(SessionNotFound, match="deleted"):
            session.blobs.path("a")
    assert local_files(reader) == []


@pytest.mark.parametrize("puts_more", [False, True])
def test_a_commit_is_refused_if_the_database_has_lost_a_piece(place, make, puts_more):
    store = make()
    put(store, a=b"old")
    with pytest.raises(SessionBusy, match="not saved"), store.open("s") as session:
        earlier = place.records()[0].head
        session.blobs.put("a", b"new")
        place.alter("/s", head=earlier)  # As after a failover to a replica that was behind.
        if puts_more:
            session.blobs.put("b", b"takes the same number")
    assert held(store) == {"a": b"old"}


@in_memory
@pytest.mark.parametrize("piece", ["p1", "p2"])
def test_damage_is_reported_and_the_session_can_be_deleted(place, make, piece):
    put(make(), a=b"content")
    place.alter("/s", {piece: b"damaged"})
    store = make()
    with pytest.raises(StateError, match="cannot be read"):
        held(store)
    with store.open("s") as session:
        session.clear()
        session.delete()


@pytest.mark.no_wine
@in_memory
def test_blobs_are_encrypted_with_their_names(place, make):
    keys = [generate_key()]
    put(make(encryption_keys=keys), secret=b"secret")
    parts = place.raw.get(place.shards()[0], "/s", ["p1", "p2"])[1]
    assert [b"secret" in part for part in parts.values()] == [False, False]
    assert held(make(encryption_keys=keys)) == {"secret": b"secret"}


@locally
def test_threads_of_one_block_put_at_once_within_the_limit(place, make):
    store, together = make(max_blob_bytes=3 * LARGE), threading.Barrier(4)

    def put_one(seed):
        together.wait()
        with suppress(LimitExceeded):
            session.blobs.put(str(seed), content(LARGE, seed))

    with store.open("s") as session, ThreadPoolExecutor(4) as pool:
        list(pool.map(put_one, range(4)))
    assert [data == content(LARGE, int(name)) for name, data in held(make()).items()] == [True] * 3
    assert stored_pieces(place) == 10


@locally
async def test_tasks_of_one_block_put_at_once_and_share_one_copy(make):
    store = make()
    async with store.open("s") as session:
        blobs = session.aio.blobs
        await asyncio.gather(*(blobs.put(str(seed), content(LARGE, seed)) for seed in range(3)))
        copies = [asyncio.create_task(blobs.path("1")) for _ in range(3)]
        await asyncio.sleep(0)
        blocking = session.blobs.path("1")  # It must not wait for the tasks, which it stops.
        assert await asyncio.gather(*copies) == local_files(store) * 3 == [blocking] * 3
    assert held(make()) == {str(seed): content(LARGE, seed) for seed in range(3)}


@durable
def test_memory_does_not_grow_with_the_size(make, tmp_path):
    source = tmp_path / "source"
    source.write_bytes(content(16 * 2**20))
    writer, reader = make(), make()
    put(writer, first=b"use")
    tracemalloc.start()
    try:
        put(writer, a=source)
        copy = path_of(reader, "a")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 6 * 2**20
    assert copy.read_bytes() == source.read_bytes()


@durable
def test_what_a_killed_worker_left_is_removed_later(place, make, children):
    def worker(store):
        with store.open("s") as session:
            session.blobs.put("a", b"uncommitted")
            print(session.blobs.path("a"))
            input()

    store = make(clock=time.time)
    put(store, a=b"old")
    child = children.with_store(place, worker, lease=0.5)
    copy = Path(child.hear())
    store.prune()
    assert (copy.read_bytes(), stored_pieces(place)) == (b"uncommitted", 3)
    child.die()
    with store.open("s") as session:
        assert session.blobs.read("a") == b"old"
    store.prune()
    assert (local_files(store), stored_pieces(place)) == ([], 2)


# Local copies


@locally
def test_a_live_object_is_rebuilt_in_every_worker_when_the_content_changes(make):
    def worker():
        store = make()

        @store.live
        def reader(session, path):
            builds.append(path)
            yield path
            assert path.exists()  # Still, while it closes.
            closed.append(path)

        def query():
            with store.open("s", readonly=True) as session:
                return reader(session, session.blobs.path("a")).read_bytes()

        return query

    builds, closed, workers, store = [], [], [worker(), worker()], make()
    for version in (b"1", b"2"):
        put(store, a=version)
        assert [query() for query in workers * 2] == [version] * 4
    assert (len(builds), closed, set(local_files(store))) == (4, builds[:2], set(builds[2:]))


@in_memory
def test_a_copy_is_private_read_only_and_made_again_if_it_is_disturbed(make, tmp_path):
    store = make()
    put(store, a=b"content")
    path = path_of(store, "a")
    modes = [stat.S_IMODE(each.stat().st_mode) for each in (path, path.parent)]
    assert modes == ([0o400, 0o700] if os.name == "posix" else [0o444, 0o777])
    assert path_of(store, "a") == path
    path.chmod(0o600)
    path.write_bytes(b"changed by a tool")
    with store.open("s") as session:
        assert session.blobs.path("a").read_bytes() == b"content"
        session.blobs.path("a").replace(tmp_path / "moved")
        assert session.blobs.path("a").read_bytes() == b"content"


def delete_blob(store):
    with store.open("s") as session:
        session.blobs.delete("a")


ENDINGS = {
    "replaced": lambda store, other, clock: put(store, a=b"new"),
    "blob deleted": lambda store, other, clock: delete_blob(store),
    "deleted": lambda store, other, clock: store.delete("s"),
    "deleted elsewhere": lambda store, other, clock: (other.delete("s"), store.prune()),
    "restarted": lambda store, other, clock: testing.restart(store),
    "reset": lambda store, other, clock: testing.reset(store),
    "store closed": lambda store, other, clock: run(store._shared.close(BLOCKING)),
}
ENDINGS_WHEN_UNUSED = {
    "evicted": lambda store, other, clock: store.record("next", "q", "a"),
    "idle": lambda store, other, clock: (clock.advance(601), store.prune()),
    "erased elsewhere": lambda store, other, clock: other.erase(),
}


@in_memory
@pytest.mark.parametrize("ending", ENDINGS | ENDINGS_WHEN_UNUSED)
def test_each_ending_removes_the_copy(make, clock, ending):
    store = make(max_sessions=1).for_owner("ann")
    put(store, a=b"content")
    assert path_of(store, "a").exists()
    (ENDINGS | ENDINGS_WHEN_UNUSED)[ending](store, make().for_owner("ann"), clock)
    assert local_files(store) == []


@in_memory
@pytest.mark.parametrize("ending", ENDINGS)
def test_no_ending_removes_it_under_a_block(make, clock, ending):
    store = make()
    put(store, a=b"content")
    with suppress(SessionError), store.open("s", readonly=True) as session:
        path = session.blobs.path("a")
        ENDINGS[ending](store, make(), clock)
        assert path.read_bytes() == b"content"
    assert local_files(store) == []


@in_memory
@pytest.mark.parametrize(("bound", "value"), [("MOST_COPIES", 3), ("MOST_COPIED_BYTES", 30)])
def test_copies_are_bounded_but_one_that_a_live_object_has_stays(
    make, clock, monkeypatch, bound, value
):
    monkeypatch.setattr(_store_files, bound, value)
    store = make()
    reader = store.live(lambda session: session.blobs.path("a"))
    put(store, **dict.fromkeys("abcdef", bytes(10)))
    with store.open("s") as session:
        needed = reader(session)
        paths = [session.blobs.path(name) for name in "abcdef"]
        assert set(local_files(store)) == set(paths)
    assert set(local_files(store)) == {needed, *paths[-2:]}
    clock.advance(601)
    store.prune()
    assert local_files(store) == [needed]


@on("sqlite")
@pytest.mark.posix
def test_a_forked_child_leaves_its_parents_copies_alone(place, children):
    def server(store):
        import os
        import sys

        with store.open("s") as session:
            session.blobs.put("a", b"content")
            path = session.blobs.path("a")
        if os.fork() == 0:
            with store.open("s") as session:
                print(session.blobs.path("a") != path)
            store.close()
            sys.exit()
        os.wait()
        store.prune()
        print(path.read_text(), len(os.listdir(path.parents[1])))

    # Besides its directory, there are its lock and the guard.
    assert children.with_store(place, server).finish().split() == ["True", "content", "3"]


@every_backend
def test_storage_and_copies_are_flat_however_sessions_go(place, make):
    store, numbers = make(max_sessions=4), itertools.count()

    def churn():
        for number in itertools.islice(numbers, 10):
            put(store, str(number), a=os.urandom(10))
            path_of(store, "a", str(number))
            with suppress(ZeroDivisionError), store.open(str(number)) as session:
                session.blobs.put("a", b"replacement")
                session.blobs.path("a")
                1 / (number % 2)
        return stored_pieces(place), len(local_files(store))

    assert churn() == churn() == (8, 2)
