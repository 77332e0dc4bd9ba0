"""Runs a script on Redis, once."""

import socket
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from hashlib import sha1
from pathlib import Path
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

ERRORS = (redis.RedisError, redis.exceptions.RedisClusterException, OSError)
Refusal = redis.ResponseError

_NEVER_BLOCKS = 7000  # Bytes that fit into the send buffer of any idle socket.


@cache
def _script(step: str) -> tuple[bytes, bytes]:
    folder = Path(__file__).with_name("_lua")
    source = b"\n".join((folder / f"{name}.lua").read_bytes() for name in ("rules", step))
    return sha1(source, usedforsecurity=False).hexdigest().encode(), source


def _options(options: dict[str, Any]) -> dict[str, Any]:
    return {**options, "retry": Retry(NoBackoff(), 0)}  # A retry could apply a write twice.


def _packed(*command: bytes) -> list[bytes]:
    return [
        b"*%d\r\n%b"
        % (len(command), b"".join([b"$%d\r\n%b\r\n" % (len(each), each) for each in command]))
    ]


def _is_usable(connection: Any) -> bool:
    """False if it is not connected, or the server has dropped it."""
    try:
        return connection._sock is not None and not connection.can_read()
    except ERRORS:
        return False


def _is_whole(reply: bytes) -> bool:
    """Whether these bytes are a complete reply, and no error."""
    position, missing = 0, 1
    while (
        missing
        and (end := reply.find(b"\r\n", position)) > 0
        and (kind := reply[position]) in b"*$:"
    ):
        size = int(reply[position + 1 : end])
        position = end + 2 + (size + 2 if kind == ord("$") and size >= 0 else 0)
        missing += (max(size, 0) if kind == ord("*") else 0) - 1
    return not missing and position == len(reply)


def has_whole_reply(readable: socket.socket) -> bool:
    try:
        return _is_whole(readable.recv(2**16, socket.MSG_PEEK))
    except (OSError, ValueError):
        return False


class Link:
    """To one server, on bare connections: redis-py's client and pool would slow every step."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._pool: Any = redis.Redis.from_url(url, **_options(options)).connection_pool
        self._idle = [
            self._new_connection()
        ]  # Connects to nothing, and shows a misspelled option now.

    def _new_connection(self) -> Any:
        return self._pool.connection_class(**self._pool.connection_kwargs)

    def run(self, step: str, arguments: tuple[bytes, ...]) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._new_connection()
        if not _is_usable(connection):  # Nothing has been sent yet, so connecting again is safe.
            connection.disconnect()
        return self._complete(connection, step, arguments, is_sent=False)

    def start(
        self, step: str, arguments: tuple[bytes, ...]
    ) -> tuple[socket.socket, Callable[[], Any]] | None:
        """Send a script if that takes no waiting. Return its socket, and the function that reads the reply."""
        try:
            connection = self._idle.pop()
        except IndexError:
            return None
        is_plain = (
            type(connection._sock) is socket.socket
        )  # With TLS, a reply cannot be looked at in advance.
        if not (is_plain and sum(map(len, arguments)) < _NEVER_BLOCKS and _is_usable(connection)):
            self._idle.append(connection)
            return None
        connection.send_packed_command(
            _packed(b"EVALSHA", _script(step)[0], b"1", *arguments), check_health=False
        )
        return connection._sock, partial(self._complete, connection, step, arguments, is_sent=True)

    def _complete(
        self, connection: Any, step: str, arguments: tuple[bytes, ...], *, is_sent: bool
    ) -> Any:
        digest, source = _script(step)
        try:
            if not is_sent:
                connection.send_packed_command(_packed(b"EVALSHA", digest, b"1", *arguments))
            with suppress(
                redis.exceptions.NoScriptError
            ):  # Nothing ran, so what follows is no repeat.
                return connection.read_response()
            connection.send_packed_command(_packed(b"EVAL", source, b"1", *arguments))
            return connection.read_response()
        except BaseException as error:
            if not isinstance(error, Refusal):  # A late reply must not answer the next command.
                connection.disconnect()
            raise
        finally:
            self._idle.append(connection)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().disconnect()


class ClusterLink:
    """To a cluster, through redis-py's client, which follows the slots. It connects on first use."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self._clients: dict[None, Any] = {}

    def run(self, step: str, arguments: tuple[bytes, ...]) -> Any:
        if (client := self._clients.get(None)) is None:
            client = self._clients.setdefault(
                None, redis.RedisCluster.from_url(self._url, **_options(self._options))
            )
        digest, source = _script(step)
        with suppress(redis.exceptions.NoScriptError):
            return client.evalsha(digest, 1, *arguments)
        return client.eval(source, 1, *arguments)

    def start(self, step: str, arguments: tuple[bytes, ...]) -> None:
        """The client can only block."""

    def close(self) -> None:
        with suppress(KeyError, *ERRORS):
            self._clients.pop(None).close()
