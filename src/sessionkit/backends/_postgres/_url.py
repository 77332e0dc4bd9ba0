"""Turns a PostgreSQL URL, as other programs spell it, into one that libpq understands."""

import re
from urllib.parse import quote, urlencode

from .._addresses import (
    Url,
    kind_of,
    query_options,
    revealed,
    split_scheme,
    split_server,
    url_text,
    why_no_url,
)

# What other programs put in a URL about their own connections. None of it changes where data is.
_POSTGRES_TUNING = {
    "async_fallback",
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "prepared_statement_cache_size",
    "statement_cache_size",
    "supa",
}


def postgres_url(url: Url) -> tuple[str, str | None]:
    """Return a URL that libpq understands, or libpq's own `host=... dbname=...` as it is.

    With it comes the schema that the URL names, if it does.
    """
    form = "url must look like postgresql://[user[:password]@]host[:port]/database."
    text = url_text("url", url)
    if kind_of(text) != "postgres":
        if re.match(r"[a-z_]+\s*=", text) and "://" not in text:
            return text, None
        raise ValueError(form + why_no_url(text))
    words, rest = split_scheme(text)
    # libpq knows no fragment, so a # is part of the password or the name that has it.
    parts = split_server(rest.replace("#", "%23"), form)
    user, at, hosts = parts.netloc.rpartition("@")
    # A + is a space to SQLAlchemy, and a plus to libpq.
    is_sqlalchemy = len(words) > 1 or hasattr(revealed(url), "render_as_string")
    options = []
    schema = None
    for name, value in query_options(
        parts.query if is_sqlalchemy else parts.query.replace("+", "%2B")
    ):
        if name == "ssl":  # As asyncpg and JDBC spell it.
            modes = {"true": "require", "1": "require", "false": "disable", "0": "disable"}
            options.append(("sslmode", modes.get(value.lower(), value)))
        elif (name, value) == ("sslmode", "no-verify"):  # As node-postgres spells it.
            options.append((name, "require"))
        elif name == "host" and re.fullmatch(r"[\w.-]+:\d+", value):  # SQLAlchemy repeats this.
            hosts = f"{hosts},{value}".lstrip(",")
        elif name in ("schema", "currentSchema"):  # As Prisma and JDBC spell it.
            schema = None if value == "public" else value  # Prisma adds that to every URL.
        elif name not in _POSTGRES_TUNING:
            options.append((name, value))
    query = f"?{urlencode(options, quote_via=quote)}" if options else ""
    address = f"{quote(user, safe=':%')}{at}{hosts}{quote(parts.path, safe='/%')}"
    return f"postgresql://{address}{query}", schema
