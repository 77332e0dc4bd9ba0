"""Reads a database's URL in the forms in which people paste or hold one.

A URL may hold a password, so no message quotes one, and no error that might is chained.
"""

import os
import re
from pathlib import Path
from typing import Any, Literal, Protocol
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlencode, urlsplit

from attrs import field, frozen


class _Secret(Protocol):
    def get_secret_value(self) -> object: ...


class _ParsedUrl(Protocol):
    @property
    def scheme(self) -> str: ...


class _SqlAlchemyUrl(Protocol):
    def render_as_string(self, hide_password: bool) -> str: ...


Url = str | _Secret | _ParsedUrl | _SqlAlchemyUrl
Kind = Literal["memory", "sqlite", "redis", "postgres"]

_KINDS: dict[str, Kind] = {
    "memory": "memory",
    **dict.fromkeys(("sqlite", "sqlite3", "file"), "sqlite"),
    **dict.fromkeys(("redis", "rediss", "valkey", "valkeys", "unix", "sentinel"), "redis"),
    **dict.fromkeys(("postgresql", "postgres", "psql", "pgsql", "postgis"), "postgres"),
}
_SCHEME = re.compile(r"(?:jdbc:)?([a-z][a-z0-9+_-]+)(?=://)|(file)(?=:)", re.IGNORECASE)
# As shells, Make, templates and Windows write one, and as a forgotten f-string leaves it.
_VARIABLE = re.compile(r"\$[{(]|\{\{|\$[A-Z_]{2,}|(^|/)(\$\w+|\{\w+\})(/|$)|%[A-Za-z_]{3,}%")
# A real password may have a dollar sign, so only these forms are taken for a mistake.
_NO_PASSWORD = re.compile(r"\$\{\w+\}|\$\(\w+\)|\{\{.*\}\}|\*{3,}")
YES = ("1", "true", "yes", "on", "require", "required")
NO = ("0", "false", "no", "off", "none", "")
_BLANKS = " \t\r\n\ufeff\u200b\xa0"

# What other programs put in a URL about their own connections. None of it changes where data is.
_SQLITE_TUNING = {
    "busy_timeout",
    "cache",
    "cached_statements",
    "charset",
    "check_same_thread",
    "connection_limit",
    "detect_types",
    "foreign_keys",
    "isolation_level",
    "journal_mode",
    "timeout",
    "uri",
}
_POSTGRES_TUNING = {
    "async_fallback",
    "connection_limit",
    "pgbouncer",
    "pool_timeout",
    "prepared_statement_cache_size",
    "statement_cache_size",
    "supa",
}

# File and folder names that are hardly meant. A Path is taken more literally than text.
_UNEXPANDED = "a variable that was not expanded. Put its value there"
_ODD_IN_PATHS = {
    rf"(?i)^({'|'.join(_KINDS)})(\+\w+)?:$": "a URL's scheme. Pass a URL as text, not as a Path",
    r"\$\{|^\$[A-Z_]{2,}$|^%[A-Za-z_]{3,}%$": _UNEXPANDED,
    r"[\r\n]$|\x00": "a line break or a NUL. Remove it",
}
_ODD_IN_TEXT = _ODD_IN_PATHS | {
    _VARIABLE.pattern: _UNEXPANDED,
    r"^[\"'][^\"']*$|^[^\"']*\.\w+[\"']$|^[\"'].*[\"']$": "a stray quote. Remove it",
    r"(?i)\bsqlite3?(\+\w+)?:": "a URL's scheme in it. Write sqlite:///a.db and nothing else",
    r"^<.*>|^\{\w+\}\.": "a placeholder. Put the real name there",
    r"^[A-Za-z]:(\\|$)": "a Windows drive, and this is not Windows. Use a path of this system",
    r"^\s": "a space in front of a name. Remove it",
    r"\.(db|sqlite3?)\s*[#;&,\\]": "a comment or other text after the file's suffix. Remove it",
    "%20": "%20, which is not decoded. Write a space",
    # As Alembic, PowerShell, shells and a forgotten f-string leave one in part of a name.
    r"%\(\w+\)s|(?i:\$env:)|`.+`|(^|[-_.])\$[a-z_]{2,}|(^|[-_.])\{\w+\}([-_.]|$)": _UNEXPANDED,
    r"^None(\.\w+)?$": "None for a name: is a variable not set? Put its value there",
    r"[\r\n\t]": "a line break or a tab. Remove it",
    r"^\w*Path\(": "the repr() of a Path. Use its text",
    r"\\": "a backslash, which separates folders only on Windows. Write /",
    r"\s#\s": "a comment. Remove it",
}


