"""Finds the server that has a namespace, and opens connections to it.

redis-py supplies the settings, the connections and a cluster's map. Its clients and pools send none
of our commands: they would repeat writes by themselves, and take longer than the server does.
"""

from collections.abc import Callable
from typing import Any

import redis

from .._interface import Unavailable
from .._pool import Pool
from ._failures import ERRORS, Failures
from ._requests import prefix

Node = redis.ConnectionPool  # It serves only as the address and the settings of one server.

_NO_RETRY_OR_DECODING: dict[str, Any] = {
    "retry": None,
    "retry_on_error": [],
    "retry_on_timeout": False,
    "decode_responses": False,
}


def new_connection(node: Node) -> Any:
    """Return a connection that has yet to connect."""
    return node.connection_class(**node.connection_kwargs | _NO_RETRY_OR_DECODING)


class Server:
    """One server, at a fixed address or wherever Sentinel says when a connection is made."""

    def __init__(self, node: Node) -> None:
        self._node = node

    def node_for(self, namespace: str) -> Node:
        return self._node

    def forget(self) -> None:
        pass

    def close(self) -> None:
        pass


class Cluster:
    """The primaries of a cluster. Its map is fetched at first use, and again after `forget`."""

    def __init__(
        self, connect: Callable[[], Any], disconnect: Callable[[Any], object], failures: Failures
    ) -> None:
        self._connect = connect
        self._failures = failures
        self._clients = Pool(self._new_client, disconnect, 1)
        self._nodes: dict[str, Node] = {}
        self._is_stale = False

    def node_for(self, namespace: str) -> Node:
        nodes = self._nodes
        if namespace not in nodes:
            found = self._clients.run(self._look_up, namespace)
            if isinstance(found, Exception):
                raise found
            nodes[namespace] = found
        return nodes[namespace]

    def forget(self) -> None:
        self._is_stale = True
        self._nodes = {}

    def close(self) -> None:
        self._nodes = {}
        self._clients.close()

    def _new_client(self) -> Any:
        try:
            return self._connect()
        except ERRORS as error:
            self._fail_waiters(error)
            raise

    def _look_up(self, client: Any, namespace: str) -> Node | Exception:
        try:
            if self._is_stale:
                client.nodes_manager.initialize()
                self._is_stale = False
            primary = client.get_node_from_key(prefix(namespace))
            node: Node = client.get_redis_connection(primary).connection_pool
        except ERRORS as error:
            self._fail_waiters(error)
            return error  # Not raised, so that the client is kept: it knows the other nodes.
        return node

    def _fail_waiters(self, error: Exception) -> None:
        if isinstance(failure := self._failures.explain(error), Unavailable):
            self._clients.fail_waiters(failure)
