"""Vacuums the table of records between autovacuum's visits.

Each write leaves dead entries at the end of the indexes where scans begin. Autovacuum comes at
most once a minute by default, and a busy minute makes those scans several times slower.
"""

import time
from collections.abc import Mapping
from contextlib import closing, suppress
from typing import Any

import psycopg

from ..._system._ticker import Ticker
from ._connection import Connection, Refused

_WRITES_BETWEEN = 20_000
_TIMEOUT = 600


class Vacuum:
    """Runs in the background. For a role that does not own the table, the server skips it."""

    def __init__(self, options: Mapping[str, Any], quoted_schema: str) -> None:
        self._options = options
        self._statement = f"VACUUM (SKIP_LOCKED) {quoted_schema}.records".encode()
        self._writes = 0
        self._ticker = Ticker("vacuum", self._run, 0)

    def count(self, writes: int) -> None:
        self._writes += writes  # Racing threads may lose a few, which does no harm.
        if self._writes >= _WRITES_BETWEEN:
            self._ticker.start()

    def cancel(self) -> None:
        self._writes = 0

    def _run(self) -> bool:
        if self._writes >= _WRITES_BETWEEN:
            self._writes = 0
            began = time.monotonic()
            # Callers hear of a server's troubles from their own calls, and autovacuum remains.
            with (
                suppress(psycopg.Error, Refused, TimeoutError),
                closing(Connection(self._options, _TIMEOUT)) as connection,
            ):
                connection.run_script(self._statement)
            # However large the table is, this takes a tenth of the time at most.
            self._ticker.interval = 9 * (time.monotonic() - began)
        return False
