"""What format 2 stored must open for ever. The samples are never made again.

They were made with `PYTHONPATH=tests python tests/project/test_format_2.py`.
"""

import asyncio
import json
import re
import shutil
import subprocess
import tempfile
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pytest
from support import postgres_servers
from support.contents import fill, notes_of
from support.processes import durable
from support.redis_servers import RedisServer
from support.toy import Shop

from sessionkit import Change, SessionConfig, SessionNotFound, SessionStore, Stats, Turn
from sessionkit.adapters import Caller, by_conversation
from sessionkit.backends import PostgresBackend
from sessionkit.testing import ManualClock

SAMPLES = Path(__file__).with_name("format2")
START = datetime(2026, 1, 1, tzinfo=UTC)
ODD = "é\0\ud83d\ude00😀"
CONFIG = SessionConfig(max_sessions=4, max_turns_per_session=2, ttl=100)
KEYS = {"plain": None, "encrypted": ["sample-key-" + "0" * 32]}
RESENT = Caller(meta={"threadId": "0123456789abcdef", "callId": "1"})


def open_store(backend, kind, clock):
    namespace = f"sample {kind}"
    return SessionStore(
        CONFIG, backend=backend, namespace=namespace, clock=clock, encryption_keys=KEYS[kind]
    )


def add_once(store):
    return asyncio.run(Shop(store, identify=[by_conversation], replay=True)("add", RESENT))


def write_sample(store):
    for session_id in ("evicted", "deleted", "with its own ttl"):
        store.record(session_id, "q", "a")
    with store.open("with its own ttl") as session:
        session.ttl = 1000
    for _ in range(2):
        store.for_owner("ann").record(ODD, "q", ODD)
    fill(store, ODD, "word", "ann")
    assert add_once(store) == 1
    store.delete("deleted")
    store.open("held when closed").__enter__()


@pytest.fixture
def sample(place):
    if place.url.startswith("sqlite"):
        shutil.copy(SAMPLES / "sessions.db", place.path)
        yield place.backend()
    elif place.url.startswith("redis"):
        commands = json.loads((SAMPLES / "redis.json").read_text())
        for command in commands:  # Each character stands for a byte.
            place.client.execute_command(*(each.encode("latin-1") for each in command))
        yield place.backend()
        place.client.delete(*place.client.keys("sessionkit:{sample%20*"))
    else:
        with place.server.connect() as connection:
            connection.execute((SAMPLES / "postgres.sql").read_text("utf-8"))
        yield PostgresBackend(place.url, schema="sample")
        place.server.sql("DROP SCHEMA sample CASCADE")


@durable
@pytest.mark.parametrize("kind", KEYS)
def test_a_store_of_format_2_opens_whole_and_takes_writes(sample, kind, clock):
    with open_store(sample, kind, clock) as store:
        ann = store.for_owner("ann")
        found = ann.snapshot(ODD)
        assert found.state == {"word-field": ["word-value", date(2026, 1, 2), Decimal("1.10")]}
        assert found.turns == [
            Turn(number=1, question="q", answer=ODD, at=START),
            Turn(number=2, question="word-question", answer="word-answer\r\n\u2028", at=START),
        ]
        assert found.changes == [
            Change(tool="word-tool", summary="word-summary", at=START),
            Change(tool="quiet", summary=None, at=START),
        ]
        assert (found.counters, found.alerts) == ({"word-counter": 1.5}, {"word-alert": 1})
        ids = ["held when closed", "@conversation:0123456789abcdef", ODD, "with its own ttl"]
        assert [each.session_id for each in store.list_sessions()] == ids
        assert store.stats() == Stats(sessions=4, created=6, expired=0, evicted=1, deleted=1)
        for reason in ("evicted", "deleted"):
            with pytest.raises(SessionNotFound, match=reason), store.open(reason, create=False):
                pass
        assert add_once(store) == 1
        with ann.open(ODD) as session:
            assert session.blobs.sizes() == {"../word-name.txt": 9, "empty": 0}
            assert session.blobs.read("../word-name.txt") == b"word-blob"
            assert notes_of(store).get(session) == "word-document"
            session.record("new", "a")
        with store.open("held when closed", timeout=0) as session:
            assert session.is_blank
        clock.advance(101)
        with store.open("with its own ttl") as session:
            assert (session.ttl, store.session_count()) == (timedelta(seconds=1000), 1)


def redis_commands(client):
    for key in sorted(client.keys()):
        if client.type(key) == b"hash":
            yield [b"HSET", key, *(each for pair in client.hgetall(key).items() for each in pair)]
        else:
            members = client.zrange(key, 0, -1, withscores=True, score_cast_func=bytes)
            yield [b"ZADD", key, *(each for name, score in members for each in (score, name))]


def make_samples(directory):
    SAMPLES.mkdir()
    with RedisServer(directory) as redis, postgres_servers.PostgresServer() as postgres:
        in_schema = PostgresBackend(postgres.url, schema="sample")
        for backend in (directory / "sessions.db", redis.url, in_schema):
            for kind in KEYS:
                with open_store(backend, kind, ManualClock()) as store:
                    write_sample(store)
        shutil.copy(directory / "sessions.db", SAMPLES)
        commands = [[each.decode("latin-1") for each in c] for c in redis_commands(redis.client)]
        (SAMPLES / "redis.json").write_text(json.dumps(commands, indent=0))
        dump = [postgres_servers.PROGRAMS / "pg_dump", "--inserts", "--no-owner", postgres.url]
        # Without the comments, and the commands that only psql knows.
        script = re.sub(r"(?m)^(--|\\).*\n+", "", subprocess.check_output(dump, text=True))
        (SAMPLES / "postgres.sql").write_text(script, "utf-8")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        make_samples(Path(scratch))
