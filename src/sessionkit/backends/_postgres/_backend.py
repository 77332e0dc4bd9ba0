"""Records in PostgreSQL. `schema.sql` has the tables, and the code that runs in the server."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ... import _arguments
from ..._errors import BackendError
from .._addresses import Url
from .._interface import Backend, Busy, Call, Order, Outcome, Record, Write
from .._memory import MemoryBackend
from ._request import METHODS, Request
from ._url import postgres_url

# How long a call waits for a row that another transaction has locked, in milliseconds.
_WAIT_ALONE = 250
_WAIT_TOGETHER = 50
_WAIT_APART = 5


class PostgresBackend(Backend):
    """Sessions in PostgreSQL 14 or later, shared by any number of machines.

    Nothing connects until the first call, and the first write creates the tables.

    Args:
        url: A `postgresql://` URL, or any other connection string of libpq's.
        schema: The schema for the tables. It must hold no others. `?schema=` in the URL works too.
        lease: After how many seconds a process that has stopped answering loses its locks.
        client_options: libpq's connection parameters, such as `password` or `sslmode`. Also
            `max_connections` (8), how many calls may run at once, and `socket_timeout` (3),
            after how many seconds of silence the server counts as away.
    """

    system = "postgresql"

    def __init__(
        self,
        url: Url,
        *,
        schema: str = "sessionkit",
        lease: _arguments.Duration = 15,
        **client_options: Any,
    ) -> None:
        try:
            from ._server import Server
        except ImportError as error:
            raise ImportError(
                "PostgresBackend needs psycopg 3. Install mcp-sessionkit with its `postgres` extra."
            ) from error
        self.lease = _arguments.seconds("lease", lease)
        if not 0 < self.lease < math.inf:
            raise ValueError(f"lease must be above zero and finite, not {lease!r}.")
        text, in_url = postgres_url(url)
        if in_url and schema not in ("sessionkit", in_url):
            raise ValueError("The URL and schema= name different schemas. Remove one of them.")
        self._server = Server(text, in_url or schema, **client_options)
        self.location = self._server.location
        self.concurrency = min(self.concurrency, self._server.max_connections)

    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        found: tuple[Record | None, Mapping[str, bytes]] = self._call("get", namespace, key, parts)
        return found

    def put(self, namespace: str, write: Write) -> Outcome:
        outcome: Outcome = self._call("put", namespace, write)
        return outcome

    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        return list(self._call("scan", namespace, groups, order, after, limit))

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        return int(self._call("count", namespace, group, times, limit))

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        return list(self._call("walk", namespace, after, limit))

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        return dict(self._call("counters", namespace, names))

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        self._call("set_alive", namespace, holder, alive)

    def is_alive(self, namespace: str, holder: str) -> bool:
        return bool(self._call("is_alive", namespace, holder))

    def close(self) -> None:
        self._server.close()

    def run_together(self, calls: Sequence[Call]) -> list[Any]:
        """Make each namespace's calls in one round trip and one transaction."""
        results: list[Any] = [None] * len(calls)
        by_namespace: defaultdict[str, list[int]] = defaultdict(list)
        for index, (name, arguments) in enumerate(calls):
            if name in METHODS:
                by_namespace[arguments[0]].append(index)
            else:
                (results[index],) = super().run_together([calls[index]])
        for indexes in by_namespace.values():
            indexes.sort(key=lambda index: _lock_order(calls[index]))
            while indexes:
                answered = self._send_together([calls[index] for index in indexes])
                for index, result in zip(indexes, answered, strict=False):
                    results[index] = result
                del indexes[: len(answered)]
        return results

    def _call(self, name: str, *arguments: object) -> Any:
        results = self._send([(name, arguments)], _WAIT_ALONE)
        if isinstance(results, BackendError):
            raise results
        return results[0]

    def _send_together(self, calls: list[Call]) -> list[Any]:
        """Like `_send`, but a call's error is its result, and one call does not fail the others."""
        try:
            results = self._send(calls, _WAIT_TOGETHER)
            if isinstance(results, Busy):
                results = self._send(calls, _WAIT_APART, apart=True)
        except BackendError as error:
            return [error] * len(calls)
        if isinstance(results, Busy):
            return [results] * len(calls)
        if isinstance(results, BackendError):
            return super().run_together(calls)  # Some may work alone: removals on a full disk do.
        return results

    def _send(
        self, calls: list[Call], lock_timeout: int, apart: bool = False
    ) -> list[Any] | BackendError:
        """Return the results of as many calls as fit one round trip, or the server's refusal.

        With `apart`, a call that meets a locked row has `Busy` as its result and the others go on.
        """
        request = Request(calls, self.lease)
        reply = self._server.run(request, lock_timeout, apart)
        if reply is None:  # No write has created the tables yet.
            return MemoryBackend().run_together(request.calls)
        if isinstance(reply, BackendError):
            return reply
        return request.results(*reply, self.location)


def _lock_order(call: Call) -> str:
    """Transactions that all lock rows in the order of their keys cannot deadlock."""
    name, arguments = call
    return arguments[1].key if name == "put" else ""
