"""Links for files. Each is a sealed note of one blob, one session, one direction and an expiry.

Nothing is stored for a link. Every worker derives the same keys, and so can read any other's.
"""

import json
from base64 import urlsafe_b64decode, urlsafe_b64encode
from contextlib import suppress
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from cryptography.fernet import Fernet, InvalidToken, MultiFernet

from .. import _arguments
from .._files._blobs import checked_blob_name
from .._store._for_adapters import Key, StoreAccess
from .._store._session import Session

Direction = Literal["upload", "download"]

_LONGEST_LIFE = 366 * 86_400  # Seconds.


class Link(NamedTuple):
    key: Key
    uid: str  # A later session with the same key has another.
    name: str
    expires_at: int  # In microseconds, by the store's clock.


class Links:
    """Makes and reads the links of one adapter."""

    def __init__(self, store: StoreAccess, noun: str, base_url: str) -> None:
        base_url = _arguments.text("base_url", base_url).strip().rstrip("/")
        parts = urlsplit(base_url)
        if parts.scheme not in ("http", "https") or not parts.hostname or {*"?#@"} & {*base_url}:
            raise ValueError(
                "base_url must be where users reach this server, such as "
                "'https://shop.example.com', with no user name, query or fragment."
            )
        self.store = store
        self._prefix = unquote(parts.path)
        self._origin = f"{parts.scheme}://{parts.netloc}"
        self._folder = f"/{noun}-files"

    def routes(self, direction: Direction) -> set[str]:
        """A proxy or a mount may take the base URL's path off a request, or leave it on."""
        return {f"{each}{self._folder}/{{token}}/{direction}" for each in ("", self._prefix)}

    def url(
        self, direction: Direction, session: Session[Any], name: str, expires: _arguments.Duration
    ) -> str:
        name, seconds = checked_blob_name(name), _arguments.seconds("expires", expires)
        if not 0 < seconds <= _LONGEST_LIFE:
            raise ValueError(f"expires must be above zero and at most a year, not {expires!r}.")
        key, uid = self.store.identity_of(session)
        link = Link(key, uid, name, self.store.now() + round(seconds * 1e6))
        note = json.dumps(link, ensure_ascii=False, separators=(",", ":"))
        token = self._fernet(direction).encrypt(note.encode(errors="surrogatepass"))
        # It ends in a word, because chat programs cut punctuation off the end of a URL.
        path = f"{self._prefix}{self._folder}/{token.decode().rstrip('=')}/{direction}"
        return self._origin + quote(path)

    async def read(self, direction: Direction, token: str) -> Link | None:
        """`None` unless this store has made exactly this token, for this direction."""
        padded = token + "=" * (-len(token) % 4)
        with suppress(InvalidToken, ValueError):
            # Fernet alone would overlook stray characters and spare bits.
            is_exact = urlsafe_b64encode(urlsafe_b64decode(padded)).decode().rstrip("=") == token
            if is_exact and await self.store.has_secret():
                key, *rest = json.loads(self._fernet(direction).decrypt(padded))
                return Link(tuple(key), *rest)
        return None

    def _fernet(self, direction: Direction) -> MultiFernet:
        keys = self.store.keys_for(f"{direction} link")
        return MultiFernet([Fernet(urlsafe_b64encode(key)) for key in keys])
