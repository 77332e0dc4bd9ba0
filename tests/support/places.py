"""One test's storage on each backend: how to connect to it, and what is physically in it."""

import sqlite3
import uuid
from collections import Counter
from contextlib import closing
from functools import cache
from urllib.parse import quote
from zlib import crc32

from attrs import evolve

from sessionkit._engine import _logs
from sessionkit._engine._database import connect, disconnect
from sessionkit._engine._head import HEAD_SEED, head_of, pack_head
from sessionkit.backends import MemoryBackend, PostgresBackend, RedisBackend, SQLiteBackend, Write

GROUPS = ("idle", "timed", "held", "idle/", "timed/", "held/", "ended", "prepared")


class Place:
    """All that can be seen through the backend's own interface."""

    namespace = "default"
    has_damage = False  # Then a session's size may be unknown.

    def __init__(self):
        self.namespaces = {self.namespace}  # Those that `check` looks at.
        self._database = None

    @property
    def raw(self):
        """An open backend of the test's own."""
        self._database = self._database or connect(self.backend())
        return self._database.backend

    def shards(self, namespace=None):
        name = quote(namespace or self.namespace, safe="", errors="surrogatepass")
        return [name, *(f"{name}#{number}" for number in range(1, self.raw.shards))]

    def records(self, shard=None):
        """The records of sessions and endings."""
        found = []
        for each in [shard] if shard else self.shards():
            after = ""
            while page := self.raw.walk(each, after, 1000):
                found += [record for record in page if record.groups]
                after = page[-1].key
        return found

    def claims(self):
        return [claim for record in self.records() for claim in head_of(record).claims]

    def alter(self, key, parts=(), **fields):
        """Change a record behind the stores' backs. `key` is "/<id>" without an owner."""
        self.has_damage = True
        for shard in self.shards():
            if record := self.raw.get(shard, key, ())[0]:
                version = ":".join([uuid.uuid4().hex, *record.version.split(":")[1:]])
                new = evolve(record, version=version, **fields)
                assert self.raw.put(shard, Write(key, record, new, dict(parts))).applied
                return
        raise KeyError(key)

    def set_head(self, key, head):
        packed = pack_head(head)
        self.alter(key, head=packed + crc32(packed, HEAD_SEED).to_bytes(4, "little"))

    def set_state(self, session_id, content):
        self.alter(f"/{session_id}", {"state": content})

    def damage_history(self, session_id):
        self.alter(f"/{session_id}", {"t0": _logs.pack_entry(("q", "a", 0)) + b"\xff"})

    def check(self):
        for namespace in self.namespaces:
            for shard in self.shards(namespace):
                self._check_shard(shard)

    def _check_shard(self, shard):
        raw, records = self.raw, self.records(shard)
        members = Counter(group for record in records for group in record.groups)
        for group in {*members, *GROUPS}:
            assert raw.count(shard, group, None, 10**9) == members[group]
        sessions = [record for record in records if "ended" not in record.groups]
        expected = Counter(f"sessions/{record.key.partition('/')[0]}" for record in sessions)
        expected = {
            "sessions/": 0,
            **expected,
            "sessions": len(sessions),
            "ended": members["ended"],
        }
        heads = {record.key: head_of(record) for record in records}
        if not (self.has_damage or any(head.is_damaged for head in heads.values())):
            amounts = Counter(dict.fromkeys(["bytes", "bytes/", "reserved", "reserved/"], 0))
            for key, head in heads.items():
                for owner in ("", "/" + key.partition("/")[0]):
                    amounts[f"bytes{owner}"] += head.size
                    amounts[f"reserved{owner}"] += head.is_reserved
            expected |= amounts
        assert dict(raw.counters(shard, list(expected))) == expected
        for record in sessions[:50]:
            self._check_parts(shard, record)

    def _check_parts(self, shard, record):
        """What the head names is there and adds up to its size, and nothing is just beyond."""
        head = head_of(record)
        turns = _logs.turn_names(head, 1000)
        revisions = [f"s{each.number}" for each in head.kept if each.state_size]
        kept = (
            turns + _logs.change_names(head)[:1000] + revisions + ["state"] * bool(head.state_size)
        )
        beyond = [f"t{head.first_turn - 1}", f"t{head.next_turn}", f"c{head.first_change - 1}"]
        beyond += [f"s{number}" for number in range(head.next_revision)[-100:]]
        parts = self.raw.get(shard, record.key, list({*kept, *beyond}))[1]
        assert set(parts) == set(kept)
        if head.files and not head.claims:
            assert head.files.first_uncommitted == head.files.next_number
            assert head.kept or not head.files.replaced
        is_plain = not any(part.startswith(b"\xff") for part in parts.values())
        if is_plain and not self.has_damage and len(turns) < 1000:
            assert head.state_size == len(parts.get("state", b""))
            assert head.kept_size == sum(len(parts[name]) for name in revisions)
            sizes = [_logs.size_of(parts[name]) for name in turns]
            assert head.turn_chars == sum(chars for chars, _ in sizes)
            assert head.turn_bytes == sum(size for _, size in sizes)

    def remove(self):
        if self._database:
            disconnect(self._database)


