"""Reads a database's URL in the forms in which people paste or hold one.

A URL may hold a password, so no message quotes one, and no error that might is chained.
"""

import re
from collections.abc import Mapping
from typing import Any, Protocol
from urllib.parse import SplitResult, parse_qsl, urlsplit


class _Secret(Protocol):
    def get_secret_value(self) -> object: ...


class _ParsedUrl(Protocol):
    @property
    def scheme(self) -> str: ...


class _SqlAlchemyUrl(Protocol):
    def render_as_string(self, hide_password: bool) -> str: ...


Url = str | _Secret | _ParsedUrl | _SqlAlchemyUrl
# A pattern for a whole `name=value` of another program's, and the options that it stands for.
Spellings = Mapping[str, Mapping[str, str]]

KINDS = {
    "memory": "memory",
    "sqlite": "sqlite|sqlite3|file",
    "redis": "redis|rediss|valkey|valkeys|unix|sentinel",
    "postgres": "postgresql|postgres|psql|pgsql|postgis",
}
_SCHEME = re.compile(r"(?:jdbc:)?([a-z][a-z0-9+_-]+)(?=://)|(file)(?=:)", re.IGNORECASE)
# As shells, Make, templates and Windows write one, and as a forgotten f-string leaves it.
VARIABLE = re.compile(r"\$[{(]|\{\{|\$[A-Z_]{2,}|(^|/)(\$\w+|\{\w+\})(/|$)|%[A-Za-z_]{3,}%")
# A real password may have a dollar sign, so only these forms are taken for a mistake.
_NO_PASSWORD = re.compile(r"\$\{\w+\}|\$\(\w+\)|\{\{.*\}\}|\*{3,}")
_YES = ("1", "true", "yes", "on", "require", "required")
_NO = ("0", "false", "no", "off", "none", "")
_BLANKS = " \t\r\n\ufeff\u200b\xa0"


def url_text(name: str, value: Any) -> str:
    """Return the text of a URL, without the quotes and the white space around it."""
    value = revealed(value)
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


def revealed(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def kind_of(text: str) -> str | None:
    """Return the kind of database that a URL names, whatever driver it names beside it."""
    words, _ = split_scheme(text)
    return next((kind for word in words for kind in KINDS if re.fullmatch(KINDS[kind], word)), None)


def why_no_url(text: str) -> str:
    """Say what seems to be wrong with text that is no URL of ours, as a sentence or nothing."""
    if not text:
        return " It is empty: is a variable not set?"
    if VARIABLE.match(text):
        return " It is a variable that was not expanded."
    if _SCHEME.match(text):
        return " Its scheme is not one of these."
    if "://" in text:
        return " It has a quote or other text in front of its scheme."
    return ""


def split_scheme(text: str) -> tuple[list[str], str]:
    """Return the words of a scheme such as `postgresql+asyncpg`, and what follows its colon."""
    if (scheme := _SCHEME.match(text)) is None:
        return [], text
    return re.split("[+-]", scheme[scheme.lastindex or 0].lower()), text[scheme.end() + 1 :]


def split_server(rest: str, form: str) -> SplitResult:
    """Split what follows the scheme of a server's URL. `form` says how it should look."""
    try:
        parts = urlsplit(f"any:{rest}")
    except ValueError:
        parts = None
    # Such an @ ends a password that has cut the URL in the wrong place.
    if parts is None or "@" in (parts.path or parts.query) + parts.fragment:
        raise ValueError(f"{form} Percent-encode any / ? # [ ] or @ in the password.")
    public = (parts.username or "", parts.netloc.rpartition("@")[2], parts.path)
    if any(map(VARIABLE.search, public)):
        raise ValueError("url has a variable that was not expanded. Put its value there.")
    if _NO_PASSWORD.fullmatch(parts.password or ""):
        raise ValueError(
            "url has asterisks, or a variable that was not expanded, in place of its password. "
            "Put the password there, percent-encoded."
        )
    return parts


def query_options(query: str, spellings: Spellings) -> list[tuple[str, str]]:
    """Return a query's options as the driver spells them. The later of two counts."""
    options = []
    # In this order `ssl` cannot weaken an `sslmode` beside it.
    for name, value in sorted(parse_qsl(query, keep_blank_values=True), key=lambda pair: pair[0]):
        if (_NO_PASSWORD.fullmatch if "password" in name else VARIABLE.match)(value):
            raise ValueError(f"The URL's option {name} is a variable that was not expanded.")
        for pattern, meaning in spellings.items():
            if match := re.fullmatch(pattern, f"{name}={value}"):
                options += [(option, match.expand(text)) for option, text in meaning.items()]
                break
        else:
            options.append((name, value))
    return options


def is_on(name: str, value: object) -> bool:
    if (answer := str(value).lower()) not in (*_YES, *_NO):
        raise ValueError(f"{name} must be true or false.")
    return answer in _YES
