"""What blobs, documents and live objects cost. Each function yields a table's rows."""

import asyncio
import json
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from sessionkit import SessionConfig, SessionStore, testing

from .workload import State, blocking, full_store, race, session_ids, update

_MEGABYTES = 200


async def _put(store, source):
    async with store.open("s") as session:
        await session.aio.blobs.put("large", source)


async def _copy(store, source):
    async with store.open("s", readonly=True) as session:
        copy = await session.aio.blobs.path("large")
    assert copy.stat().st_size == source.stat().st_size


async def _delete(store, source):
    async with store.open("s") as session:
        await session.aio.blobs.delete("large")


async def _watched(action, backend, source):
    """Return the seconds taken, the most extra resident bytes, and the loop's longest stall."""
    options = {"backend": backend, "namespace": "large", "workspace_root": source.parent}
    async with SessionStore(SessionConfig(), **options) as store:
        async with store.open("warm-up") as session:
            await session.aio.blobs.put("small", b"small")
            await session.aio.blobs.path("small")
        process = psutil.Process()
        before = peak = process.memory_info().rss
        stall = 0.0
        started = time.perf_counter()
        task = asyncio.create_task(action(store, source))
        while not task.done():
            asleep_at = time.perf_counter()
            await asyncio.sleep(0.001)
            stall = max(stall, time.perf_counter() - asleep_at - 0.001)
            peak = max(peak, process.memory_info().rss)
        await task
        return time.perf_counter() - started, peak - before, stall


def _in_worker(*arguments):
    return asyncio.run(_watched(*arguments))


async def large_blob(bench):
    """Each step runs in a new process, which shares only the database with the others."""
    yield (
        f"a blob of {_MEGABYTES} MB",
        "seconds",
        "extra memory, MB",
        "longest loop stall, ms",
        "longest Redis command, ms",
    )
    source = bench.new_directory() / "source"
    source.parent.mkdir()
    with source.open("wb") as file:
        for _ in range(_MEGABYTES):
            file.write(os.urandom(10**6))
    redis, spawn = bench.redis.client, multiprocessing.get_context("spawn")
    redis.config_set("slowlog-log-slower-than", 0, "slowlog-max-len", 100_000)
    for name, backend in list(bench.backends().items())[1:]:
        for title, action in {"put": _put, "path": _copy, "delete": _delete}.items():
            redis.slowlog_reset()
            with ProcessPoolExecutor(1, spawn) as worker:
                seconds, memory, stall = worker.submit(_in_worker, action, backend, source).result()
            longest = max(entry["duration"] for entry in redis.slowlog_get(100_000)) / 1000
            yield (
                f"{name}, {title}",
                f"{seconds:.2f}",
                f"{memory / 1e6:.1f}",
                f"{stall * 1000:.1f}",
                f"{longest:.1f}" if name == "Redis" else "",
            )
    redis.config_set("slowlog-log-slower-than", -1)


def _with_blobs(backend):
    store = full_store(backend, sessions=100, turns=0, namespace="blobs")
    for session_id in session_ids(100):
        with store.open(session_id) as session:
            for name in "abcde":
                session.blobs.put(name, bytes(1000))
    return store


async def unused_blobs(bench):
    """An update that touches no blob."""
    yield "backend", "no blobs, µs", "five blobs, µs", "ratio"
    for name, backend in bench.backends().items():
        plain = full_store(backend, sessions=100, turns=0, namespace="no blobs")
        with plain, _with_blobs(backend) as filled:
            updates = (blocking(update(store), session_ids(100)) for store in (plain, filled))
            without, with_blobs = await race(300, *updates)
        yield name, f"{without:,.1f}", f"{with_blobs:,.1f}", f"{with_blobs / without:.2f}"


