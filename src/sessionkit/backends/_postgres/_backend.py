"""Records in PostgreSQL. `schema.sql` has the tables, and the code that runs in the server."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, cast

from ... import _arguments
from ..._errors import BackendError
from .._addresses import Url
from .._interface import Backend, Call, Order, Outcome, Record, Write
from .._memory import MemoryBackend
from ._request import METHODS, Request


class PostgresBackend(Backend):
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
            from ._settings import read_settings
        except ImportError as error:
            raise ImportError(
                "PostgresBackend needs psycopg 3 and psycopg-pool. "
                "Install mcp-sessionkit with its `postgres` extra."
            ) from error
        self.lease = _arguments.seconds("lease", lease)
        if not 0 < self.lease < math.inf:
            raise ValueError(f"lease must be above zero and finite, not {lease!r}.")
        settings = read_settings(url, schema, **client_options)
        self._server = Server(settings)
        self.location = settings.location
        self.concurrency = min(self.concurrency, settings.max_connections)

    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        record, found = self._call("get", namespace, key, parts)
        return record, found

    def put(self, namespace: str, write: Write) -> Outcome:
        return cast(Outcome, self._call("put", namespace, write))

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
        """Make each namespace's calls in their order, in one round trip and one transaction."""
        results: list[Any] = [None] * len(calls)
        places: defaultdict[str, list[int]] = defaultdict(list)
        for place, (name, arguments) in enumerate(calls):
            if name in METHODS:
                places[arguments[0]].append(place)
            else:
                (results[place],) = super().run_together([calls[place]])
        for together in places.values():
            answers = self._run_all([calls[place] for place in together])
            for place, answer in zip(together, answers, strict=True):
                results[place] = answer
        return results

    def _run_all(self, calls: list[Call]) -> list[Any]:
        """Return each call's result or error. The calls are on one namespace."""
        results: list[Any] = []
        at_once = len(calls)
        while rest := calls[len(results) :]:
            try:
                answer = self._send(rest[:at_once])
            except BackendError as error:
                return results + [error] * len(rest)
            if isinstance(answer, list):
                results += answer
            elif at_once > 1:
                at_once = 1  # Most may work alone: a locked row or a full disk stops only some.
            else:
                results.append(answer)
        return results

    def _call(self, name: str, *arguments: object) -> Any:
        answer = self._send([(name, arguments)])
        if isinstance(answer, BackendError):
            raise answer
        return answer[0]

    def _send(self, calls: list[Call]) -> list[Any] | BackendError:
        """Return the results of as many calls as fit one round trip, or the server's refusal."""
        request = Request(calls, self.lease)
        reply = self._server.run(request)
        if reply is None:  # No write has created the tables yet.
            return MemoryBackend().run_together(request.calls)
        return reply if isinstance(reply, BackendError) else request.results(*reply)