class MemoryPlace(Place):
    url = "memory://"

    def __init__(self):
        super().__init__()
        self._backend = MemoryBackend()

    def backend(self):
        return self._backend

    def size(self):
        total = 0
        for space in self._backend._namespaces.values():
            total += len(space.records) + len(space.counters) + sum(map(len, space.parts.values()))
            total += len(space.index().orders) + len(space.index().by_sequence)
        return total


class SQLitePlace(Place):
    def __init__(self, path):
        super().__init__()
        self.path, self.url = path, f"sqlite:///{path}"

    def backend(self):
        return SQLiteBackend(self.path, fsync=False)

    def sql(self, query, *parameters):
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=30)) as connection:
            return connection.execute(query, parameters).fetchall()

    def size(self):
        tables = self.sql("SELECT name FROM sqlite_master WHERE type = 'table'")
        return sum(self.sql(f"SELECT count(*) FROM {name}")[0][0] for (name,) in tables)

    def check(self):
        if self.path.exists():
            assert self.sql("PRAGMA integrity_check") == [("ok",)]
            super().check()


class RedisPlace(Place):
    def __init__(self, server, *, cluster=False, shards=1):
        self.server, self.url, self.cluster = server, server.url, cluster
        self.namespace = f"{{a}}:{uuid.uuid4().hex}}}"  # Braces would break a careless hash tag.
        self.prefix = f"sessionkit:{{{quote(self.namespace, safe='')}}}:".encode()
        self.client = server.cluster_client if cluster else server.client
        self._options = {"cluster": cluster, "shards": shards}
        super().__init__()

    def backend(self, **options):
        return RedisBackend(self.url, **self._options | options)

    def keys(self, shard=None):
        """The keys of one shard, by default the first, without their prefix."""
        prefix = f"sessionkit:{{{shard or self.shards()[0]}}}:".encode()
        found = self.client.scan_iter(prefix + b"*", count=10_000)
        return {key.removeprefix(prefix) for key in found}

    def check(self):
        super().check()
        for shard in self.shards():
            records = self.raw.walk(shard, "", 10**9)
            needed = {"meta", "records", "keys", "counters"}
            for record in records:
                needed |= {f"order:{group}" for group in record.groups}
                needed |= {f"times:{group}" for group in record.groups if record.time is not None}
                if "ended" not in record.groups or "prepared" in record.groups:
                    needed.add(f"parts:{record.key}")
            keys = {key.decode() for key in self.keys(shard)} - {"holders"}
            assert all(key.startswith("alive:") for key in keys - needed)  # 1.1.0's leases expire.
            assert self.client.hlen(f"sessionkit:{{{shard}}}:records") == len(records)

    def size(self):
        client = self.client
        length = {b"hash": client.hlen, b"zset": client.zcard, b"list": client.llen}
        keys = [self.prefix + key for key in self.keys()]
        return sum(length.get(client.type(key), client.exists)(key) for key in keys)

    def remove(self):
        super().remove()
        for key in self.client.scan_iter(self.prefix.removesuffix(b"}:") + b"*", count=10_000):
            self.client.execute_command("UNLINK", key)  # `unlink` warns in redis-py 6.0.


@cache
def _shared_backend(server):
    """A new connection to PostgreSQL takes longer than most tests."""
    return PostgresBackend(server.url)


class PostgresPlace(Place):
    """A namespace of its own in the default schema, which the tests share."""

    def __init__(self, server):
        self.server, self.url = server, server.url
        self.namespace = f"it's {uuid.uuid4().hex}"
        super().__init__()

    @property
    def raw(self):
        return _shared_backend(self.server)

    def backend(self, **options):
        return PostgresBackend(self.url, **options)

    def size(self):
        ((rows,),) = self.server.sql(
            """
            WITH space AS (SELECT id FROM sessionkit.namespaces WHERE name = %s),
                kept AS (SELECT id FROM sessionkit.records WHERE namespace = (TABLE space))
            SELECT (SELECT count(*) FROM kept)
                + (SELECT count(*) FROM sessionkit.parts WHERE record IN (TABLE kept))
                + (SELECT count(*) FROM sessionkit.holders WHERE namespace = (TABLE space))
                + (SELECT count(DISTINCT name) FROM sessionkit.counters
                    WHERE namespace = (TABLE space))
            """,
            self.shards()[0],
        )
        return rows
