"""The JSON dialect of stored state."""

import json
from json.encoder import encode_basestring
from typing import Any

LARGE = 32 * 1024
"""The characters of JSON from which work on a state would be felt on an event loop."""

# ASCII output would merge two lone surrogates into one character.
quote = encode_basestring
dumps = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode

_parse_at_once = json.JSONDecoder().decode
# The parser is C code, and lets another thread run only when it calls a Python function.
_parse_with_pauses = json.JSONDecoder(
    object_hook=lambda members: members,
    parse_int=lambda digits: int(digits),
    parse_float=lambda digits: float(digits),
).decode


def dumps_if_plain(value: Any) -> str | None:
    """Return the JSON of a small, shallow value that is JSON already, as most dict state is."""
    room = LARGE
    keys: list[Any] = []
    level = [value]
    for _ in range(20):
        below: list[Any] = []
        for part in level:
            kind = type(part)
            if kind is str:
                room -= len(part)
            elif kind is dict or kind is list:
                room -= 4 * len(part)
                if room < 0:
                    return None
                if kind is dict:
                    keys += part
                below += part.values() if kind is dict else part
            elif not (kind is int or kind is float or kind is bool or part is None):
                return None
        if not (level := below):
            break
    if level or not {str}.issuperset(map(type, keys)) or room < sum(map(len, keys)):
        return None
    try:
        return dumps(value)
    except ValueError:  # Such as NaN.
        return None


def dumps_with_pauses(value: Any, depth: int = 12) -> str:
    """Like `dumps`, for large nested dicts: one call would hold up other threads throughout."""
    if type(value) is not dict or not depth:
        return dumps(value)
    items = list(value.items())
    if len(items) < 100:
        pieces = [f"{quote(key)}:{dumps_with_pauses(item, depth - 1)}" for key, item in items]
    else:
        starts = range(0, len(items), 100)
        pieces = [dumps(dict(items[start : start + 100]))[1:-1] for start in starts]
    return f"{{{','.join(pieces)}}}"


def parse(text: str) -> Any:
    """Return the value of JSON text, without holding up other threads for long."""
    return _parse_at_once(text) if len(text) < 8 * LARGE else _parse_with_pauses(text)
