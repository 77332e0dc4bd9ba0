"""The JSON dialect of stored state."""

import json
import re
from contextlib import suppress
from json.encoder import encode_basestring
from time import sleep
from typing import Any

LARGE = 32 * 1024
"""The characters of JSON from which work on a state would be felt on an event loop."""

# ASCII output would merge two lone surrogates into one character.
quote = encode_basestring
dumps = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, check_circular=False, separators=(",", ":")
).encode

_parse_at_once = json.JSONDecoder().decode
_parse_value = json.JSONDecoder().raw_decode
_PIECE = 2 * LARGE
_CLOSING = {"[": "]", "{": "}"}
_AROUND_A_COMMA = re.compile(r'["\]}]*,["\[{]*')


def pause() -> None:
    """Let a waiting thread, such as an event loop's, run now and not only after Python's 5 ms."""
    sleep(0)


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
    if len(text) > 4 * _PIECE:
        # Text that is damaged, or has spaces between its values, is left to the usual parser.
        with suppress(ValueError, IndexError):
            value, end = _parse_in_pieces(text, 0)
            if end == len(text):
                return value
    return _parse_at_once(text)


def _parse_in_pieces(text: str, at: int) -> tuple[Any, int]:
    """Return the value that begins at `at`, and its end. No thread runs while the parser does."""
    opening = text[at]
    if opening not in _CLOSING or text[at + 1] == _CLOSING[opening]:
        return _parse_value(text, at)
    whole: Any = [] if opening == "[" else {}
    add = whole.extend if opening == "[" else whole.update
    while True:  # `at` is the bracket or the comma before a member.
        pause()
        members, length = _leading_members(opening, text, at)
        if members:
            add(members)
            at += 1 + length
        elif opening == "[":  # The next member is larger than a piece.
            item, at = _parse_in_pieces(text, at + 1)
            whole.append(item)
        else:
            key, at = _parse_value(text, at + 1)
            if type(key) is not str or text[at] != ":":
                raise ValueError("expected a key")
            whole[key], at = _parse_in_pieces(text, at + 1)
        if text[at] == _CLOSING[opening]:
            return whole, at + 1
        if text[at] != ",":
            raise ValueError("expected a comma")


def _leading_members(opening: str, text: str, at: int) -> tuple[Any, int]:
    """Return the whole members in the piece of text that follows `at`, and their length."""
    piece = text[at + 1 : at + _PIECE]

    def up_to(cut: int) -> tuple[Any, int]:
        members, end = _parse_value(opening + piece[:cut] + _CLOSING[opening])
        return members, end - 2

    # Members tend to be alike, so the marks around one comma, such as ]},{" suggest a later one.
    # A cut in the wrong place leaves a string or a bracket open, and does not parse.
    if marks := _AROUND_A_COMMA.search(text, at - 3, at + 4):
        with suppress(ValueError):
            return up_to(piece.rindex(marks[0], _PIECE // 2) + marks[0].index(","))
    cut = 0
    with suppress(ValueError, IndexError):
        end = _parse_value(piece)[1]
        while piece[end] in ",:":
            if piece[end] == ",":
                cut = end
            end = _parse_value(piece, end + 1)[1]
        if piece[end] == _CLOSING[opening]:
            cut = end
    return up_to(cut)
