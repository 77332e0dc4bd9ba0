"""Reads a connection string. Its text is never quoted in an error, since it may hold a password."""

import math
import re
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

_ENCODE = "In a URL's password, write / as %2F, ? as %3F, % as %25 and a space as %20."


def connection_options(url: str, given: dict[str, Any], timeout: float | None) -> dict[str, Any]:
    """Return libpq's parameters: our defaults, then those of the URL, then the given ones."""
    known = {option.keyword.decode() for option in psycopg.pq.Conninfo.get_defaults()}
    if unknown := sorted(given.keys() - known):
        raise _unknown_option(unknown[0])
    options = _parse(url) | {name: value for name, value in given.items() if value is not None}
    defaults: dict[str, Any] = {"fallback_application_name": "sessionkit"}
    if timeout is not None:
        defaults["connect_timeout"] = math.ceil(timeout)
    if "," in str(options.get("host", "")):
        defaults["target_session_attrs"] = "primary"
    return defaults | options | {"client_encoding": "UTF8"}


def describe(options: dict[str, Any], schema: str) -> str:
    host = options.get("host") or options.get("hostaddr") or "the default host"
    port = f":{options['port']}" if options.get("port") else ""
    database = f"/{options['dbname']}" if options.get("dbname") else ""
    return f"PostgreSQL at {host}{port}{database} (schema {schema})"


def _parse(text: str) -> dict[str, Any]:
    try:
        options = conninfo_to_dict(text)
    except psycopg.Error as error:
        unknown = re.search(r'invalid URI query parameter: "(\w+)"', str(error))
    else:
        if re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            return options
        raise ValueError(f"The PostgreSQL URL's port is not a number. {_ENCODE}")
    if unknown:
        raise _unknown_option(unknown[1])
    raise ValueError(f"url must look like postgresql://user:password@host/database. {_ENCODE}")


def _unknown_option(name: str) -> ValueError:
    is_ours = name in ("lease", "max_connections", "socket_timeout")
    remedy = f"Pass it as PostgresBackend(url, {name}=...)." if is_ours else "Remove it."
    return ValueError(f"PostgreSQL has no connection option {name}. {remedy}")
