"""Records in PostgreSQL. `schema.sql` has the tables, and the code that runs in the server."""

from collections.abc import Sequence
from typing import Any

from ... import _arguments
from .._addresses import Url
from .._batching import BatchingBackend
from .._interface import Call, Record
from .._memory import MemoryBackend
from .._request import Request, lease_seconds


class PostgresBackend(BatchingBackend):
    """Sessions in PostgreSQL 14 or later, shared by any number of machines.

    Nothing connects until the first call, and the first write creates the tables.

    Args:
        url: A `postgresql://` URL, or any other connection string of libpq's.
        schema: The schema for the tables, by default `sessionkit`. It must hold no others.
            `?schema=` in the URL works too.
        lease: After how many seconds a process that has stopped answering loses its locks.
        client_options: libpq's connection parameters, such as `sslmode`. `password` may be a
            function, which is called for each new connection. Also `max_connections` (8), and
            `socket_timeout` (3), after how many seconds of silence the server counts as away.
    """

    system = "postgresql"

    def __init__(
        self,
        url: Url,
        *,
        schema: str | None = None,
        lease: _arguments.Duration = 15,
        **client_options: Any,
    ) -> None:
        try:
            from ._server import Server
            from ._settings import Settings
        except ImportError as error:
            raise ImportError(
                "PostgresBackend needs psycopg 3. Install mcp-sessionkit with its `postgres` extra."
            ) from error
        self.lease = lease_seconds(lease)
        settings = Settings(url, schema, client_options)
        self._server = Server(settings)
        self.location = settings.location
        self.concurrency = min(self.concurrency, settings.max_connections)

    def close(self) -> None:
        self._server.close()

    def _run(self, namespace: str, calls: Sequence[Call]) -> list[Any]:
        """One round trip and one transaction."""
        request = Request(calls, self.lease)
        answer = self._server.run(request, request.as_json(namespace=namespace))
        if answer is None:  # No write has created the tables yet.
            return MemoryBackend().run_together(calls[: len(request.encoded)])
        if isinstance(answer, Exception):  # A locked row or a full disk stops only some calls.
            return [answer] if len(calls) == 1 else []
        return request.results(*answer, _record)


def _record(key: str, version: str, head: str, *entry: Any) -> Record:
    *groups, time, sequence = entry
    in_groups = tuple(group for group in groups if group is not None)
    return Record(key, version, bytes.fromhex(head), in_groups, time, sequence)