async def _document_row(backend):
    loads = []

    def load(path):
        loads.append(path)
        return json.loads(path.read_bytes())

    def get(session_id):
        with store.open(session_id, readonly=True) as session:
            model.get(session)

    def look(session_id):
        with store.open(session_id, readonly=True):
            pass

    def edit(session_id):
        with store.open(session_id) as session:
            model.edit(session)[0] = "edited"

    options = {"state": State, "backend": backend, "namespace": "documents"}
    with SessionStore(SessionConfig(), **options) as store:
        model = store.document(
            "model", load=load, save=lambda value, path: path.write_text(json.dumps(value))
        )
        with store.open("s") as session:
            model.set(session, ["x" * 996] * 1000)
        testing.restart(store)
        get("s")
        first = len(loads)
        times = await race(300, blocking(look, ["s"]), blocking(get, ["s"]))
        times += await race(10, blocking(edit, ["s"]))
    return first, len(loads) - first, *(f"{each:,.0f}" for each in times)


async def documents(bench):
    yield (
        "a JSON document of 1 MB",
        "loads by the first get",
        "loads by all later gets and edits",
        "read-only block, µs",
        "with get, µs",
        "block with edit, µs",
    )
    for name, backend in bench.backends().items():
        yield name, *await _document_row(backend)


def _many_blobs(store, count):
    with store.open("s") as session:
        for number in range(count):
            session.blobs.put(f"résumé {number}.txt", b"content")
    with store.open("s") as session:
        for name in session.blobs.sizes():
            session.blobs.read(name)
            session.blobs.delete(name)


def _many_copies(store, count):
    with store.open("s") as session:
        for number in range(count):
            session.blobs.put(f"{number}.txt", b"content")
            session.blobs.path(f"{number}.txt")


def _many_pieces(store, count):
    with store.open("s") as session:
        session.blobs.put("large", bytes(count * 512 * 1024))
    with store.open("s") as session:
        session.blobs.path("large")
        session.blobs.delete("large")


def _document(store, name, **options):
    return store.document(
        name, load=Path.read_text, save=lambda text, path: path.write_text(text), **options
    )


def _documents_of_one_session(store, count):
    models = [_document(store, f"model {number}") for number in range(count)]
    with store.open("s") as session:
        for number, model in enumerate(models):
            model.set(session, f"text {number}")
    with store.open("s") as session:
        for model in models:
            model.get(session)


def _sessions_with_a_document(store, count):
    model = _document(store, "model", max_live=count // 2)
    for session_id in session_ids(count):
        with store.open(session_id) as session:
            model.set(session, session_id)


def _live_objects_of_one_session(store, count):
    page = store.live(lambda session, address: object(), keyed=True, max_live=count)
    for first in (0, count):  # The second round displaces the first.
        with store.open("s") as session:
            for number in range(first, first + count):
                page(session, {"page": number})


def _sessions_with_a_live_object(store, count):
    page = store.live(lambda session: object(), max_live=count // 2)
    for session_id in session_ids(count):
        with store.open(session_id) as session:
            page(session)


_TENFOLD = {
    "blobs put, read and deleted": (_many_blobs, 100),
    "local copies in one block": (_many_copies, 100),
    "pieces of one blob": (_many_pieces, 40),
    "documents of one session": (_documents_of_one_session, 20),
    "sessions with a document": (_sessions_with_a_document, 100),
    "live objects of one session": (_live_objects_of_one_session, 100),
    "sessions with a live object": (_sessions_with_a_live_object, 100),
}


def _processor_time(directory, work, count):
    """The time until the session's belongings are gone again, on a new SQLite file."""
    directory.mkdir()
    started = time.process_time()
    with SessionStore(SessionConfig(), backend=directory / "sessions.db") as store:
        work(store, count)
    return time.process_time() - started


async def tenfold(bench):
    """Cost is in proportion if ten times as many take about ten times as long. Best of three."""
    yield "on SQLite", "usual number", "CPU ms", "ten times as many, CPU ms", "ratio"
    for title, (work, count) in _TENFOLD.items():
        usual, many = (
            min(_processor_time(bench.new_directory(), work, each) for _ in range(3))
            for each in (count, 10 * count)
        )
        yield title, count, f"{usual * 1000:,.1f}", f"{many * 1000:,.1f}", f"{many / usual:.1f}"
