"""Records in Redis or Valkey. redis-py is imported only when a backend is made."""

from collections.abc import Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, Self

from ... import _arguments
from ..._errors import BackendError
from .._addresses import Url
from .._batching import BatchingBackend
from .._interface import Call
from .._request import Request, lease_seconds
from . import _script

if TYPE_CHECKING:
    from ._client import Client


class RedisBackend(BatchingBackend):
    """Sessions shared by any number of machines. Making one connects to nothing.

    Args:
        url: `redis://`, `rediss://` or `unix://`, as text or as a URL object.
        lease: How long after a process has died its locks are free.
        cluster: Whether the server is a Redis Cluster.
        shards: Over how many hash tags of a cluster each namespace is spread.
        client_options: Passed to redis-py. `max_connections` (default 16) is also how many
            calls run at once.
    """

    system = "redis"

    def __init__(
        self,
        url: Url,
        *,
        lease: _arguments.Duration = timedelta(seconds=15),
        cluster: bool = False,
        shards: int = 1,
        **client_options: Any,
    ) -> None:
        _need_redis_py()
        from ._setup import from_url

        options = {"cluster": cluster, "shards": shards, **client_options}
        self._start(*from_url(url, options), lease)

    @classmethod
    def from_client(
        cls, client: Any, *, lease: _arguments.Duration = timedelta(seconds=15), shards: int = 1
    ) -> Self:
        """Use the server and the settings of a blocking redis-py client that you have set up.

        It may be a `Redis`, a `RedisCluster`, or what a `Sentinel`'s `master_for` returns. The
        backend opens connections of its own, without the client's retries and decoding. The client
        stays yours to use and to close.
        """
        _need_redis_py()
        from ._setup import from_redis_py

        backend = cls.__new__(cls)
        cls._start(backend, from_redis_py(client), shards, lease)
        return backend

    def _start(self, client: "Client", shards: int, lease: _arguments.Duration) -> None:
        self.lease = lease_seconds(lease)
        if not _arguments.whole_number("shards", shards):
            raise ValueError("shards must be 1 or more, not 0.")
        if shards > 1 and not client.failures.is_cluster:
            raise ValueError("shards needs a cluster. Pass cluster=True, or leave shards out.")
        self.shards = shards
        self.location = client.failures.location
        self.concurrency = min(client.size, self.concurrency)
        self._client = client
        self._has_met_primary = False  # Until then, the address may be meant to name a replica.

    def close(self) -> None:
        self._client.close()

    def _run(self, namespace: str, calls: Sequence[Call]) -> list[Any]:
        request = Request(calls, self.lease)
        command = _script.command(namespace, request, self._has_met_primary)
        is_renewal = len(calls) == 1 and calls[0][0] == "set_alive"
        replies, totals, parts, is_primary = self._client.send(namespace, command, is_renewal)
        if is_primary:
            self._has_met_primary = True
        explain = self._client.failures.explain
        replies = [explain(reply) if isinstance(reply, Exception) else reply for reply in replies]
        return request.results(replies, totals, parts, _script.record)

    def _read_format_1(self, namespace: str, name: str, *arguments: Any) -> Any:
        from ._format1 import RedisReader

        return getattr(RedisReader(self._client, namespace), name)(*arguments)


def _need_redis_py() -> None:
    try:
        import hiredis  # noqa: F401
        import redis  # noqa: F401
    except ImportError as error:
        raise BackendError(
            "The Redis backend needs redis-py and hiredis: install mcp-sessionkit's `redis` extra."
        ) from error
