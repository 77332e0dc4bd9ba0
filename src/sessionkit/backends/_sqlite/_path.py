"""Finds the file that a path or a SQLite URL names."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from ..._system._files import expand_home
from .. import _addresses
from .._addresses import KINDS, VARIABLE, Spellings, kind_of, revealed, split_scheme, url_text

_NO_FILE = "path must name a file. For sessions in memory, leave backend= out."
# A question mark is part of the name, unless options follow it or a file's suffix is before it.
_QUERY = re.compile(r"\?(?=\w+=)|(?:(?<=\.db)|(?<=\.sqlite)|(?<=\.sqlite3))\?")

# What other programs put in a URL about their own connections. None of it changes where data is.
_TUNING: Spellings = {
    "_?(busy_timeout|timeout|connection_limit|check_same_thread|cache|cached_statements)=.*": {},
    "_?(charset|detect_types|foreign_keys|isolation_level|journal_mode|uri)=.*|mode=rwc": {},
}

# File and folder names that are hardly meant. A Path is taken more literally than text.
_UNEXPANDED = "a variable that was not expanded. Put its value there"
_ODD_IN_PATHS = {
    rf"(?i)^({'|'.join(KINDS.values())})(\+\w+)?:$": "a URL's scheme. Pass a URL as text",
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


def read_address(value: Any, fsync: bool) -> tuple[Path, bool]:
    """Return the file that a path or a URL names, and `fsync` unless the URL sets it."""
    value = revealed(value)
    is_path = isinstance(value, os.PathLike)
    name, query = (os.fsdecode(value), "") if is_path else _split(value)
    as_written = value.removeprefix("sqlite:///") if isinstance(value, str) else name
    # Opening another file would leave the sessions in this one behind without a word.
    if as_written != name and os.path.isfile(os.path.expanduser(as_written)):
        raise ValueError(
            f"There is a file named {as_written!r}, but that text means {name!r}. "
            "Rename the file to that, along with those beside it that begin with its name."
        )
    if name in ("", ":memory:"):
        raise ValueError(_NO_FILE)
    fsync = _read_options(query, fsync)
    path = Path(expand_home(name, "HOME"))
    _check_new_names(path, _ODD_IN_PATHS if is_path else _ODD_IN_TEXT)
    return Path(os.path.realpath(path)), fsync


def _split(value: Any) -> tuple[str, str]:
    """Return a URL's file and its query."""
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

    name, *query = _QUERY.split(name, maxsplit=1)
    if words == ["file"] or name.startswith("file:"):
        # A Windows drive is no host, however many slashes are before it.
        uri = urlsplit(re.sub(r"^(file:)?(/{1,3}(?=[A-Za-z]:[/\\]))?", "file:", name))
        if uri.netloc not in ("", "localhost"):
            raise ValueError("A file: URL must have no host. Write file:///absolute.db.")
        name = re.sub("^/(?=[A-Za-z]:/)", "", unquote(uri.path))  # Windows: file:///C%3A/a.db
    elif hasattr(value, "render_as_string"):
        name = str(value.database or "")
    elif hasattr(value, "scheme"):  # URL objects percent-encode what they were given.
        name = unquote(name)
    return name, "".join(query)


def _read_options(query: str, fsync: bool) -> bool:
    for name, value in _addresses.query_options(query, _TUNING):
        if (name, value) == ("mode", "memory"):
            raise ValueError(_NO_FILE)
        if name != "fsync":
            raise ValueError(
                f"The SQLite URL has the option {name}, which sessionkit cannot honour. Remove it. "
                "For a file with a ? in its name, pass a Path."
            )
        fsync = _addresses.is_on(name, value or "blank")  # A blank must not switch it off.
    return fsync


def _check_new_names(path: Path, oddities: dict[str, str]) -> None:
    for new in (each for each in (path, *path.parents) if not os.path.exists(each)):
        for pattern, cause in oddities.items():
            if re.search(pattern, new.name):
                raise ValueError(
                    f"The SQLite path has {cause}. If the name is meant, create it first."
                )
