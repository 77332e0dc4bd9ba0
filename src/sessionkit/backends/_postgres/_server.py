"""Runs requests on pooled connections, and creates the tables when a write finds none."""

import re
from importlib.resources import files
from typing import Any

import psycopg

from ... import _arguments
from ..._errors import BackendError
from .._interface import Unavailable
from .._pool import Pool
from . import _failures
from ._connection import Connection, Refused
from ._options import connection_options, describe
from ._request import FORMATS, Request
from ._vacuum import Vacuum

Reply = tuple[bytes, bytes | None]

_NO_PROCEDURE = ("3F000", "42883")
_ALREADY_THERE = ("23505", "42P06", "42P07", "42710")

_INSPECT = b"""
    SELECT CASE
        WHEN pg_is_in_recovery() THEN 'standby'
        WHEN s.oid IS NULL THEN 'missing'
        WHEN EXISTS (SELECT FROM pg_proc WHERE pronamespace = s.oid AND proname = 'run_calls')
            THEN 'ours'
        WHEN EXISTS (SELECT FROM pg_class WHERE relnamespace = s.oid) THEN 'foreign'
        ELSE 'empty'
    END
    FROM (SELECT (SELECT oid FROM pg_namespace WHERE nspname = $1)) s (oid)
"""


class Server:
    """One schema of one database."""

    def __init__(
        self,
        url: str,
        schema: str,
        *,
        max_connections: int = 8,
        socket_timeout: _arguments.Duration | None = 3,
        **options: Any,
    ) -> None:
        self._schema = _arguments.label("schema", schema).encode()
        if len(self._schema) > 63 or b"\0" in self._schema:
            raise ValueError("schema must be at most 63 bytes long, and hold no NUL.")
        self.max_connections = _arguments.whole_number("max_connections", max_connections)
        if not max_connections:
            raise ValueError("max_connections must be 1 or more.")
        self._timeout = _arguments.socket_timeout("socket_timeout", socket_timeout)
        self._options = connection_options(url, options, self._timeout)
        self.location = describe(self._options, schema)
        self._quoted = _quote(schema)
        self._call = f"CALL {self._quoted}.run_calls($1, $2, $3, $4, $5, $6, $7, $8)".encode()
        self._pool = Pool(self._connect, Connection.close, max_connections)
        # A lease must not run out while its renewal waits for a connection.
        self._renewals = Pool(self._connect, Connection.close, 1)
        self._vacuum = Vacuum(self._options, self._quoted)

    def close(self) -> None:
        self._vacuum.cancel()
        self._disconnect()

    def run(self, request: Request, lock_timeout: int, apart: bool) -> Reply | BackendError | None:
        """Return the procedure's two results, or `None` if there are no tables to read.

        A statement that was refused has done nothing, and its error is returned. Others are raised.
        """
        pool = self._renewals if request.is_renewal else self._pool
        reply = pool.run(self._exchange, request.parameters(lock_timeout, apart), request.creates)
        self._vacuum.count(request.writes)
        return reply

    def _disconnect(self) -> None:
        self._pool.close()
        self._renewals.close()

    def _connect(self) -> Connection:
        try:
            return Connection(self._options, self._timeout)
        except psycopg.Error as error:
            failure = _failures.not_connected(self.location, str(error))
        if isinstance(failure, Unavailable):
            self._pool.fail_waiters(failure)
        raise failure  # Not chained: psycopg's error carries the connection and its password.

    def _exchange(
        self, connection: Connection, parameters: list[bytes | None], creates: bool
    ) -> Reply | BackendError | None:
        """Return a refusal, which keeps the connection. Raise `Unavailable`, which drops it."""
        try:
            return self._call_or_create(connection, parameters, creates)
        except Refused as error:
            failure = _failures.refused(self.location, error.code, str(error))
        except psycopg.Error as error:
            failure = _failures.cut_off(self.location, str(error))
        except TimeoutError as error:
            failure = _failures.cut_off(self.location, str(error))
            self._pool.fail_waiters(failure)
        if not isinstance(failure, Unavailable):
            return failure
        self._disconnect()  # After a restart or a switchover, the idle connections are as stale.
        raise failure

    def _call_or_create(
        self, connection: Connection, parameters: list[bytes | None], creates: bool
    ) -> Reply | None:
        try:
            return self._call_procedure(connection, parameters)
        except Refused as error:
            if error.code not in _NO_PROCEDURE:
                raise
        (found,) = connection.query(_INSPECT, [self._schema], [0])
        if found == b"standby":
            raise Refused("25006", "the server is a standby")
        if found == b"foreign":
            raise _failures.foreign(self.location)
        if found != b"ours":
            if not creates:
                return None
            self._create_tables(connection, with_schema=found == b"missing")
        return self._call_procedure(connection, parameters)

    def _call_procedure(self, connection: Connection, parameters: list[bytes | None]) -> Reply:
        replies, totals = connection.query(self._call, parameters, FORMATS)
        assert replies is not None
        return replies, totals

    def _create_tables(self, connection: Connection, with_schema: bool) -> None:
        script = files(__package__).joinpath("schema.sql").read_text()
        script = re.sub(r"sessionkit(?=[.;])", lambda _: self._quoted, script)
        if with_schema:
            script = f"CREATE SCHEMA {self._quoted};\n{script}"
        try:
            connection.run_script(script.encode())
        except Refused as error:
            # Of racing workers, the catalogue's unique indexes let just one commit.
            if error.code not in _ALREADY_THERE:
                raise


def _quote(name: str) -> str:
    """Spell a name so that nothing in it can end a string or a function's body."""
    escaped = re.sub(r"[^a-zA-Z0-9_]", lambda match: f"\\+{ord(match[0]):06x}", name)
    return f'U&"{escaped}"'
