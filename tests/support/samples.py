"""Writes the samples of the current format to tests/project. Run it only until that is released.

With `tests` on PYTHONPATH:

    python -m support.samples
"""

import asyncio
import json
import re
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

from sessionkit import SessionConfig, SessionError, SessionStore
from sessionkit.adapters import Caller, by_conversation
from sessionkit.backends import PostgresBackend
from sessionkit.backends._interface import FORMAT
from sessionkit.testing import ManualClock
from support import postgres_servers, redis_servers
from support.contents import fill
from support.toy import Shop

ODD = "é\0\ud83d\ude00😀"
KEYS = {"plain": None, "encrypted": ["sample-key-" + "0" * 32]}
RESENT = Caller(meta={"threadId": "0123456789abcdef", "callId": "1"})


def open_store(backend, kind, clock, **bounds):
    config = SessionConfig(max_sessions=4, max_turns_per_session=2, ttl=100, **bounds)
    namespace = f"sample {kind}"
    return SessionStore(
        config, backend=backend, namespace=namespace, clock=clock, encryption_keys=KEYS[kind]
    )


def add_once(store):
    return asyncio.run(Shop(store, identify=[by_conversation], replay=True)("add", RESENT))


def write_sessions(backend):
    for kind in KEYS:
        store = open_store(backend, kind, ManualClock(), undo_depth=2)
        for session_id in ("evicted", "deleted"):
            store.record(session_id, "q", "a")
        store.delete("deleted")
        with store.open("with its own ttl") as session:
            session.ttl = 1000
        with store.for_owner("ann").open(ODD) as session:
            session.title = "Title é"
            session.state["word-field"] = "earlier"
            session.blobs.put("../word-name.txt", b"earlier")
            session.record("dropped", "a")
            session.record("q", ODD)
        fill(store, ODD, "word", "ann")
        add_once(store)
        with store.open("held when closed", readonly=True):
            pass
        with suppress(SessionError), store.open("held when closed"):
            store.close()


def write_sqlite(scratch, target):
    write_sessions(scratch / "sessions.db")
    target.unlink(missing_ok=True)
    with closing(sqlite3.connect(scratch / "sessions.db")) as source:
        source.execute("VACUUM INTO ?", [str(target)])
    with closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA journal_mode = WAL")


def write_redis(scratch, target):
    commands = []
    with redis_servers.RedisServer(scratch / "redis") as server:
        write_sessions(server.url)
        client = server.client
        for key in sorted(client.keys()):
            if client.type(key) == b"hash":
                name, pairs = b"HSET", client.hgetall(key).items()
            else:
                scored = client.zrange(key, 0, -1, withscores=True)
                name, pairs = b"ZADD", [(b"%d" % score, member) for member, score in scored]
            words = [name, key, *(word for pair in pairs for word in pair)]
            commands.append([word.decode("latin-1") for word in words])
    target.write_text(json.dumps(commands, indent=0) + "\n")


def write_postgres(target):
    with postgres_servers.PostgresServer() as server:
        write_sessions(PostgresBackend(server.url, schema="sample"))
        options = ["--schema=sample", "--inserts", "--no-owner", server.url]
        dump = subprocess.check_output([postgres_servers.PROGRAMS / "pg_dump", *options]).decode()
    # Only psql knows the lines with a backslash.
    target.write_text(re.sub(r"^(--|\\).*\n+", "", dump, flags=re.MULTILINE), "utf-8")


if __name__ == "__main__":
    samples = Path(__file__).parents[1] / "project" / f"format{FORMAT}"
    with tempfile.TemporaryDirectory() as directory:
        write_sqlite(Path(directory), samples / "sessions.db")
        write_redis(Path(directory), samples / "redis.json")
    write_postgres(samples / "postgres.sql")
