"""Runs requests on pooled connections, and looks after the tables."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from typing import Any

import psycopg
from psycopg import errors

from ..._errors import BackendError
from ..._system._ticker import Ticker
from .._interface import Unavailable
from . import _failures
from ._connection import Connection
from ._pool import Pool
from ._request import Request
from ._settings import Settings

Reply = tuple[Any, ...]

_WRITES_BETWEEN_VACUUMS = 20_000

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

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._quoted = _quote(settings.schema)
        self._call = f"CALL {self._quoted}.run_calls($1, $2, NULL, NULL, NULL)".encode()
        self._pool = Pool(settings)
        self._writes = 0  # Since the last vacuum. Racing threads may lose a few.
        self._vacuums = Ticker("vacuum", self._vacuum_if_due, 0)

    def close(self) -> None:
        self._writes = 0
        self._pool.close()

    def run(self, request: Request) -> Reply | BackendError | None:
        """Return the procedure's results, or `None` if there are no tables to read.

        A statement that was refused has done nothing, and its error is returned. Others are raised.
        """
        reply = self._pool.run(self._exchange, request)
        self._writes += len(request.keys)
        # On the only connection, a vacuum would hold up the calls.
        if self._writes >= _WRITES_BETWEEN_VACUUMS and self._settings.max_connections > 1:
            self._vacuums.start()
        return reply

    def _exchange(self, connection: Connection, request: Request) -> Reply | BackendError | None:
        location = self._settings.location
        try:
            with suppress(errors.InvalidSchemaName, errors.UndefinedFunction):
                return connection.call(self._call, request.parameters())
            if self._install(connection, request.creates):
                return connection.call(self._call, request.parameters())
            return None
        except psycopg.Error as error:
            if error.diag.severity_nonlocalized == "ERROR":  # Only that is known to roll back.
                failure = _failures.refused(location, error.sqlstate or "", _message(error))
            else:
                failure = _failures.cut_off(location, _message(error))
        if isinstance(failure, Unavailable):
            raise failure
        return failure

    def _install(self, connection: Connection, creates: bool) -> bool:
        """Upgrade the tables of an older release, or create them. False if none are needed yet."""
        location = self._settings.location
        (found,) = connection.call(_INSPECT, [self._settings.schema.encode()])
        if found == "standby":
            raise _failures.refused(location, "25006", "the server is a standby")
        if found == "foreign":
            raise _failures.foreign(location)
        if found != "ours" and not creates:
            return False
        script = files(__package__).joinpath("schema.sql").read_text()
        script = re.sub(r"sessionkit(?=[.;])", lambda _: self._quoted, script)
        if found == "missing":
            script = f"CREATE SCHEMA {self._quoted};\n{script}"
        try:
            with _taking_long(connection):
                connection.execute(script)  # As one transaction.
        except (
            errors.UniqueViolation,
            errors.DuplicateSchema,
            errors.DuplicateTable,
            errors.DuplicateObject,
        ):
            pass  # Of racing workers, the catalogue's unique indexes let just one commit.
        except errors.InsufficientPrivilege as error:
            raise _failures.cannot_install(location, _message(error)) from None
        return True

    def _vacuum_if_due(self) -> bool:
        """Each write leaves dead entries at the end of the indexes where scans begin.

        Autovacuum comes at most once a minute, and a busy minute makes scans several times slower.
        """
        if self._writes >= _WRITES_BETWEEN_VACUUMS:
            self._writes = 0
            began = time.monotonic()
            # Callers hear of a server's troubles from their own calls, and autovacuum remains.
            with suppress(psycopg.Error, BackendError):
                self._pool.run(self._vacuum)
            # However large the tables are, this takes a tenth of the time at most.
            self._vacuums.interval = 9 * (time.monotonic() - began)
        return False

    def _vacuum(self, connection: Connection) -> None:
        with _taking_long(connection):  # For a role that does not own a table, it is skipped.
            connection.execute(f"VACUUM (SKIP_LOCKED) {self._quoted}.records")


@contextmanager
def _taking_long(connection: Connection) -> Iterator[None]:
    """For a statement that reads a whole table."""
    usual, connection.timeout = connection.timeout, 600
    try:
        yield
    finally:
        connection.timeout = usual


def _message(error: psycopg.Error) -> str:
    return error.diag.message_primary or str(error)


def _quote(name: str) -> str:
    """Spell a name so that nothing in it can end a string or a function's body."""
    escaped = re.sub(r"[^a-zA-Z0-9_]", lambda match: f"\\+{ord(match[0]):06x}", name)
    return f'U&"{escaped}"'
