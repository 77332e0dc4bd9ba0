"""psycopg's connection, with a watchdog for a server that says nothing."""

import math
from contextlib import suppress
from typing import Any, TypeVar

import psycopg
from msgspec import json
from psycopg import errors, generators
from psycopg.abc import Buffer, PQGen
from psycopg.adapt import Transformer
from psycopg.postgres import types
from psycopg.pq import ExecStatus, Format

T = TypeVar("T")

Answer = tuple[list[Any], list[int], list[bytes | None]]

_TICK = 0.1
# psycopg 3.2 takes only lists.
_PARAMETERS = [types["jsonb"].oid, types["bytea"].oid]
_FORMATS = [Format.TEXT, Format.BINARY]
_RESULTS = [types["text"].oid, types["int8"].array_oid, types["bytea"].array_oid]


class Connection(psycopg.Connection[Any]):
    """Raises `TimeoutError` after `timeout` seconds of silence. Close it then."""

    timeout: float | None = None
    _standby_warning: str | None = None  # That a commit has stopped waiting for its standby.

    def watch(self, timeout: float | None) -> None:
        """Call this once, before the connection is used."""
        self.timeout = timeout
        self._loader = Transformer()
        self._loader.set_loader_types(_RESULTS, Format.BINARY)
        self.add_notice_handler(self._note)

    def run_calls(self, statement: bytes, request: bytes, contents: Buffer) -> Answer:
        """Call the procedure of that name. This takes half of the time that a cursor does."""
        parameters = [request, contents]
        self.pgconn.send_query_params(statement, parameters, _PARAMETERS, _FORMATS, Format.BINARY)
        result = self.wait(generators.execute(self.pgconn))[-1]
        if self._standby_warning:
            raise psycopg.OperationalError(self._standby_warning)
        if result.status != ExecStatus.TUPLES_OK:
            raise errors.error_from_result(result)
        row = result.get_value(0, 0), result.get_value(0, 1), result.get_value(0, 2)
        replies, totals, parts = self._loader.load_sequence(row)
        return json.decode(replies), totals or [], parts or []

    def run_patiently(self, statements: str) -> None:
        """For statements that read a whole table."""
        usual, self.timeout = self.timeout, 600
        try:
            self.execute(statements)
        finally:
            self.timeout = usual

    def __del__(self, *_: Any) -> None:
        """psycopg would warn of the connections that a forked child leaves to its parent."""

    def wait(self, gen: PQGen[T], *_: Any, **__: Any) -> T:
        """psycopg does all of its waiting here."""
        return super().wait(self._watched(gen), _TICK)

    def _watched(self, steps: PQGen[T]) -> PQGen[T]:
        # Ticks are counted, not seconds, so that a pause of this process is not taken for silence.
        silent_ticks = 0
        try:
            awaited = next(steps)
            while silent_ticks * _TICK < (self.timeout or math.inf):
                ready = yield awaited
                silent_ticks = 0 if ready else silent_ticks + 1
                awaited = steps.send(ready)
        except StopIteration as finished:
            result: T = finished.value
            return result
        # Hanging up is not enough: a server process that waits for a standby does not notice it.
        if psycopg.capabilities.has_cancel_safe():  # An older libpq might wait for ever.
            with suppress(psycopg.Error):
                self.cancel_safe(timeout=min(self.timeout or 1, 1))
        raise TimeoutError(f"no answer for {self.timeout:g} seconds")

    def _note(self, notice: errors.Diagnostic) -> None:
        if notice.source_function == "SyncRepWaitForLSN":
            self._standby_warning = notice.message_primary