def url_text(name: str, value: Any) -> str:
    """Return the text of a URL, without the quotes and the white space around it."""
    value = _revealed(value)
    if hasattr(value, "render_as_string"):  # SQLAlchemy's str() hides the password.
        value = value.render_as_string(hide_password=False)
    elif hasattr(value, "geturl"):
        value = value.geturl()
    elif not isinstance(value, str) and _SCHEME.match(str(value)):
        value = str(value)
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a URL, not {type(value).__name__}.")
    text = value.strip(_BLANKS)
    while len(text) > 1 and text[0] + text[-1] in ('""', "''", "``", "“”", "\u2018\u2019"):
        text = text[1:-1].strip(_BLANKS)
    return text


def _revealed(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def kind_of(text: str) -> Kind | None:
    """Return the kind of database that a URL names, whatever driver it names beside it."""
    words, _ = _split_scheme(text)
    return next((_KINDS[word] for word in words if word in _KINDS), None)


def why_no_url(text: str) -> str:
    """Say what seems to be wrong with text that is no URL of ours, as a sentence or nothing."""
    if not text:
        return " It is empty: is a variable not set?"
    if _VARIABLE.match(text):
        return " It is a variable that was not expanded."
    if _SCHEME.match(text):
        return " Its scheme is not one of these."
    if "://" in text:
        return " It has a quote or other text in front of its scheme."
    return ""


def _split_scheme(text: str) -> tuple[list[str], str]:
    """Return the words of a scheme such as `postgresql+asyncpg`, and what follows its colon."""
    if (scheme := _SCHEME.match(text)) is None:
        return [], text
    return re.split("[+-]", scheme[scheme.lastindex or 0].lower()), text[scheme.end() + 1 :]


def _split_server(rest: str, form: str) -> SplitResult:
    """Split what follows the scheme of a server's URL. `form` says how it should look."""
    try:
        parts = urlsplit(f"any:{rest}")
    except ValueError:
        parts = None
    # Such an @ ends a password that has cut the URL in the wrong place.
    if parts is None or "@" in (parts.path or parts.query) + parts.fragment:
        raise ValueError(f"{form} Percent-encode any / ? # [ ] or @ in the password.")
    public = (parts.username or "", parts.netloc.rpartition("@")[2], parts.path)
    if any(map(_VARIABLE.search, public)):
        raise ValueError("url has a variable that was not expanded. Put its value there.")
    if _NO_PASSWORD.fullmatch(parts.password or ""):
        raise ValueError(
            "url has asterisks, or a variable that was not expanded, in place of its password. "
            "Put the password there, percent-encoded."
        )
    return parts


def _options(query: str) -> list[tuple[str, str]]:
    options = parse_qsl(query, keep_blank_values=True)
    for name, value in options:
        if (_NO_PASSWORD.fullmatch if "password" in name else _VARIABLE.match)(value):
            raise ValueError(f"The URL's option {name} is a variable that was not expanded.")
    return options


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
    words, rest = _split_scheme(text)
    if kind_of(text) != "redis":
        raise ValueError(form + why_no_url(text))
    if "sentinel" in words:
        raise ValueError(
            "A Sentinel cannot be named by URL. Pass "
            "RedisBackend.from_client(Sentinel([(host, port)]).master_for(name))."
        )
    parts = _split_server(rest, form)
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

    in_query = dict(reversed(_options(parts.query)))  # The first of a name counts.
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
    words, rest = _split_scheme(text)
    # libpq knows no fragment, so a # is part of the password or the name that has it.
    parts = _split_server(rest.replace("#", "%23"), form)
    user, at, hosts = parts.netloc.rpartition("@")
    # A + is a space to SQLAlchemy, and a plus to libpq.
    is_sqlalchemy = len(words) > 1 or hasattr(_revealed(url), "render_as_string")
    options = []
    schema = None
    for name, value in _options(parts.query if is_sqlalchemy else parts.query.replace("+", "%2B")):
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


def sqlite_path(value: Any, *, as_before: str | None = None) -> Path:
    """Return the file that a path or a URL names.

    Version 1.0.0 took text as it stood, so it may have made a file under a name that is now read
    differently or refused. That is `value` itself, or `as_before`, and such a file still opens.
    """
    value = _revealed(value)
    if as_before is None and isinstance(value, str | os.PathLike):
        as_before = os.fsdecode(value)
    if as_before and os.path.isfile(os.path.expanduser(as_before)):
        return _resolved(as_before)
    is_path = isinstance(value, os.PathLike)
    name = os.fsdecode(value) if is_path else _file_named_by(value)
    if name in ("", ":memory:"):
        raise ValueError("path must name a file. For sessions in memory, leave backend= out.")
    _check_new_names(Path(os.path.expanduser(name)), _ODD_IN_PATHS if is_path else _ODD_IN_TEXT)
    return _resolved(name)


def _resolved(name: str) -> Path:
    return Path(os.path.realpath(os.path.expanduser(name)))


def _file_named_by(value: Any) -> str:
    try:
        text = url_text("path", value)
    except TypeError:
        raise TypeError(f"path must be text or a Path, not {type(value).__name__}.") from None
    words, name = _split_scheme(text)
    if words and kind_of(text) != "sqlite":
        raise ValueError("path is the URL of another kind of database. Pass it as backend=.")
    if "pysqlcipher" in words:
        raise ValueError("SQLCipher is not supported. Use sqlite:/// with encryption_keys=.")
    if words and words != ["file"]:
        if not f"{name}/".startswith("///"):
            raise ValueError(
                "A SQLite backend must be named with three slashes, sqlite:///relative.db, or "
                "four, sqlite:////absolute.db."
            )
        name = name[3:]

    # A question mark is part of the name, unless options follow it or a file's suffix is before it.
    if query := re.search(r"\?(?=\w+=)|(?:(?<=\.db)|(?<=\.sqlite)|(?<=\.sqlite3))\?", name):
        _check_sqlite_options(name[query.end() :])
        name = name[: query.start()]
    if words == ["file"] or name.startswith("file:"):
        # A Windows drive is no host, however many slashes are before it.
        uri = urlsplit(re.sub(r"^(file:)?(/{1,3}(?=[A-Za-z]:[/\\]))?", "file:", name))
        if uri.netloc not in ("", "localhost"):
            raise ValueError("A file: URL must have no host. Write file:///absolute.db.")
        return re.sub("^/(?=[A-Za-z]:/)", "", unquote(uri.path))  # Windows: file:///C%3A/a.db
    if hasattr(value, "render_as_string"):
        return str(value.database or "")
    if hasattr(value, "scheme"):  # URL objects percent-encode what they were given.
        return unquote(name)
    return name


def _check_sqlite_options(query: str) -> None:
    for name, value in _options(query):
        if name == "mode" and value == "memory":
            raise ValueError(
                "mode=memory names no file. For sessions in memory, leave backend= out."
            )
        if name.lstrip("_") not in _SQLITE_TUNING and (name, value) != ("mode", "rwc"):
            raise ValueError(
                f"The SQLite URL has the option {name}, which sessionkit cannot honour. Remove it. "
                "For fsync use SQLiteBackend(path, fsync=True), and for a file with a ? in its "
                "name, a Path."
            )


def _check_new_names(path: Path, oddities: dict[str, str]) -> None:
    for new in (each for each in (path, *path.parents) if not os.path.exists(each)):
        for pattern, cause in oddities.items():
            if re.search(pattern, new.name):
                raise ValueError(
                    f"The SQLite path has {cause}. If the name is meant, create it first."
                )
