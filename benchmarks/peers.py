"""sessionkit beside each peer, on the same work."""

import asyncio
import os
import subprocess
import sys
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cattrs
import diskcache
import redis.asyncio
from agents import SQLiteSession
from agents.extensions.memory import RedisSession
from cachetools import TTLCache
from key_value.aio.stores.memory import MemoryStore
from key_value.aio.stores.redis import RedisStore
from mcp import Client
from mcp.server.mcpserver import MCPServer

from sessionkit import Session, SessionStore
from sessionkit._system._processes import find
from sessionkit.adapters.mcp import SessionAdapter
from sessionkit.backends import SQLiteBackend
from sessionkit.status import Status, StatusBoard

from .workload import (
    ANSWER,
    QUESTION,
    State,
    awaited,
    blocking,
    full_store,
    race,
    session_ids,
    state,
    update,
    update_async,
)

IDS = session_ids(1000)
TURN = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]
DAY = 24 * 3600
converter = cattrs.Converter()


async def memory_record(sessions, turns):
    cache, lock, ids = TTLCache(sessions, DAY), threading.Lock(), session_ids(sessions)

    def by_hand(session_id):
        with lock:
            history = cache.get(session_id) or deque(maxlen=turns)
            history.append((QUESTION, ANSWER, time.time()))
            cache[session_id] = history  # Assigned again to restart its idle time.

    for session_id in ids * turns:
        by_hand(session_id)
    with full_store(sessions=sessions, turns=turns, items=0) as store:
        ours = blocking(lambda each: store.record(each, QUESTION, ANSWER), ids)
        return await race(20_000, ours, blocking(by_hand, ids))


async def key_value_update(peer, ids):
    async def operation(session_id):
        loaded = converter.structure(await peer.get(session_id), State)
        loaded.count += 1
        await peer.put(session_id, converter.unstructure(loaded), ttl=DAY)

    for session_id in ids:
        await peer.put(session_id, converter.unstructure(state()), ttl=DAY)
    return operation


def diskcache_update(cache, ids):
    def operation(session_id):
        with cache.transact():
            loaded = cache.get(session_id)
            loaded.count += 1
            cache.set(session_id, loaded, expire=DAY)

    for session_id in ids:
        cache.set(session_id, state(), expire=DAY)
    return operation


async def update_beside_key_value(backend, peer, count):
    with full_store(backend, namespace="update") as store:
        return await race(
            count,
            awaited(update_async(store), IDS),
            awaited(await key_value_update(peer, IDS), IDS),
        )


async def sqlite_record(directory, fsync):
    peer = SQLiteSession("", directory / f"agents-{fsync}.db")

    def add(session_id, items=TURN):
        peer.session_id = (
            session_id  # One object for all sessions spares the peer a connection for each.
        )
        return peer.add_items(items)

    for session_id in IDS:
        await add(session_id, TURN * 100)
    path = directory / f"record-{fsync}.db"
    full_store(path).close()
    with SessionStore(state=State, backend=SQLiteBackend(path, fsync=fsync)) as store:
        times = await race(
            500,
            awaited(lambda each: store.aio.record(each, QUESTION, ANSWER), IDS),
            awaited(add, IDS),
        )
    peer.close()
    return times


async def sqlite_update(directory):
    with (
        full_store(directory / "update.db") as store,
        diskcache.Cache(directory / "diskcache") as cache,
    ):
        return await race(
            1000, blocking(update(store), IDS), blocking(diskcache_update(cache, IDS), IDS)
        )


async def redis_record(url):
    async with redis.asyncio.from_url(url) as client:
        peers = {each: RedisSession(each, redis_client=client, ttl=DAY) for each in IDS}
        for peer in peers.values():
            await peer.add_items(TURN * 100)
        with full_store(url, namespace="record") as store:
            ours = awaited(lambda each: store.aio.record(each, QUESTION, ANSWER), IDS)
            return await race(500, ours, awaited(lambda each: peers[each].add_items(TURN), IDS))


async def tool_call(items):
    ours, theirs, shared = MCPServer("ours"), MCPServer("theirs"), state(items)
    sessions = SessionAdapter(SessionStore(state=State))

    @ours.tool(name="add")
    @sessions.inject
    def with_session(amount: int, session: Session[State]) -> int:
        if session.is_new:
            session.state = state(items)
        session.state.count += amount
        return session.state.count

    @theirs.tool(name="add")
    def with_global(amount: int) -> int:
        shared.count += amount
        return shared.count

    async with Client(ours) as first, Client(theirs) as second:
        calls = [
            awaited(lambda _, client=client: client.call_tool("add", {"amount": 1}), IDS)
            for client in (first, second)
        ]
        return await race(200, *calls)


