"""Sends requests to Redis as pipelines, each request once.

The pools, the connections and the protocol are redis-py's. Its `Redis` class is left out: when a
call is interrupted, that can hand the next caller a connection on which a reply is still due.
"""

import logging
import re
import sys
import time
from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import redis
from redis.exceptions import NoScriptError, ReadOnlyError

from ..._errors import BackendError
from ..._system._forking import forks
from ._failures import ERRORS, Failures, needs_new_connection
from ._requests import SCRIPT, Command, Request

T = TypeVar("T")
Settings = dict[str, Any]  # The arguments of a `redis.ConnectionPool`.
Address = tuple[Any, ...]  # A host and a port, or nothing for the server in the settings.

_CHECK_POLICY_EVERY = 60.0
_CHUNK = 2**20  # `socket_timeout` applies to each chunk, so a large write cannot run out of time.
# A write that redis-py sent again would be told that somebody else had made it.
_NO_RETRY: Settings = {"retry": None, "retry_on_error": [], "retry_on_timeout": False}

_log = logging.getLogger("sessionkit")


class Node:
    """The connections to one server. After any trouble they are given up for new ones."""

    def __init__(self, settings: Settings, size: int) -> None:
        ours: Settings = {"decode_responses": False, "max_connections": sys.maxsize}
        self._pool = redis.ConnectionPool(**settings | _NO_RETRY | ours)
        self._check_policy_at = 0.0
        self._is_closed = False
        # A KeyboardInterrupt can leave a BlockingConnectionPool locked, but not this queue.
        self.permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(size):
            self.permits.put(None)

    def send(self, commands: Sequence[Command]) -> list[Any]:
        """Return each command's reply, or the server's refusal of it."""
        connection: Any = self._pool.get_connection()
        try:
            packed = connection.pack_commands(commands)
            chunks = [each[i : i + _CHUNK] for each in packed for i in range(0, len(each), _CHUNK)]
            connection.send_packed_command(chunks)
            return [_reply(connection) for _ in commands]
        except BaseException:
            connection.disconnect()
            raise
        finally:
            self._pool.release(connection)
            if self._is_closed:
                self.close()

    def check_policy(self, location: str) -> None:
        """Refuse a server that may evict any key."""
        if time.monotonic() < self._check_policy_at:
            return
        [info] = self.send([("INFO", "memory")])
        if isinstance(info, Exception):
            if not re.search("permission|unknown command", str(info)):
                raise info
            _log.warning("Redis at %s refuses INFO, so it may evict sessions unnoticed.", location)
            self._check_policy_at = float("inf")
            return
        if b"maxmemory_policy:allkeys" in info and b"\nmaxmemory:0\r" not in info:
            raise BackendError(
                f"Redis at {location} may evict any key when it is full, and sessions would "
                "vanish. Set its maxmemory-policy to noeviction, or to one of volatile-*."
            )
        self._check_policy_at = time.monotonic() + _CHECK_POLICY_EVERY

    def close(self) -> None:
        """Close the idle connections now, and the others when they come back."""
        self._is_closed = True
        self._pool.disconnect(inuse_connections=False)


class Client:
    """One server at a fixed address. It gets at most `size` pipelines at a time, and renewals."""

    def __init__(self, settings: Settings, size: int) -> None:
        self.size = size
        self.failures = Failures(settings)
        self._settings = settings
        self._nodes: dict[Address, Node] = {}
        self._has_met_primary = False
        forks.add(self._forget_nodes)

    def run(self, request: Request[T], *, is_urgent: bool = False) -> T:
        """An urgent request does not wait for its turn."""
        namespace, command, read = request
        try:
            [reply] = self._exchange(self._locate(namespace), [command], is_urgent)
        except ERRORS as error:
            reply = self.failures.explain(error)
        if isinstance(reply, Exception):
            raise reply
        return read(reply)

    def run_together(self, requests: Sequence[Request[Any]]) -> list[Any]:
        """Return each request's result, or its error. Each server gets its own in order."""
        places: dict[Address, list[int]] = {}
        try:
            for place, (namespace, _, _) in enumerate(requests):
                places.setdefault(self._locate(namespace), []).append(place)
        except ERRORS as error:
            return [self.failures.explain(error)] * len(requests)

        results: list[Any] = [None] * len(requests)
        for address, own in places.items():
            try:
                replies = self._exchange(address, [requests[place][1] for place in own])
            except ERRORS as error:
                replies = [self.failures.explain(error)] * len(own)
            for place, reply in zip(own, replies, strict=True):
                _, _, read = requests[place]
                results[place] = reply if isinstance(reply, Exception) else read(reply)
        return results

    def close(self) -> None:
        for address in list(self._nodes):
            self._give_up(address)

    def _locate(self, namespace: str) -> Address:
        """Return the address of the server that has a namespace."""
        return ()

    def _confirm(self, address: Address) -> None:
        """Raise if the answer that has just come from this server does not count."""

    def _give_up(self, address: Address) -> None:
        if node := self._nodes.pop(address, None):
            node.close()

    def _forget_nodes(self) -> None:
        self._nodes = {}

    def _exchange(
        self, address: Address, commands: list[Command], is_urgent: bool = False
    ) -> list[Any]:
        if (node := self._nodes.get(address)) is None:
            settings = self._settings | dict(zip(("host", "port"), address, strict=False))
            node = self._nodes.setdefault(address, Node(settings, self.size))
        try:
            if is_urgent:
                return self._send(address, node, commands)
            node.permits.get(timeout=self._settings["socket_timeout"])
            try:
                return self._send(address, node, commands)
            finally:
                node.permits.put(None)
        except Empty:
            raise redis.TimeoutError("All connections are waiting for it") from None
        except BaseException:
            self._give_up(address)
            raise

    def _send(self, address: Address, node: Node, commands: list[Command]) -> list[Any]:
        node.check_policy(self.failures.location)
        self.failures.has_answered = True
        replies = node.send(commands)
        if any(isinstance(reply, Exception) for reply in replies):
            replies = self._after_refusal(address, node, commands, replies)
        else:
            self._has_met_primary = True
        self._confirm(address)
        return replies

    def _after_refusal(
        self, address: Address, node: Node, commands: list[Command], replies: list[Any]
    ) -> list[Any]:
        _send_again(node, commands, replies, NoScriptError)
        refusals = [reply for reply in replies if isinstance(reply, Exception)]
        self._has_met_primary |= len(refusals) < len(replies)
        if not self._has_met_primary:  # The address may be meant to name a replica.
            _send_again(node, commands, replies, ReadOnlyError, "any role")
        if any(map(needs_new_connection, refusals)):
            self._give_up(address)
        explain = self.failures.explain
        return [explain(reply) if isinstance(reply, Exception) else reply for reply in replies]


def _reply(connection: Any) -> Any:
    try:
        return connection.read_response()
    except redis.ResponseError as refusal:
        return refusal


def _send_again(
    node: Node, commands: list[Command], replies: list[Any], refusal: type, *more: str
) -> None:
    """Send the script itself for the calls that met this refusal, which means that none ran."""
    refused = [i for i, reply in enumerate(replies) if isinstance(reply, refusal)]
    if refused and commands[0][0] == b"EVALSHA":
        again = node.send([("EVAL", SCRIPT, *commands[i][2:], *more) for i in refused])
        for i, reply in zip(refused, again, strict=True):
            replies[i] = reply
