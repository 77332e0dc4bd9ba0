"""Reads a Redis URL."""

import re
from urllib.parse import SplitResult, unquote

from attrs import field, frozen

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


@frozen
class RedisAddress:
    """`bare_url` has the scheme, the host and the port, or the socket. The rest is in `options`."""

    location: str
    bare_url: str
    is_cluster: bool
    shards: int | None
    options: dict[str, str] = field(repr=False)


def redis_address(url: Url) -> RedisAddress:
    form = "url must look like redis://[:password@]host[:port][/db], rediss://... or unix:///path."
    text = url_text("url", url)
    words, rest = split_scheme(text)
    if kind_of(text) != "redis":
        raise ValueError(form + why_no_url(text))
    if "sentinel" in words:
        raise ValueError(
            "A Sentinel cannot be named by URL. Pass "
            "RedisBackend.from_client(Sentinel([(host, port)]).master_for(name))."
        )
    parts = split_server(rest, form)
    host = parts.netloc.rpartition("@")[2]
    options = {"username": unquote(parts.username or ""), "password": unquote(parts.password or "")}
    if {"unix", "socket"} & set(words):
        scheme = "unix"
        bare_url = f"unix://{parts.path}"
    else:
        scheme = "rediss" if {"rediss", "valkeys", "ssl", "tls"} & set(words) else "redis"
        bare_url = f"{scheme}://{host}"
        options["db"] = parts.path.strip("/")
    if "@" in parts.query or not (parts.path if scheme == "unix" else _is_one_host(parts)):
        raise ValueError(
            f"{form} It needs one host, and its port must be a number. "
            "Percent-encode any / ? # or @ in the password."
        )
    if not (options.get("db") or "0").isdecimal():
        raise ValueError(f"{form} The database after the host must be a number.")

    in_query = dict(reversed(query_options(parts.query)))  # The first of a name counts.
    in_query["db"] = in_query.pop("virtual_host", "") or in_query.get("db", "")
    options = {name: value for name, value in (*options.items(), *in_query.items()) if value}
    cluster, shards = options.pop("cluster", "no").lower(), options.pop("shards", "")
    if cluster not in (*YES, *NO) or not (shards or "1").isdecimal():
        raise ValueError("In a Redis URL, cluster must be true or false, and shards a number.")
    is_cluster = "cluster" in words or cluster in YES
    location = f"{scheme}://{host}{parts.path}"
    return RedisAddress(location, bare_url, is_cluster, int(shards) if shards else None, options)


def _is_one_host(parts: SplitResult) -> bool:
    try:
        return (
            bool(parts.hostname)
            and parts.port != 0
            and not re.search(r"[,\s]", parts.hostname or "")
        )
    except ValueError:
        return False
