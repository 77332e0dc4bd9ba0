"""Hands a URL to psycopg's parser, after translating what other programs spell differently.

A URL may hold a password, so no message quotes one, and no error that might is chained.
"""

import re
from typing import Any
from urllib.parse import quote, urlencode

import psycopg
from psycopg.conninfo import conninfo_to_dict

from .. import _addresses
from .._addresses import Spellings, Url, revealed, split_scheme, split_server, url_text

_FORM = "url must look like postgresql://[user[:password]@]host[:port]/database."
_ENCODE = "In a URL's password, write / as %2F, ? as %3F, % as %25 and a space as %20."

_SPELLINGS: Spellings = {
    r"(?i)ssl=(true|1)|sslmode=no-verify": {"sslmode": "require"},  # JDBC, node-postgres
    r"(?i)ssl=(false|0)": {"sslmode": "disable"},
    r"ssl=(.*)": {"sslmode": r"\1"},  # asyncpg
    r"unix_sock=(.*)/\.s\.PGSQL\.(\d+)": {"host": r"\1", "port": r"\2"},  # pg8000, Cloud SQL
    r"unix_sock=(.*)": {"host": r"\1"},
    r"(schema|currentSchema)=public": {},  # Prisma adds that to every URL.
    r"currentSchema=(.*)": {"schema": r"\1"},  # JDBC
    r"(async_fallback|pgbouncer|pool_timeout|(prepared_)?statement_cache_size|supa)=.*": {},
}


def read_url(url: Url) -> dict[str, Any]:
    """Return libpq's parameters, and `schema` and `connection_limit` if the URL has them."""
    text = url_text("url", url)
    if _addresses.kind_of(text) != "postgres":
        if re.match(r"[a-z_]+\s*=", text) and "://" not in text:  # libpq's `host=... dbname=...`
            return _parse(text)
        raise ValueError(_FORM + _addresses.why_no_url(text))
    words, rest = split_scheme(text)
    # libpq knows no fragment, so a # is part of the password or the name that has it.
    parts = split_server(rest.replace("#", "%23"), _FORM)
    user, at, hosts = parts.netloc.rpartition("@")
    # A + is a space to SQLAlchemy, and a plus to libpq.
    is_sqlalchemy = len(words) > 1 or hasattr(revealed(url), "render_as_string")
    query = parts.query if is_sqlalchemy else parts.query.replace("+", "%2B")
    options: dict[str, str] = {}
    for name, value in _addresses.query_options(query, _SPELLINGS):
        if name == "host" and re.fullmatch(r"[\w.-]+:\d+", value):  # SQLAlchemy repeats this.
            hosts = f"{hosts},{value}".lstrip(",")
        else:
            options[name] = value
    ours = {name: options.pop(name) for name in ("schema", "connection_limit") if name in options}
    address = f"{quote(user, safe=':%')}{at}{hosts}{quote(parts.path, safe='/%')}"
    return _parse(f"postgresql://{address}?{urlencode(options, quote_via=quote)}") | ours


def unknown_option(name: str) -> ValueError:
    is_ours = name in ("lease", "max_connections", "socket_timeout")
    remedy = f"Pass it as PostgresBackend(url, {name}=...)." if is_ours else "Remove it."
    return ValueError(f"PostgreSQL has no connection option {name}. {remedy}")


def _parse(text: str) -> dict[str, Any]:
    try:
        options = conninfo_to_dict(text)
    except psycopg.Error as error:
        unknown = re.search(r'invalid URI query parameter: "(\w+)"', str(error))
    else:
        if re.fullmatch(r"[\d,]*", str(options.get("port", ""))):
            return options
        raise ValueError(f"The PostgreSQL URL's port is not a number. {_ENCODE}")
    raise unknown_option(unknown[1]) if unknown else ValueError(f"{_FORM} {_ENCODE}")
