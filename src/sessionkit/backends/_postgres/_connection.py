"""One connection, driven through psycopg's `pq` module.

That module is much thinner than a cursor, and lets us give up on a server that says nothing.
No statement is prepared and no setting is changed, so a pooler may swap the server's end.
"""

import selectors
from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from psycopg import pq
from psycopg.errors import Diagnostic

_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


class Refused(Exception):
    """The server answered with an error. `code` is its SQLSTATE."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class Connection:
    """Raises `TimeoutError` for a silent server, and `psycopg.Error` if the outcome is unknown."""

    def __init__(self, options: Mapping[str, Any], timeout: float | None) -> None:
        self._client = psycopg.connect(autocommit=True, **options)
        self._wire = self._client.pgconn
        self._timeout = timeout
        self._selector = _Selector()
        self._socket = self._selector.register(self._wire.socket, selectors.EVENT_READ).fd
        # The handler must not refer to us: in a cycle, the socket would be closed only late.
        warnings = self._standby_warnings = list[str]()

        def note(notice: Diagnostic) -> None:
            if notice.source_function == "SyncRepWaitForLSN":
                warnings.append(notice.message_primary or "")

        self._client.add_notice_handler(note)

    def close(self) -> None:
        self._client.close()

    def query(
        self, statement: bytes, parameters: Sequence[bytes | None], formats: Sequence[int]
    ) -> list[bytes | None]:
        """Return the one row of a statement, in binary."""
        self._wire.send_query_params(statement, parameters, None, formats, pq.Format.BINARY)
        result = self._finish()
        return [result.get_value(0, column) for column in range(result.nfields)]

    def run_script(self, script: bytes) -> None:
        """Run several statements as one transaction."""
        self._wire.send_query(script)
        self._finish()

    def _finish(self) -> pq.abc.PGresult:
        wire = self._wire
        if wire.flush():
            self._send_the_rest()
        results = []
        while True:
            while wire.is_busy():
                self._receive()
            if (result := wire.get_result()) is None:
                break
            results.append(result)
            if result.status == pq.ExecStatus.FATAL_ERROR:
                _raise_if_fatal(result)
        if self._standby_warnings:
            raise psycopg.OperationalError(self._standby_warnings[0])
        last = results[-1]
        if last.status == pq.ExecStatus.FATAL_ERROR:
            raise Refused(_field(last, pq.DiagnosticField.SQLSTATE), _message(last))
        return last

    def _send_the_rest(self) -> None:
        self._selector.modify(self._socket, selectors.EVENT_READ | selectors.EVENT_WRITE)
        while self._wire.flush():
            self._receive()
        self._selector.modify(self._socket, selectors.EVENT_READ)

    def _receive(self) -> None:
        # Look twice: if this process was paused past the timeout, the first look says nothing.
        if not (self._selector.select(self._timeout) or self._selector.select(0)):
            raise TimeoutError(f"no answer for {self._timeout:g} seconds")
        self._wire.consume_input()


def _raise_if_fatal(result: pq.abc.PGresult) -> None:
    """Only a plain error is known to have rolled back. The others end the connection."""
    if _field(result, pq.DiagnosticField.SEVERITY_NONLOCALIZED) != "ERROR":
        raise psycopg.OperationalError(_message(result))


def _message(result: pq.abc.PGresult) -> str:
    primary = _field(result, pq.DiagnosticField.MESSAGE_PRIMARY)
    return primary or result.error_message.decode(errors="replace")


def _field(result: pq.abc.PGresult, field: pq.DiagnosticField) -> str:
    return (result.error_field(field) or b"").decode(errors="replace")
