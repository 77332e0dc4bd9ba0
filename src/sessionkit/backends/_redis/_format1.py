"""Reads and removes a namespace's keys of format 1. docs/formats.md describes them."""

import json
from collections.abc import Sequence
from itertools import compress
from typing import Any

from .._format1 import NOT_TEXT, TOTALS, Contents, OldEnding, OldEntry, OldSession, Summary
from ._client import Client
from ._requests import prefix

_KINDS = (b"session:", b"turns:", b"changes:", b"tallies:")
_NUMBERS = ("created_at", "last_active", "next_turn", "turn_count", "chars", "clears")
# Through a script, a reply is the same in both protocols, and a key of the wrong type reads as nil.
_RUN = """
local reply = redis.pcall(ARGV[1], KEYS[1], unpack(ARGV, 2))
return not (type(reply) == "table" and string.find(reply.err or "", "WRONGTYPE")) and reply"""


def _number(stored: bytes | None) -> int:
    try:
        return int(float(stored or 0))
    except (ValueError, OverflowError):
        return 0


def _unpack_key(packed: bytes) -> tuple[bytes, bytes]:
    length, _, rest = packed.partition(b":")
    return rest[: _number(length)], rest[_number(length) :]


def _to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _entry(stored: bytes) -> OldEntry:
    try:
        _, at, first, second = json.loads(stored)
        return _to_bytes(first), None if second is None else _to_bytes(second), int(at)
    except (ValueError, TypeError, AttributeError, OverflowError):
        return NOT_TEXT + stored, None, 0


def _entries(stored: list[bytes] | None) -> list[OldEntry]:
    return [(NOT_TEXT, None, 0)] if stored is None else [_entry(each) for each in stored]


def _tallies(stored: list[bytes] | None) -> bytes | None:
    if stored is None:
        return b"damaged"
    try:
        tallies = {
            name.decode("utf-8", "surrogatepass"): (
                int(amount) if amount.lstrip(b"-").isdigit() else float(amount)
            )
            for name, amount in zip(stored[::2], stored[1::2], strict=True)
        }
    except ValueError:
        return b"damaged"
    return _to_bytes(json.dumps(tallies, ensure_ascii=False)) if tallies else None


class RedisReader:
    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace

    def summary(self) -> Summary | None:
        [meta] = self._each("HMGET", [b"meta"], "origin", "bounds", "sequence", *TOTALS)
        origin, bounds, sequence, *totals = meta
        if origin is None:
            return None
        named = dict(zip(TOTALS, map(_number, totals), strict=True))
        return Summary(origin.decode("latin-1"), bounds or b"", named, sequence)

    def sessions(self, after: int, limit: int) -> list[OldSession]:
        return self._sessions(self._page(b"recent", after, limit))

    def contents(self, sessions: Sequence[OldSession]) -> list[Contents]:
        page = {b"%d:%b%b" % (len(s.owner), s.owner, s.name): s.sequence for s in sessions}
        states, turns, changes, tallies = ([kind + key for key in page] for kind in _KINDS)
        found = map(
            Contents,
            self._sessions(page),
            self._each("HGET", states, "state"),
            map(_tallies, self._each("HGETALL", tallies)),
            map(_entries, self._each("LRANGE", turns, 0, -1)),
            map(_entries, self._each("LRANGE", changes, 0, -1)),
        )
        # Another worker may have finished the copy, and removed some of what was just read.
        uids = self._each("HGET", states, "uid")
        return list(compress(found, (uid is not None for uid in uids)))

    def endings(self, after: int, limit: int) -> list[OldEnding]:
        page = self._page(b"endings", after, limit)
        [reasons] = self._each("HMGET", [b"reasons"], *page) if page else [None]
        return [
            OldEnding(*_unpack_key(key), page[key], reason or b"")
            for key, reason in zip(page, reasons or [None] * len(page), strict=True)
        ]

    def remove_some(self, limit: int) -> bool:
        if keys := self._page(b"recent", "-inf", limit):
            owners = {b"owner:" + _unpack_key(key)[0] for key in keys}
            self._each("UNLINK", [*owners, *(kind + key for key in keys for kind in _KINDS)])
            self._each("ZREM", [b"recent"], *keys)
            return False
        self._each("UNLINK", [b"active", b"uids", b"endings", b"reasons"])
        self._each("HDEL", [b"meta"], "origin", "bounds", "sequence", *TOTALS)
        return True

    def _page(self, index: bytes, after: int | str, limit: int) -> dict[bytes, int]:
        span = (f"({after}", "+inf", "WITHSCORES", "LIMIT", 0, limit)
        [reply] = self._each("ZRANGEBYSCORE", [index], *span)
        return dict(zip(reply[::2], map(_number, reply[1::2]), strict=True))

    def _sessions(self, page: dict[bytes, int]) -> list[OldSession]:
        keys = [b"session:" + key for key in page]
        heads = self._each("HMGET", keys, "uid", *_NUMBERS)
        sizes = self._each("HSTRLEN", keys, "state")
        found = []
        for key, head, size in zip(page, heads, sizes, strict=True):
            uid, *numbers = head or [None] * 7
            found.append(
                OldSession(*_unpack_key(key), page[key], uid, *map(_number, [*numbers, size]))
            )
        return found

    def _each(self, command: str, keys: Sequence[bytes], *words: str | bytes | int) -> list[Any]:
        """Run a command on each key, in one pipeline."""
        start = prefix(self._namespace)
        commands = [("EVAL", _RUN, 1, start + key, command, *words) for key in keys]
        requests = [(self._namespace, each, lambda reply: reply) for each in commands]
        replies = self._client.run_together(requests)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies
