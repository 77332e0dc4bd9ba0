"""JSON by msgspec, and by the standard library for the lone surrogates that msgspec refuses."""

import json
from typing import Any

import msgspec

# ASCII output would merge two lone surrogates into one character.
dumps = json.JSONEncoder(ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode
parse = json.loads


def to_bytes(value: Any) -> bytes:
    try:
        return msgspec.json.encode(value)
    except UnicodeError:
        return dumps(msgspec.to_builtins(value)).encode("utf-8", "surrogatepass")


def from_bytes(stored: bytes) -> Any:
    try:
        return msgspec.json.decode(stored)
    except ValueError:
        return parse(stored.decode("utf-8", "surrogatepass"))


def as_stored(value: Any) -> Any:
    """What a later load would see of a value."""
    return from_bytes(to_bytes(value))
