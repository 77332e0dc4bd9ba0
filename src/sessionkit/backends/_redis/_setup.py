"""Makes our client from a URL and options, or from a client of redis-py."""

import inspect
import os
import re
from functools import partial
from typing import Any

import redis
from redis.connection import parse_url

from ... import _arguments
from .._addresses import (
    NO,
    YES,
    Url,
    kind_of,
    query_options,
    split_scheme,
    split_server,
    url_text,
    why_no_url,
)
from ._client import Client, Settings
from ._routing import ClusterClient, SentinelClient

_FORM = "url must look like redis://[:password@]host[:port][/db], rediss://... or unix:///path."
_MAX_CONNECTIONS = 16
_TIMEOUTS = {"socket_timeout": 3.0, "socket_connect_timeout": 3.0}
# A word in a scheme, and the scheme that redis-py knows for it.
_SCHEMES = {"unix": "unix", "socket": "unix"} | dict.fromkeys(
    ("rediss", "valkeys", "ssl", "tls"), "rediss"
)
_NEVER_SET = ("retry", "retry_on_timeout", "retry_on_error", "decode_responses")
_FILES = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")


def from_url(url: Url, keywords: Settings) -> tuple[Client, int]:
    """Return the client, and the number of shards. This connects to nothing."""
    settings: Settings = {"connection_class": redis.Connection, "protocol": 2, **_TIMEOUTS}
    settings |= keywords | _parse(url)
    for name in _NEVER_SET:
        if str(settings.pop(name, None) or "").lower() not in NO:
            raise ValueError(f"{name} cannot be set: sessionkit repeats and decodes by itself.")
    for name in _TIMEOUTS:
        settings[name] = _arguments.socket_timeout(name, settings[name])
    size = _arguments.whole_number(
        "max_connections", settings.pop("max_connections", None) or _MAX_CONNECTIONS
    )
    shards, is_cluster = settings.pop("shards"), _is_on("cluster", settings.pop("cluster"))
    _settle_tls(settings)
    if not is_cluster:
        _check(settings)
        return Client(settings, size), shards

    if "path" in settings or settings.pop("db", 0):
        raise ValueError("A cluster has only database 0, and no Unix socket. Correct the URL.")
    own = inspect.signature(redis.RedisCluster).parameters.keys() - {"host", "port"}
    of_node = {name: value for name, value in settings.items() if name not in own}
    _check(of_node)
    is_tls = issubclass(settings.pop("connection_class"), redis.SSLConnection)
    connect = partial(redis.RedisCluster, **settings, ssl=is_tls)
    return ClusterClient(of_node, size, connect), shards


def from_redis_py(client: object) -> Client:
    pool: Any
    if isinstance(client, redis.RedisCluster):
        first = min(client.nodes_manager.nodes_cache.values(), key=lambda node: node.name)
        pool = client.get_redis_connection(first).connection_pool
    elif isinstance(client, redis.Redis):
        pool = client.connection_pool
    else:
        raise TypeError(
            "client must be a redis.Redis, a redis.RedisCluster or what a Sentinel's master_for "
            f"returns, not {type(client).__module__}.{type(client).__name__}. Pass a blocking "
            "client for async code too, and a URL to RedisBackend itself."
        )
    settings = {**pool.connection_kwargs, "connection_class": pool.connection_class}
    settings |= {name: settings.get(name) or seconds for name, seconds in _TIMEOUTS.items()}
    size = min(pool.max_connections, _MAX_CONNECTIONS)
    if isinstance(client, redis.RedisCluster):
        return ClusterClient(settings, size, lambda: client)
    if isinstance(pool, redis.SentinelConnectionPool) and pool.is_master:
        return SentinelClient(settings, size, pool)
    return Client(settings, size)


def _parse(url: Url) -> Settings:
    text = url_text("url", url)
    words, rest = split_scheme(text)
    if kind_of(text) != "redis":
        raise ValueError(_FORM + why_no_url(text))
    if "sentinel" in words:
        raise ValueError(
            "A Sentinel cannot be named by URL. Pass "
            "RedisBackend.from_client(Sentinel([(host, port)]).master_for(name))."
        )
    scheme = next((_SCHEMES[word] for word in words if word in _SCHEMES), "redis")
    parts = split_server(rest, _FORM)
    query_options(parts.query)  # Refuses a variable that was not expanded.
    # redis-py would take database 0 for a wrong name, and quote a password that it took for a port.
    host = re.fullmatch(r"(\[.+\]|[^,\s:]+)(:\d*)?", parts.netloc.rpartition("@")[2])
    if "@" in parts.query or not (parts.path if scheme == "unix" else host):
        raise ValueError(
            f"{_FORM} It needs one host. Percent-encode any / ? # or @ in the password."
        )
    if scheme != "unix" and not re.fullmatch(r"[/\d]*", parts.path):
        raise ValueError(f"{_FORM} The database after the host must be a number.")
    settings: Settings = parse_url(f"{scheme}:{rest}")  # type: ignore[no-untyped-call]
    if "cluster" in words:
        settings["cluster"] = True
    if "shards" in settings:
        if not settings["shards"].isdecimal():
            raise ValueError("In a Redis URL, shards must be a number.")
        settings["shards"] = int(settings["shards"])
    if demand := settings.get("ssl_cert_reqs"):
        settings["ssl_cert_reqs"] = demand.lower().removeprefix("cert_")  # Celery's CERT_REQUIRED.
    return settings if scheme == "unix" else {"port": 6379} | settings


def _is_on(name: str, value: object) -> bool:
    if (answer := str(value).lower()) not in (*YES, *NO):
        raise ValueError(f"{name} must be true or false.")
    return answer in YES


def _settle_tls(settings: Settings) -> None:
    """Turn `ssl=true` into the class of connection, as redis-py does for `rediss://`."""
    for name in settings.keys() & {"ssl", "tls"}:
        is_wanted = _is_on(name, settings.pop(name))
        if is_wanted and settings["connection_class"] is redis.Connection:
            settings["connection_class"] = redis.SSLConnection
        if is_wanted != issubclass(settings["connection_class"], redis.SSLConnection):
            raise ValueError(
                f"{name} contradicts the scheme. Write rediss:// for TLS, or redis://."
            )


def _check(settings: Settings) -> None:
    """Show a bad option now, and by name."""
    tried = {"connection_class": settings["connection_class"], "protocol": 2}
    for name, value in settings.items():
        if name.startswith("ssl_") and not issubclass(
            tried["connection_class"], redis.SSLConnection
        ):
            raise ValueError(f"{name} needs TLS. Begin the URL with rediss://.")
        if name in _FILES and value and not os.path.exists(value):
            raise ValueError(f"{name} names a file that does not exist: {value}.")
        tried[name] = value
        try:
            connection: Any = redis.ConnectionPool(**tried).make_connection()
            connection.pack_command("PING", "text")
        except (TypeError, ValueError, LookupError, AttributeError, redis.RedisError) as error:
            raise ValueError(f"redis-py does not take the option {name}: {error}") from None
