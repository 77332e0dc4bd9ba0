"""Each durable backend's database, with the faults that can befall it."""

import signal
import sqlite3
import time
from contextlib import ExitStack, closing, suppress

from support import postgres_servers, redis_servers
from support.proxy import Proxy
from support.waiting import until

from sessionkit.backends import PostgresBackend, RedisBackend, SQLiteBackend

# Short, so that brief faults outlast them.
LEASE = 0.8
SOCKET_TIMEOUT = 0.4


def backend_at(url):
    if url.startswith("sqlite"):
        return SQLiteBackend(url)
    kind = RedisBackend if url.startswith("redis") else PostgresBackend
    return kind(url, lease=LEASE, socket_timeout=SOCKET_TIMEOUT)


class SQLite(ExitStack):
    """`url` is for the workers and `direct_url` for the checker. `faults` has their weights."""

    def __init__(self, directory):
        super().__init__()
        self._path = directory / "sessions.db"
        self.url = self.direct_url = f"sqlite:///{self._path}"
        self.faults = {self.locked_file: 2}

    def locked_file(self, random):
        with closing(sqlite3.connect(self._path, isolation_level=None, timeout=60)) as other:
            other.execute("BEGIN IMMEDIATE")
            time.sleep(random.uniform(0, 0.3))


class _Networked(ExitStack):
    def serve(self, server):
        self.server = self.enter_context(server)
        self.proxy = self.enter_context(Proxy(server.port))
        self.direct_url = server.url
        self.url = server.url.replace(f":{server.port}", f":{self.proxy.port}")
        self.faults = {
            self.cut_reply: 5,
            self.late_reply: 2,
            self.late_request: 2,
            self.dropped_connections: 1,
            self.database_pause: 1,
            self.database_crash: 1,
        }

    def cut_reply(self, random):
        before = self.proxy.cuts
        keep = random.choice([0, 0, 1, 7])

        def has_cut_one():
            # The proxy may pick a request that gets no reply, such as a client's goodbye.
            self.proxy.cut_reply(keep=keep)
            with suppress(AssertionError):
                return until(lambda: self.proxy.cuts > before, patience=1)

        until(has_cut_one)

    def late_reply(self, random):
        self._delay("reply_delay", random)

    def late_request(self, random):
        """The request arrives after its sender has given up, and has sent it again."""
        self._delay("request_delay", random)

    def _delay(self, direction, random):
        setattr(self.proxy, direction, SOCKET_TIMEOUT * random.uniform(1, 3))
        time.sleep(0.03)
        setattr(self.proxy, direction, 0)

    def dropped_connections(self, random):
        self.proxy.hang_up()

    def database_pause(self, random):
        self.freeze()
        time.sleep(random.uniform(0, 1.5 * LEASE))
        self.thaw()

    def database_crash(self, random):
        self.crash()
        self.server.start()


class Redis(_Networked):
    def __init__(self, directory):
        super().__init__()
        if redis_servers.PROGRAM is None:
            raise SystemExit(f"The run {redis_servers.MISSING}.")
        durable = ("--appendonly", "yes", "--appendfsync", "always")
        self.serve(redis_servers.RedisServer(directory / "redis", *durable))
        self.crash = self.server.kill

    def freeze(self):
        self.server.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.server.process.send_signal(signal.SIGCONT)


class Postgres(_Networked):
    def __init__(self, directory):
        super().__init__()
        if postgres_servers.PROGRAMS is None:
            raise SystemExit(f"The run {postgres_servers.MISSING}.")
        self.serve(postgres_servers.PostgresServer())
        self.crash = self.server.crash
        self.freeze = self.server.freeze
        self.thaw = self.server.thaw


DATABASES = {"sqlite": SQLite, "redis": Redis, "postgres": Postgres}
