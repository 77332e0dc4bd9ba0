"""Sends requests to Redis as pipelines, each request once."""

from collections.abc import Sequence
from typing import Any, TypeVar

import redis
from redis.exceptions import ClusterDownError, MovedError, NoScriptError

from ..._errors import SessionError
from .._interface import Unavailable
from .._pool import Pool
from ._failures import ERRORS, Failures
from ._nodes import Cluster, Node, Server, new_connection
from ._requests import Request

T = TypeVar("T")
Connections = dict[Node, Any]  # What one caller borrows: a connection to each node, made as needed.

_CHUNK = 2**20  # `socket_timeout` applies to each chunk, so a large write cannot run out of time.


class Client:
    """Runs at most `size` pipelines at a time, and renews leases on one more connection."""

    def __init__(self, nodes: Server | Cluster, failures: Failures, size: int) -> None:
        self.failures = failures
        self.size = size
        self._nodes = nodes
        self._pool: Pool[Connections] = Pool(dict, _disconnect, size)
        self._reserved: Pool[Connections] = Pool(dict, _disconnect, 1)

    def run(self, request: Request[T], *, is_urgent: bool = False) -> T:
        pool = self._reserved if is_urgent else self._pool
        result: T | SessionError = pool.run(self._exchange, [request])[0]
        if isinstance(result, SessionError):
            raise result
        return result

    def run_together(self, requests: Sequence[Request[Any]]) -> list[Any]:
        """Return each request's result, or its error."""
        return self._pool.run(self._exchange, requests)

    def close(self) -> None:
        self._pool.close()
        self._reserved.close()
        self._nodes.close()

    def _exchange(self, connections: Connections, requests: Sequence[Request[Any]]) -> list[Any]:
        replies = self._round_trip(connections, requests, with_source=False)
        # A server that lacked the script ran nothing, so this is no repeat.
        if unknown := [i for i, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
            again = self._round_trip(connections, [requests[i] for i in unknown], with_source=True)
            for i, reply in zip(unknown, again, strict=True):
                replies[i] = reply
        return [
            self._failed(reply) if isinstance(reply, Exception) else request.read(reply)
            for request, reply in zip(requests, replies, strict=True)
        ]

    def _round_trip(
        self, connections: Connections, requests: Sequence[Request[Any]], *, with_source: bool
    ) -> list[Any]:
        """Send every node its requests, and only then wait for the replies."""
        places: dict[Node, list[int]] = {}
        try:
            for i, request in enumerate(requests):
                places.setdefault(self._nodes.node_for(request.namespace), []).append(i)
        except ERRORS as error:
            self._fail_waiters(error)
            return [error] * len(requests)

        replies: list[Any] = [None] * len(requests)
        for node, indexes in list(places.items()):
            packed = b"".join([requests[i].pack(with_source=with_source) for i in indexes])
            try:
                if node not in connections:
                    connections[node] = self._connect(node)
                connections[node].send_packed_command(_chunks(packed))
            except ERRORS as error:
                for i in places.pop(node):
                    replies[i] = error
        for node, indexes in places.items():
            for i, reply in zip(indexes, _receive(connections[node], len(indexes)), strict=True):
                replies[i] = reply
        return replies

    def _connect(self, node: Node) -> Any:
        connection = new_connection(node)
        try:
            connection.connect()
        except ERRORS as error:
            self._fail_waiters(error)
            raise
        return connection

    def _failed(self, error: Exception) -> SessionError:
        failure = self.failures.explain(error)
        is_broken = not isinstance(error, redis.ResponseError) or isinstance(failure, Unavailable)
        if is_broken or isinstance(error, MovedError | ClusterDownError):
            # After a restart or a switchover, the other connections are no better than this one.
            self._nodes.forget()
            self._pool.close()
            self._reserved.close()
        if isinstance(error, redis.TimeoutError):
            self._fail_waiters(error)
        return failure

    def _fail_waiters(self, error: Exception) -> None:
        if isinstance(failure := self.failures.explain(error), Unavailable):
            self._pool.fail_waiters(failure)
            self._reserved.fail_waiters(failure)


def _chunks(packed: bytes) -> list[memoryview]:
    whole = memoryview(packed)
    return [whole[start : start + _CHUNK] for start in range(0, len(packed), _CHUNK)]


def _receive(connection: Any, count: int) -> list[Any]:
    """Read replies. If the connection breaks, its error stands for all that are missing."""
    replies: list[Any] = []
    while len(replies) < count:
        try:
            replies.append(connection.read_response(disable_decoding=True))
        except redis.ResponseError as refusal:
            replies.append(refusal)
        except ERRORS as error:
            replies += [error] * (count - len(replies))
    return replies


def _disconnect(connections: Connections) -> None:
    for connection in connections.values():
        connection.disconnect()
