"""Runs a script on Redis, once."""

from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

ERRORS = (redis.RedisError, redis.exceptions.RedisClusterException, OSError)
Refusal = redis.ResponseError


def _options(options: dict[str, Any]) -> dict[str, Any]:
    return {**options, "retry": Retry(NoBackoff(), 0)}  # A retry could apply a write twice.


class _Runner(ABC):
    @abstractmethod
    def _send(self, name: bytes, /, *arguments: bytes) -> Any: ...

    def run(self, script: tuple[bytes, bytes], key: bytes, *arguments: bytes) -> Any:
        digest, source = script
        try:
            return self._send(b"EVALSHA", digest, b"1", key, *arguments)
        except redis.exceptions.NoScriptError:  # Nothing ran, so this is no repeat.
            return self._send(b"EVAL", source, b"1", key, *arguments)


class Link(_Runner):
    """To one server, on bare connections: redis-py's client and pool would add a third to the time of a step."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._pool: Any = redis.Redis.from_url(url, **_options(options)).connection_pool
        self._idle = [self._new_connection()]  # Connects to nothing, and shows a misspelled option now.

    def _new_connection(self) -> Any:
        return self._pool.connection_class(**self._pool.connection_kwargs)

    def _send(self, *command: bytes) -> Any:
        try:
            connection = self._idle.pop()
        except IndexError:
            connection = self._new_connection()
        try:
            connection.connect()
            if _was_dropped(connection):  # Nothing has been sent yet, so a new connection is safe.
                connection.disconnect()
            connection.send_packed_command([_packed(command)])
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


def _packed(command: tuple[bytes, ...]) -> bytes:
    return b"*%d\r\n%b" % (len(command), b"".join([b"$%d\r\n%b\r\n" % (len(each), each) for each in command]))


def _was_dropped(connection: Any) -> bool:
    try:
        return bool(connection.can_read())
    except ERRORS:
        return True


class ClusterLink(_Runner):
    """To a cluster, through redis-py's client, which follows the slots. It connects on first use."""

    def __init__(self, url: str, options: dict[str, Any]) -> None:
        self._url, self._options = url, options
        self._clients: dict[None, Any] = {}

    def _send(self, name: bytes, /, *arguments: bytes) -> Any:
        if (client := self._clients.get(None)) is None:
            client = self._clients.setdefault(None, redis.RedisCluster.from_url(self._url, **_options(self._options)))
        return client.execute_command(name.decode(), *arguments)

    def close(self) -> None:
        with suppress(KeyError, *ERRORS):
            self._clients.pop(None).close()
