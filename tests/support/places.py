"""One test's storage on each backend: how to connect to it, and what is physically in it."""

import json
import sqlite3
import uuid
from collections import Counter
from contextlib import closing
from urllib.parse import quote

from sessionkit.backends import MemoryBackend, RedisBackend, SQLiteBackend


class MemoryPlace:
    url, namespace = "memory://", "default"

    def __init__(self):
        self._backend = MemoryBackend()

    def backend(self):
        return self._backend

    def size(self):
        tables = self._backend._tables.values()
        return sum(
            len(t._recent) + len(t._owned) + len(t._on_time) + len(t._behind) + len(t._endings)
            for t in tables
        )

    def check(self):
        for table in self._backend._tables.values():
            rows = list(table._recent.values())
            assert table.sessions == len(rows)
            assert {row.uid for row in rows} == {
                *table._on_time,
                *(row.uid for row in table._behind),
            }
            assert Counter(row.key[0] for row in rows) == {
                owner: len(each) for owner, each in table._owned.items()
            }
            for index in (table._on_time.values(), table._behind):
                times = [row.last_active for row in index]
                assert times == sorted(times)
            for row in rows:
                assert row.claims == ()
                assert row.last_active >= table.earliest
                assert row.turn_count == len(row.turns or ())
                assert row.chars == sum(
                    len(question) + len(answer) for question, answer, _ in row.turns or ()
                )


class SQLitePlace:
    namespace = "default"

    def __init__(self, path):
        self.path, self.url = path, f"sqlite:///{path}"

    def backend(self):
        return SQLiteBackend(self.path)

    def sql(self, query, *parameters):
        with closing(sqlite3.connect(self.path, isolation_level=None, timeout=30)) as connection:
            return connection.execute(query, parameters).fetchall()

    def size(self):
        tables = self.sql("SELECT name FROM sqlite_master WHERE type = 'table'")
        return sum(self.sql(f"SELECT count(*) FROM {name}")[0][0] for (name,) in tables)

    def set_state(self, session_id, content):
        query = "REPLACE INTO states SELECT id, ? FROM sessions WHERE name = ?"
        self.sql(query, content, session_id.encode())

    def damage_history(self, session_id):
        query = "UPDATE turns SET answer = x'ff' WHERE session = (SELECT id FROM sessions WHERE name = ?)"
        self.sql(query, session_id.encode())

    def claims(self):
        return [
            claim
            for (claims,) in self.sql("SELECT claims FROM sessions")
            for claim in claims.split()
        ]

    def check(self):
        if not self.path.exists():
            return
        assert self.sql("PRAGMA integrity_check") == [("ok",)]
        assert self.claims() == []
        for table in ("states", "turns", "changes"):
            assert (
                self.sql(f"SELECT * FROM {table} WHERE session NOT IN (SELECT id FROM sessions)")
                == []
            )
        recounted = "SELECT count(*), ifnull(sum(chars), 0) FROM turns WHERE session = s.id"
        assert (
            self.sql(f"SELECT name FROM sessions s WHERE (turn_count, chars) != ({recounted})")
            == []
        )
        counted = "SELECT count(*) FROM sessions WHERE namespace = n.id"
        assert self.sql(f"SELECT name FROM namespaces n WHERE sessions != ({counted})") == []
        owned = self.sql("SELECT namespace, owner, count(*) FROM sessions GROUP BY 1, 2")
        assert sorted(self.sql("SELECT * FROM owners")) == sorted(owned)


class RedisPlace:
    def __init__(self, server, *, cluster=False):
        import redis

        self.server, self.url, self.cluster = server, server.url, cluster
        self.namespace = f"{{a}}:{uuid.uuid4().hex}}}"  # Braces would break a careless hash tag.
        self.prefix = f"sessionkit:{{{quote(self.namespace, safe='')}}}:".encode()
        self.client = redis.RedisCluster.from_url(self.url) if cluster else server.client

    def backend(self, **options):
        return RedisBackend(self.url, cluster=self.cluster, **options)

    def keys(self):
        return {
            key.removeprefix(self.prefix)
            for key in self.client.scan_iter(self.prefix + b"*", count=10_000)
        }

    def size(self):
        length = {b"hash": self.client.hlen, b"zset": self.client.zcard, b"list": self.client.llen}
        return sum(
            length[self.client.type(self.prefix + key)](self.prefix + key) for key in self.keys()
        )

    def set_state(self, session_id, content):
        self.client.hset(self.prefix + f"session:0:{session_id}".encode(), "state", content)

    def damage_history(self, session_id):
        self.client.lset(self.prefix + f"turns:0:{session_id}".encode(), 0, b"[2,\xff")

    def claims(self):
        sessions = (self.prefix + key for key in self.keys() if key.startswith(b"session:"))
        return [claim for key in sessions for claim in self.client.hget(key, "claims").split()]

    def check(self):
        client, prefix, keys = self.client, self.prefix, self.keys()

        def members(kind):
            return {key.removeprefix(kind) for key in keys if key.startswith(kind)}

        def ranked(name):
            return set(client.zrange(prefix + name, 0, -1))

        sessions = members(b"session:")
        assert self.claims() == []
        assert ranked(b"recent") == ranked(b"active") == sessions
        assert {
            key for owner in members(b"owner:") for key in ranked(b"owner:" + owner)
        } == sessions
        assert members(b"turns:") | members(b"changes:") | members(b"tallies:") <= sessions
        assert client.hlen(prefix + b"uids") == len(sessions)
        assert ranked(b"endings") == set(client.hkeys(prefix + b"reasons"))
        for key in sessions:
            turns = [json.loads(turn) for turn in client.lrange(prefix + b"turns:" + key, 0, -1)]
            recorded = [
                int(each)
                for each in client.hmget(prefix + b"session:" + key, "turn_count", "chars")
            ]
            assert recorded == [
                len(turns),
                sum(len(question) + len(answer) for _, _, question, answer in turns),
            ]

    def remove(self):
        for key in self.keys():
            self.client.delete(self.prefix + key)
        if self.cluster:
            self.client.close()
