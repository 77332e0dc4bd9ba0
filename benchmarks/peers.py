"""sessionkit beside each peer, on the same work.

Each measurement returns the peer's time, ours, and that of version 1.1.0.
"""

import asyncio
import os
import subprocess
import sys
import threading
import time
import warnings
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, contextmanager, nullcontext
from functools import partial
from importlib import import_module
from pathlib import Path

import cattrs
import diskcache
import redis.asyncio
from agents import SQLiteSession
from agents.extensions.memory import RedisSession
from cachetools import TTLCache
from key_value.aio.stores.disk import DiskStore
from key_value.aio.stores.memory import MemoryStore
from key_value.aio.stores.postgresql import PostgreSQLStore
from key_value.aio.stores.redis import RedisStore
from mcp import Client
from mcp.server.mcpserver import MCPServer

import sessionkit
from sessionkit.status import Status, StatusBoard

from .workload import (
    ANSWER,
    QUESTION,
    State,
    awaited,
    blocking,
    full_store,
    race,
    record,
    session_ids,
    state,
    update,
    update_async,
)

IDS = session_ids(1000)
TURN = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": ANSWER}]
DAY = 24 * 3600
converter = cattrs.Converter()
warnings.filterwarnings("ignore", "A configured store is unstable")


@contextmanager
def full_stores(kits, backend=None, fsync=True, **options):
    """A store of each version. A path stands for a SQLite file of its own for each."""
    with ExitStack() as stack:
        stores = []
        for kit in kits:
            own = backend
            if isinstance(backend, Path):
                sqlite = import_module(f"{kit.__name__}.backends").SQLiteBackend
                own = sqlite(backend / f"{kit.__name__}.db", fsync=fsync)
            elif str(backend).startswith("postgres"):  # The versions' procedures differ.
                own = import_module(f"{kit.__name__}.backends").PostgresBackend(
                    backend, schema=kit.__name__
                )
            stores.append(stack.enter_context(full_store(own, kit=kit, **options)))
        yield stores


async def memory_record(kits, sessions, turns):
    cache, lock, ids = TTLCache(sessions, DAY), threading.Lock(), session_ids(sessions)

    def by_hand(session_id):
        with lock:
            history = cache.get(session_id) or deque(maxlen=turns)
            history.append((QUESTION, ANSWER, time.time()))
            cache[session_id] = history  # Assigned again to restart its idle time.

    for session_id in ids * turns:
        by_hand(session_id)
    with full_stores(kits, sessions=sessions, turns=turns, items=0) as stores:
        ours = (blocking(record(store), ids) for store in stores)
        return await race(20_000, blocking(by_hand, ids), *ours)


def opened(peer):
    return nullcontext(peer) if isinstance(peer, MemoryStore) else peer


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


async def update_beside(kits, backend, make_peer, callers, count):
    async with opened(make_peer()) as peer:
        theirs = awaited(await key_value_update(peer, IDS), IDS, callers)
        with full_stores(kits, backend, namespace=f"{callers} callers") as stores:
            ours = (awaited(update_async(store), IDS, callers) for store in stores)
            return await race(count, theirs, *ours)


async def sqlite_record(kits, directory, fsync):
    directory.mkdir()
    peer = SQLiteSession("", directory / "agents.db")

    def add(session_id, items=TURN):
        # One object for all sessions spares the peer a connection for each.
        peer.session_id = session_id
        return peer.add_items(items)

    for session_id in IDS:
        await add(session_id, TURN * 100)
    with ExitStack() as stack:
        stack.callback(peer.close)
        ours = []
        for kit in kits:
            path = directory / f"{kit.__name__}.db"
            sqlite = import_module(f"{kit.__name__}.backends").SQLiteBackend
            full_store(sqlite(path, fsync=False), kit=kit).close()
            backend = sqlite(path, fsync=fsync)
            store = kit.SessionStore(state=State, backend=backend, namespace=f"{kit.__name__} a")
            ours.append(awaited(record(stack.enter_context(store).aio), IDS))
        return await race(500, awaited(add, IDS), *ours)


async def sqlite_update(kits, directory):
    ours = full_stores(kits, directory, fsync=False)
    with ours as stores, diskcache.Cache(directory / "peer") as cache:
        updates = (blocking(update(store), IDS) for store in stores)
        return await race(1000, blocking(diskcache_update(cache, IDS), IDS), *updates)


async def redis_record(kits, url):
    async with redis.asyncio.from_url(url) as client:
        peers = {each: RedisSession(each, redis_client=client, ttl=DAY) for each in IDS}
        for peer in peers.values():
            await peer.add_items(TURN * 100)
        with full_stores(kits, url) as stores:
            ours = (awaited(record(store.aio), IDS) for store in stores)
            return await race(500, awaited(lambda each: peers[each].add_items(TURN), IDS), *ours)


def server_with_a_global():
    server, shared = MCPServer("global"), state()

    @server.tool()
    def add(amount: int) -> int:
        shared.count += amount
        return shared.count

    return server


def server_with_sessions(kit, how):
    """Return the server, and the argument that names a session of it."""
    server, store = MCPServer(how), kit.SessionStore(state=State)
    sessions = import_module(f"{kit.__name__}.adapters.mcp").SessionAdapter(store)
    current_session = kit.current_session

    def add(amount: int) -> int:
        session = current_session()
        session.state.count += amount
        return session.state.count

    if how == "attach":
        sessions.attach(server)
    server.tool()(sessions.inject(add) if how == "inject" else add)
    return server, {"session_id": store.create(state())}


