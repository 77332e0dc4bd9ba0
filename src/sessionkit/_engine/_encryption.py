"""Authenticated encryption of what a session holds, with AES-256-GCM."""

import hmac
import os
import re
import secrets
from base64 import urlsafe_b64decode
from collections.abc import Iterable, Mapping
from hashlib import sha256

from .._errors import StateError, WrongKeys
from .._system._files import digest

# Encrypted content is this byte, the key's id, a nonce, and the ciphertext with its tag.
# No plain content begins with this byte.
_MARK = b"\xff"
_ID_END = 1 + 4
_NONCE_END = _ID_END + 12

_KEY_SIZE = 32
_HEX_KEY = re.compile(r"[0-9a-fA-F]{64}")
_BASE64_KEY = re.compile(r"[\w+/-]{43}=?", re.ASCII)  # In either alphabet.
# What an editor, `echo` or a file of environment variables leaves around a key.
_AROUND_KEY = re.compile(r"""\A[\s\ufeff"']+|[\s"']+\Z""")


def generate_key() -> str:
    """Return a new random key for `encryption_keys`. Keep it secret, and do not lose it."""
    return secrets.token_urlsafe(32)


def checked_key(key: object, name: str) -> bytes:
    """Return the 32 bytes of a key, which may be written in base64 or hex. No message quotes it."""
    if isinstance(key, bytes | bytearray | memoryview):
        if len(raw := bytes(key)) == _KEY_SIZE:
            return raw
        key = raw.decode(errors="replace")
    if not isinstance(key, str):
        raise TypeError(f"{name} must be text or bytes, not {type(key).__name__}.")
    key = _AROUND_KEY.sub("", key)
    if _HEX_KEY.fullmatch(key):
        return bytes.fromhex(key)
    if _BASE64_KEY.fullmatch(key):
        return urlsafe_b64decode(key[:43] + "=")
    raise ValueError(
        f"{name} is not a key, which is 32 random bytes: as they are, in base64 (43 or 44 "
        f"characters) or in hex (64). It has {len(key)} characters. "
        "Make one with sessionkit.generate_key() or `openssl rand -base64 32`."
    )


def _refusal(problem: str, remedy: str, kind: type[StateError] = WrongKeys) -> StateError:
    return kind(f"This session's stored data {problem}. It was left as it is. {remedy}")


class Cipher:
    """The first key writes and all keys read. With none, content is stored as it is."""

    def __init__(
        self, namespace: str, keys: Iterable[str | bytes] | None = None, allow_plain: bool = False
    ) -> None:
        if keys is not None and (isinstance(keys, str | bytes) or not isinstance(keys, Iterable)):
            raise TypeError("encryption_keys must be a list of keys, such as [key].")
        if not isinstance(allow_plain, bool):
            raise TypeError(f"allow_plain must be True or False, not {allow_plain!r}.")
        given = [checked_key(key, f"encryption_keys[{at}]") for at, key in enumerate(keys or ())]
        if keys is not None and not given:
            raise ValueError("encryption_keys is empty. Give a key, or leave the argument out.")
        self._namespace = digest(namespace)
        self.is_on = bool(given)
        self.allows_plain = allow_plain or not given
        if given:
            try:
                from cryptography.hazmat.primitives.ciphers.aead import AESGCM
            except ModuleNotFoundError as error:
                error.add_note("encryption_keys needs mcp-sessionkit's `encryption` extra.")
                raise
        self._keys = {_MARK + sha256(key).digest()[:4]: AESGCM(key) for key in given}
        self._writing = next(iter(self._keys), b"")
        self._given = given

    def derive(self, secret: bytes, purpose: str) -> list[bytes]:
        """A key for another purpose from each of ours, or with none from the secret alone."""
        message = secret + purpose.encode()
        return [hmac.digest(key, message, "sha256") for key in self._given or [secret]]

    def is_current(self, stored: bytes) -> bool:
        """Whether this is under the key that writes."""
        return stored.startswith(self._writing)

    def seal(self, content: bytes, key: str, uid: str, part: str) -> bytes:
        """Encrypt content, tied to one part of one session."""
        if not self.is_on:
            return content
        nonce = os.urandom(12)
        sealed = self._keys[self._writing].encrypt(nonce, content, self._place(key, uid, part))
        return b"".join((self._writing, nonce, sealed))

    def unseal(self, stored: bytes, key: str, uid: str, part: str) -> bytes:
        if not stored.startswith(_MARK):
            if self.allows_plain:
                return stored
            raise _refusal("is not encrypted", "Pass allow_plain=True, and run rekey().")
        if not self.is_on:
            raise _refusal("is encrypted, or damaged", "Pass encryption_keys.")
        if (reader := self._keys.get(stored[:_ID_END])) is None:
            raise _refusal("is under a key that this store lacks", "Add it to encryption_keys.")
        from cryptography.exceptions import InvalidTag

        try:
            nonce = stored[_ID_END:_NONCE_END]
            return reader.decrypt(nonce, stored[_NONCE_END:], self._place(key, uid, part))
        except (InvalidTag, ValueError):
            problem = "was altered, or is another's"
            raise _refusal(problem, "Delete the session.", StateError) from None

    def unseal_all(self, parts: Mapping[str, bytes], key: str, uid: str) -> dict[str, bytes]:
        return {name: self.unseal(stored, key, uid, name) for name, stored in parts.items()}

    def seal_text(self, text: str, key: str, uid: str, name: str) -> bytes:
        """For a field of a head, which stays empty if its text is."""
        content = text.encode("utf-8", "surrogatepass")
        return self.seal(content, key, uid, name) if self.is_on and content else content

    def unseal_text(self, stored: bytes, key: str, uid: str, name: str) -> str:
        return (stored and self.unseal(stored, key, uid, name)).decode("utf-8", "surrogatepass")

    def _place(self, key: str, uid: str, part: str) -> bytes:
        return f"{self._namespace} {uid} {part} {key}".encode()
