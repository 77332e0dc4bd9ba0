"""Makes our client from a URL and options, or from a client of redis-py."""

import inspect
import os
from collections.abc import Mapping
from functools import partial
from typing import Any
from urllib.parse import urlencode

import redis
from redis.connection import parse_url

from ... import _arguments
from .._addresses import NO, YES
from ._client import Client
from ._failures import Failures
from ._nodes import Cluster, Server, new_connection
from ._url import RedisAddress

_MAX_CONNECTIONS = 16
_DEFAULTS = {"socket_timeout": 3.0, "socket_connect_timeout": 3.0, "protocol": 2}
_NEVER_SET = (
    "retry",
    "retry_on_timeout",
    "retry_on_error",
    "cluster_error_retry_attempts",
    "decode_responses",
)
# redis-py's other options take objects, which a URL cannot hold. Those that begin with ssl_ can.
_TEXT_OPTIONS = {
    "client_name",
    "db",
    "encoding",
    "encoding_errors",
    "health_check_interval",
    "host",
    "legacy_responses",
    "lib_name",
    "lib_version",
    "max_connections",
    "password",
    "path",
    "port",
    "protocol",
    "socket_connect_timeout",
    "socket_keepalive",
    "socket_read_size",
    "socket_timeout",
    "ssl",
    "tls",
    "username",
}
_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


def from_address(address: RedisAddress, is_cluster: bool, keywords: Mapping[str, Any]) -> Client:
    options = {**_DEFAULTS, **keywords, **_options_in(address)}
    for name in _NEVER_SET:
        if str(options.pop(name, None) or "").lower() not in NO:
            raise ValueError(
                f"{name} cannot be set: sessionkit decodes replies itself and never repeats a "
                "write."
            )
    size = str(options.pop("max_connections", None) or _MAX_CONNECTIONS)
    if not size.isdecimal():
        raise ValueError(f"max_connections must be a whole number above zero, not {size}.")
    for name in ("socket_timeout", "socket_connect_timeout"):
        options[name] = _arguments.socket_timeout(name, options[name])
    url = _with_tls(address.bare_url, options)
    _check(url, options, is_cluster)

    failures = Failures(address.location, is_cluster, _password(options))
    nodes: Server | Cluster
    if is_cluster:
        connect = partial(redis.RedisCluster.from_url, url, **options)
        nodes = Cluster(connect, redis.RedisCluster.close, failures)
    else:
        nodes = Server(redis.ConnectionPool.from_url(url, **options))
    return Client(nodes, failures, int(size) or _MAX_CONNECTIONS)


def from_redis_py(client: object) -> Client:
    nodes: Server | Cluster
    if isinstance(client, redis.RedisCluster):
        first = min(client.nodes_manager.nodes_cache.values(), key=lambda node: node.name)
        pool = client.get_redis_connection(first).connection_pool
        failures = Failures(_location(pool), True, _password(pool.connection_kwargs))
        nodes = Cluster(lambda: client, lambda _: None, failures)
    elif isinstance(client, redis.Redis):
        pool = client.connection_pool
        failures = Failures(_location(pool), False, _password(pool.connection_kwargs))
        nodes = Server(pool)
    else:
        kind = f"{type(client).__module__}.{type(client).__name__}"
        raise TypeError(
            "client must be a redis.Redis, a redis.RedisCluster or what a Sentinel's master_for "
            f"returns, not {kind}. Pass a blocking client for async code too, and a URL to "
            "RedisBackend itself."
        )
    return Client(nodes, failures, min(pool.max_connections, _MAX_CONNECTIONS))


def _options_in(address: RedisAddress) -> dict[str, Any]:
    """Return the options of a URL, converted as redis-py would."""
    for name in address.options:
        if name not in (*_TEXT_OPTIONS, *_NEVER_SET) and not name.startswith("ssl_"):
            raise ValueError(f"The Redis URL has the unknown option {name}. Remove or correct it.")
    parsed = parse_url(f"redis://?{urlencode(address.options)}")  # type: ignore[no-untyped-call]
    if isinstance(demand := parsed.get("ssl_cert_reqs"), str):
        parsed["ssl_cert_reqs"] = demand.lower().removeprefix("cert_")  # Celery's CERT_REQUIRED.
    return dict(parsed)


def _with_tls(url: str, options: dict[str, Any]) -> str:
    """Move `ssl=true` from the options to the scheme, which is where redis-py looks."""
    scheme, _, rest = url.partition(":")
    for name in ("ssl", "tls"):
        if name not in options:
            continue
        answer = str(options.pop(name)).lower()
        if answer in YES and scheme != "unix":
            scheme = "rediss"
        elif answer not in NO or scheme == "rediss":
            raise ValueError(
                f"{name}={answer} does not fit {scheme}://. Leave it out, and write rediss:// for "
                "TLS or redis:// for none."
            )
    return f"{scheme}:{rest}"


def _check(url: str, options: Mapping[str, Any], is_cluster: bool) -> None:
    """Show a bad option now, and by name. This connects to nothing."""
    if is_cluster and (url.startswith("unix:") or options.get("db")):
        raise ValueError("A cluster has only database 0, and no Unix socket. Correct the URL.")
    for name, value in options.items():
        if is_cluster and name in inspect.signature(redis.RedisCluster).parameters:
            continue
        if name.startswith("ssl_") and not url.startswith("rediss:"):
            raise ValueError(f"{name} needs TLS. Begin the URL with rediss://.")
        if name in _FILES and value and not os.path.exists(value):
            raise ValueError(f"{name} names a file that does not exist: {value}.")
        try:
            node = redis.ConnectionPool.from_url(url, **_DEFAULTS | {name: value})
            new_connection(node).pack_command("PING", "text")
        except (TypeError, ValueError, LookupError, redis.RedisError) as error:
            raise ValueError(f"redis-py does not take the option {name}: {error}") from None


def _password(settings: Mapping[str, Any]) -> str:
    password = settings.get("password") or ""
    return password.decode(errors="replace") if isinstance(password, bytes) else str(password)


def _location(pool: Any) -> str:
    settings = pool.connection_kwargs
    database = f"/{settings['db']}" if settings.get("db") else ""
    if isinstance(pool, redis.SentinelConnectionPool):
        return f"sentinel://{pool.service_name}{database}"
    if settings.get("path"):
        return f"unix://{settings['path']}"
    scheme = "rediss" if issubclass(pool.connection_class, redis.SSLConnection) else "redis"
    return f"{scheme}://{settings.get('host', 'localhost')}:{settings.get('port', 6379)}{database}"
