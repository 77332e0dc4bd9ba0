"""psycopg's pool, made to tell its callers why it cannot connect.

By itself it connects in the background, retries for minutes, and only logs the cause. Here a pool
lasts until its first failure. Its waiters fail with that, and the next call starts a new one.
"""

import copy
import threading
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import psycopg
from psycopg_pool import ConnectionPool, PoolClosed, PoolTimeout

from ..._errors import BackendError
from ..._system._forking import forks
from .._interface import Busy
from . import _failures
from ._connection import Connection
from ._settings import Settings

T = TypeVar("T")

_FOR_EVER = 1e6  # Seconds. Connecting and each use of a connection have their own timeouts.

# A forked child keeps its parent's pools here, since collecting one takes locks that may be held.
_inherited: list[object] = []


class _Failed:
    """Goes through the pool in place of a connection that could not be made."""

    def __init__(self, error: BackendError) -> None:
        self.error = error

    def close(self) -> None:
        pass


class _Connector:
    """Stands for the pool's connection class."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._has_connected = False
        self._made = weakref.WeakSet[Connection]()

    def connect(self, _: str) -> Connection | _Failed:
        settings = self._settings
        try:
            # Nothing is prepared or set for a whole connection, so a pooler may swap the server's.
            connection = Connection.connect(
                autocommit=True, prepare_threshold=None, **settings.with_password()
            )
        except BackendError as error:
            return _Failed(error)
        except psycopg.Error as error:
            failure = _failures.not_connected(settings.location, str(error), self._has_connected)
            if isinstance(failure, Busy) and not all(each.closed for each in self._made):
                raise  # The server is full. The callers share what we have, and the pool retries.
            return _Failed(failure)  # Not chained: psycopg's error carries the password.
        connection.timeout = settings.socket_timeout
        self._has_connected = True
        self._made.add(connection)
        return connection


class _StockPool(ConnectionPool[Any]):
    failure: BackendError | None = None  # For its waiters. Without one, they try the next pool.


class Pool:
    """Lends at most `max_connections` connections. It stays usable after a failure or `close`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._connector: Any = _Connector(settings)
        self._current: list[_StockPool] = []  # One or none.
        self._lock = threading.Lock()
        self._is_silent = False
        weakref.finalize(self, _close, self._current)  # Also at exit, while its threads still run.
        forks.add(self._leave_to_parent)

    def run(self, work: Callable[..., T], *arguments: Any) -> T:
        """Return `work(connection, *arguments)`.

        If it raises, all connections are replaced: after a restart or a switchover, the idle ones
        are as stale. To keep them after a plain refusal, return the error instead.
        """
        while True:
            pool = self._open()
            try:
                return self._lend(pool, work, arguments)
            except PoolClosed:
                if pool.failure is None:
                    continue
            except PoolTimeout:
                raise _failures.cut_off(self._settings.location, "still no answer") from None
            except TimeoutError as error:
                self._is_silent = True
                pool.failure = _failures.cut_off(self._settings.location, str(error))
                _close([pool])
            except BaseException:  # Even a KeyboardInterrupt, which may leave the pool one short.
                _close([pool])
                raise
            raise copy.copy(pool.failure)

    def close(self) -> None:
        """Close the idle connections now, and the others when they come back."""
        _close(self._current)

    def _lend(self, pool: _StockPool, work: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        # A server that sleeps gets time to wake. One that has just fallen silent is not waited for.
        connection = pool.getconn(self._settings.socket_timeout if self._is_silent else _FOR_EVER)
        if isinstance(connection, _Failed):
            pool.failure = connection.error
            raise connection.error
        try:
            result = work(connection, *arguments)
        except BaseException:
            connection.close()  # A late reply must not answer the next call.
            raise
        self._is_silent = False
        pool.putconn(connection)
        return result

    def _open(self) -> _StockPool:
        with self._lock:
            if not self._current or self._current[0].closed:
                pool = _StockPool(
                    connection_class=self._connector,
                    min_size=0,
                    max_size=self._settings.max_connections,
                    name="sessionkit-postgres",
                    num_workers=1,
                    open=True,
                )
                self._current[:] = [pool]
            return self._current[0]

    def _leave_to_parent(self) -> None:
        _inherited.extend(self._current)
        self._current.clear()
        self._connector = _Connector(self._settings)
        self._lock = threading.Lock()


def _close(pools: list[_StockPool]) -> None:
    for pool in pools:
        pool.close(timeout=1)  # Its thread may be connecting to a server that says nothing.