async def tool_call(kits, how):
    servers = [(server_with_a_global(), {}), *(server_with_sessions(kit, how) for kit in kits)]
    async with AsyncExitStack() as stack:

        async def calls(server, handle):
            client = await stack.enter_async_context(Client(server))

            async def call(_):
                assert not (await client.call_tool("add", {"amount": 1} | handle)).is_error

            return awaited(call, IDS)

        return await race(200, *[await calls(*each) for each in servers])


async def status_command(kits, directory, old_files):
    board = StatusBoard("shop", directory=directory / "shop")
    for number in range(50):
        host = os.getpid() if number == 25 else 10**7 + number
        counters = {"tool_calls": 1}
        board.write(
            Status(
                session_id=f"s{number}", project_root=directory, counters=counters, host_pid=host
            )
        )
    for number in range(old_files):
        (path := directory / "shop" / "sessions" / f"old{number}.json").write_text("{}")
        os.utime(path, (0, time.time() - DAY))
    env = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    env["SESSIONKIT_STATUS_DIR"] = str(directory)
    env["PYTHONPATH"] = str(Path(kits[-1].__file__).parents[1])

    def runs(expected, program, *arguments):
        def operation(_):
            command = [sys.executable, "-c", program, *arguments]
            output = subprocess.check_output(command, input=b"{}", cwd=directory, env=env)
            assert output.startswith(expected)

        return blocking(operation, IDS)

    # What the installed command does.
    programs = (f"from {kit.__name__}._cli import main; main()" for kit in kits)
    ours = (runs(b"shop: tool_calls 1", program, "status", "shop") for program in programs)
    return await race(5, runs(b"", "import json, argparse"), *ours)


def comparisons(bench):
    """Our work, the peer, the highest ratio that we accept, and the measurement."""
    kits, folder = (sessionkit, bench.previous_release), bench.new_directory
    on_redis = (kits, bench.redis.url, partial(RedisStore, url=bench.redis.url))
    on_postgres = (kits, bench.postgres.url, partial(PostgreSQLStore, url=bench.postgres.url))
    on_disk = (kits, folder(), partial(DiskStore, directory=folder()))
    by_hand, agents, python = "TTLCache by hand", "Agents SQLiteSession", "Python importing json"
    postgres = "PostgreSQLStore"
    return [
        ("update, 64 callers, SQLite", "DiskStore", 0.75, update_beside, *on_disk, 64, 2000),
        ("update, 64 callers, Redis", "RedisStore", 0.6, update_beside, *on_redis, 64, 2000),
        ("update, 64 callers, PostgreSQL", postgres, 0.6, update_beside, *on_postgres, 64, 2000),
        ("update, one caller, Redis", "RedisStore", 1.15, update_beside, *on_redis, 1, 500),
        ("update, one caller, PostgreSQL", postgres, 1.3, update_beside, *on_postgres, 1, 300),
        ("update, memory", "MemoryStore", 0.5, update_beside, kits, None, MemoryStore, 1, 2000),
        ("update, SQLite, sync, no fsync", "diskcache", 1.6, sqlite_update, kits, folder()),
        ("record, SQLite, no fsync", agents, 0.55, sqlite_record, kits, folder(), False),
        ("record, SQLite", agents, None, sqlite_record, kits, folder(), True),
        ("record, Redis", "Agents RedisSession", 0.33, redis_record, kits, bench.redis.url),
        ("record, memory", by_hand, 5.5, memory_record, kits, 1000, 100),
        ("record, memory, 100,000 sessions", by_hand, None, memory_record, kits, 100_000, 10),
        ("tool call with inject", "a global variable", 1.4, tool_call, kits, "inject"),
        ("tool call with attach", "a global variable", 1.4, tool_call, kits, "attach"),
        ("sessionkit status", python, 2, status_command, kits, folder(), 0),
        ("status, 10,000 old files", python, None, status_command, kits, folder(), 10_000),
    ]  # fmt: skip


async def increments_kept(bench):
    """How many of 400 parallel increments of one session each store keeps."""
    yield "store", "of 400 parallel increments, kept"
    for name, backend in bench.backends().items():
        with full_store(backend, sessions=1, namespace="kept") as store:
            await asyncio.gather(*(update_async(store)("session-0") for _ in range(400)))
            yield f"sessionkit, {name}", store.snapshot("session-0").state.count
    peers = [
        MemoryStore(),
        RedisStore(url=bench.redis.url),
        PostgreSQLStore(url=bench.postgres.url),
    ]
    for peer in peers:
        async with opened(peer):
            # The Redis client refuses callers beyond its pool.
            await awaited(await key_value_update(peer, ["kept"]), ["kept"], 50)(400)
            yield type(peer).__name__, (await peer.get("kept"))["count"]

    peer = MemoryStore()
    await peer.put("kept", {"count": 0})

    async def increment_with_pause():
        count = (await peer.get("kept"))["count"]
        await asyncio.sleep(0)
        await peer.put("kept", {"count": count + 1})

    await asyncio.gather(*(increment_with_pause() for _ in range(400)))
    yield "MemoryStore, if the tool awaits between get and put", (await peer.get("kept"))["count"]
    with diskcache.Cache(bench.new_directory()) as cache, ThreadPoolExecutor(8) as pool:
        list(pool.map(diskcache_update(cache, ["kept"]), ["kept"] * 400))
        yield "diskcache in transact(), 8 threads", cache["kept"].count
