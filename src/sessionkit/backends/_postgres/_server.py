"""Runs requests on pooled connections, and looks after the tables."""

import re
import time
from contextlib import suppress
from importlib.resources import files

import psycopg
from psycopg import errors

from ..._errors import BackendError
from ..._system._ticker import Ticker
from .._failures import AWAY, explain
from .._interface import Unavailable, newer_format
from .._pool import Pool
from .._request import Request
from ._connection import Answer, Connection
from ._failures import NEVER_CONNECTED, NOT_CONNECTED, NOT_INSTALLED, REFUSED
from ._settings import WAKING, Settings

_WRITES_BETWEEN_VACUUMS = 20_000
_DUPLICATES = errors.DuplicateSchema, errors.DuplicateTable, errors.DuplicateObject

_INSPECT = """
    SELECT CASE
        WHEN pg_is_in_recovery() THEN 'standby'
        WHEN s.oid IS NULL THEN 'missing'
        WHEN EXISTS (SELECT FROM pg_proc WHERE pronamespace = s.oid AND proname = 'run_calls')
            THEN 'ours'
        WHEN EXISTS (SELECT FROM pg_class WHERE relnamespace = s.oid) THEN 'foreign'
        ELSE 'empty'
    END
    FROM (SELECT (SELECT oid FROM pg_namespace WHERE nspname = %s)) s (oid)
"""


class Server:
    """One schema of one database."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._location = settings.location
        self._quoted = _quote(settings.schema)
        self._call = f"CALL {self._quoted}.run_calls($1, $2, NULL, NULL, NULL)".encode()
        self._pool = Pool(self._connect, Connection.close, settings.max_connections)
        self._has_connected = False
        self._silent_until = 0.0  # A server that has just fallen silent gets no time to wake.
        self._writes = 0  # Since the last vacuum. Racing threads may lose a few.
        self._vacuums = Ticker("vacuum", self._vacuum_if_due, 0)

    def close(self) -> None:
        self._writes = 0
        self._pool.close()

    def run(self, request: Request, text: bytes) -> Answer | BackendError | None:
        """Return the procedure's answer, or `None` if there are no tables to read.

        A statement that was refused has done nothing, and its error is returned. Others are raised.
        """
        answer = self._pool.run(self._exchange, request, text)
        if request.creates:
            self._writes += len(request.encoded)
        # On the only connection, a vacuum would hold up the calls.
        if self._writes >= _WRITES_BETWEEN_VACUUMS and self._settings.max_connections > 1:
            self._vacuums.start()
        return answer

    def _connect(self) -> Connection:
        options = self._settings.for_connecting(time.monotonic() > self._silent_until)
        try:
            # Nothing is prepared or set for a whole connection, so a pooler may swap the server's.
            connection = Connection.connect(autocommit=True, prepare_threshold=None, **options)
        except psycopg.Error as error:
            said = " ".join(str(error).split())  # Not chained: the error carries the password.
        else:
            connection.watch(self._settings.socket_timeout)
            self._has_connected = True
            return connection
        otherwise = AWAY if self._has_connected else NEVER_CONNECTED
        raise explain(self._location, said, said, NOT_CONNECTED, otherwise)

    def _exchange(
        self, connection: Connection, request: Request, text: bytes
    ) -> Answer | BackendError | None:
        try:
            try:
                return connection.run_calls(self._call, text, request.contents)
            except (errors.InvalidSchemaName, errors.UndefinedFunction):
                if not self._install(connection, request.creates):
                    return None
                return connection.run_calls(self._call, text, request.contents)
        except TimeoutError as error:
            self._silent_until = time.monotonic() + WAKING
            failure = explain(self._location, "", error, AWAY)
        except psycopg.Error as error:
            said = error.diag.message_primary or " ".join(str(error).split())
            if error.sqlstate == "SK001":
                return newer_format(self._location, said)
            is_rolled_back = error.diag.severity_nonlocalized == "ERROR"
            causes = REFUSED if is_rolled_back else AWAY
            failure = explain(self._location, error.sqlstate or "", said, causes)
        if isinstance(failure, Unavailable):
            raise failure
        return failure

    def _install(self, connection: Connection, creates: bool) -> bool:
        """Upgrade the tables of an older release, or create them. False if none are needed yet."""
        [(found,)] = connection.execute(_INSPECT, [self._settings.schema])
        if found == "standby":
            raise explain(self._location, "25006", "the server is a standby", REFUSED)
        if found == "foreign":
            raise BackendError(
                f"{self._location} holds another program's tables. They were left as they are. "
                "Give PostgresBackend a schema= of its own."
            )
        if found != "ours" and not creates:
            return False
        script = files(__package__).joinpath("schema.sql").read_text()
        script = re.sub(r"sessionkit(?=[.;])", lambda _: self._quoted, script)
        if found == "missing":
            script = f"CREATE SCHEMA {self._quoted};\n{script}"
        try:
            connection.run_patiently(script)  # As one transaction.
        except (errors.UniqueViolation, *_DUPLICATES):
            pass  # Of racing workers, the catalogue's unique indexes let just one commit.
        except errors.InsufficientPrivilege as error:
            raise explain(self._location, "", error.diag.message_primary, NOT_INSTALLED) from None
        return True

    def _vacuum_if_due(self) -> bool:
        """Each write leaves dead entries at the end of the indexes where scans begin.

        Autovacuum comes at most once a minute, and a busy minute makes scans several times slower.
        """
        if self._writes >= _WRITES_BETWEEN_VACUUMS:
            self._writes = 0
            began = time.monotonic()
            # Callers hear of a server's troubles from their own calls, and autovacuum remains.
            with suppress(BackendError):
                self._pool.run(self._vacuum)
            # However large the tables are, this takes a tenth of the time at most.
            self._vacuums.interval = 9 * (time.monotonic() - began)
        return False

    def _vacuum(self, connection: Connection) -> None:
        # For a role that does not own the table, it is skipped.
        try:
            connection.run_patiently(f"VACUUM (SKIP_LOCKED) {self._quoted}.records")
        except (psycopg.Error, TimeoutError) as error:
            raise explain(self._location, "", error, AWAY) from None


def _quote(name: str) -> str:
    """Spell a name so that nothing in it can end a string or a function's body."""
    escaped = re.sub(r"[^a-zA-Z0-9_]", lambda match: f"\\+{ord(match[0]):06x}", name)
    return f'U&"{escaped}"'