async def status_command(directory, old_files):
    directory = directory / f"status-{old_files}"
    board, me = StatusBoard("shop", directory=directory / "shop"), find(os.getpid())
    for number in range(50):
        host = (
            {"host_pid": me.pid, "host_started": me.started}
            if number == 25
            else {"host_pid": 10**7 + number}
        )
        board.write(
            Status(
                session_id=f"s{number}", project_root=directory, counters={"tool_calls": 1}, **host
            )
        )
    for number in range(old_files):
        (path := directory / "shop" / "sessions" / f"old{number}.json").write_text("{}")
        os.utime(path, (0, time.time() - DAY))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["SESSIONKIT_STATUS_DIR"] = str(directory)

    def runs(expected, *command):
        def operation(_):
            assert subprocess.check_output(command, input=b"{}", cwd=directory, env=env).startswith(
                expected
            )

        return blocking(operation, IDS)

    ours = runs(
        b"shop: tool_calls 1", Path(sys.executable).with_name("sessionkit"), "status", "shop"
    )
    return await race(5, ours, runs(b"", sys.executable, "-c", "import json, argparse"))


def comparisons(directory, url):
    """Our work, the peer, the highest ratio that we accept, and the measurement."""
    memory, on_redis = "py-key-value MemoryStore", "py-key-value RedisStore"
    return [
        ("memory record, 1,000 sessions", "TTLCache by hand", 2, lambda: memory_record(1000, 100)),
        (
            "memory record, 100,000 sessions",
            "TTLCache by hand",
            2,
            lambda: memory_record(100_000, 10),
        ),
        (
            "memory update, async",
            memory,
            0.6,
            lambda: update_beside_key_value(None, MemoryStore(), 2000),
        ),
        (
            "SQLite record, async",
            "Agents SQLiteSession",
            0.5,
            lambda: sqlite_record(directory, False),
        ),
        (
            "SQLite record, async, fsync",
            "Agents SQLiteSession",
            1,
            lambda: sqlite_record(directory, True),
        ),
        ("SQLite update, sync", "diskcache", 1.5, lambda: sqlite_update(directory)),
        ("Redis record, async", "Agents RedisSession", 0.33, lambda: redis_record(url)),
        (
            "Redis update, async",
            on_redis,
            1.25,
            lambda: update_beside_key_value(url, RedisStore(url=url), 500),
        ),
        ("tool call with inject", "a global variable", 1.15, lambda: tool_call(20)),
        ("tool call with inject, one-field state", "a global variable", None, lambda: tool_call(0)),
        (
            "sessionkit status",
            "python importing json, argparse",
            2,
            lambda: status_command(directory, 0),
        ),
        (
            "sessionkit status, 10,000 old files",
            "the same",
            None,
            lambda: status_command(directory, 10_000),
        ),
    ]


async def increments_kept(directory, url):
    """Yield how many of 400 parallel increments of one session each store keeps."""
    for name, backend in (("memory", None), ("SQLite", directory / "kept.db"), ("Redis", url)):
        with full_store(backend, sessions=1, namespace="kept") as store:
            await asyncio.gather(*(update_async(store)("session-0") for _ in range(400)))
            yield f"sessionkit, {name}", store.snapshot("session-0").state.count
    for name, peer in (("MemoryStore", MemoryStore()), ("RedisStore", RedisStore(url=url))):
        operation = await key_value_update(peer, ["kept"])
        slots = asyncio.Semaphore(50)  # The Redis client refuses callers beyond its pool.

        async def increment(operation=operation, slots=slots):
            async with slots:
                await operation("kept")

        await asyncio.gather(*(increment() for _ in range(400)))
        yield f"py-key-value {name}", (await peer.get("kept"))["count"]

    peer = MemoryStore()
    await peer.put("kept", {"count": 0})

    async def increment_with_pause():
        count = (await peer.get("kept"))["count"]
        await asyncio.sleep(0)
        await peer.put("kept", {"count": count + 1})

    await asyncio.gather(*(increment_with_pause() for _ in range(400)))
    yield (
        "py-key-value MemoryStore, if the tool awaits between get and put",
        (await peer.get("kept"))["count"],
    )
    with diskcache.Cache(directory / "kept") as cache, ThreadPoolExecutor(8) as pool:
        list(pool.map(diskcache_update(cache, ["kept"]), ["kept"] * 400))
        yield "diskcache in transact(), 8 threads", cache["kept"].count
