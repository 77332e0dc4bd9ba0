"""Finds the file that a path or a SQLite URL names."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from .._addresses import KINDS, VARIABLE, kind_of, query_options, revealed, split_scheme, url_text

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

# File and folder names that are hardly meant. A Path is taken more literally than text.
_UNEXPANDED = "a variable that was not expanded. Put its value there"
_ODD_IN_PATHS = {
    rf"(?i)^({'|'.join(KINDS)})(\+\w+)?:$": "a URL's scheme. Pass a URL as text, not as a Path",
    r"\$\{|^\$[A-Z_]{2,}$|^%[A-Za-z_]{3,}%$": _UNEXPANDED,
    r"[\r\n]$|\x00": "a line break or a NUL. Remove it",
}
_ODD_IN_TEXT = _ODD_IN_PATHS | {
    VARIABLE.pattern: _UNEXPANDED,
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


def sqlite_path(value: Any) -> Path:
    """Return the file that a path or a URL names."""
    value = revealed(value)
    if isinstance(value, str | os.PathLike):
        as_written = os.fsdecode(value).removeprefix("sqlite:///")
        if os.path.isfile(os.path.expanduser(as_written)):
            return _resolved(as_written)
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
    words, name = split_scheme(text)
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
    for name, value in query_options(query):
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
