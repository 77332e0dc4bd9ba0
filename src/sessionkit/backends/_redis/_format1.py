"""Reads and removes a namespace's keys of format 1. docs/formats.md describes them."""

import json
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._format1 import NOT_TEXT, TOTALS, Contents, OldEnding, OldEntry, OldSession, Summary
from ._requests import Request, command, prefix

if TYPE_CHECKING:
    from ._client import Client

_KINDS = (b"session:", b"turns:", b"changes:", b"tallies:")
# A script, because 1.0.0 may still be writing. A key of the wrong type reads as false.
_READ = """
local function try(...)
  local reply = redis.pcall(...)
  return not (type(reply) == "table" and reply.err) and reply
end
local found = {
  try("HMGET", KEYS[1], "uid", "created_at", "last_active", "next_turn", "turn_count", "chars",
    "clears"),
  try("HSTRLEN", KEYS[1], "state"),
}
if ARGV[1] == "whole" then
  found[3], found[4] = try("HGET", KEYS[1], "state"), try("HGETALL", KEYS[4])
  found[5], found[6] = try("LRANGE", KEYS[2], 0, -1), try("LRANGE", KEYS[3], 0, -1)
end
return found"""


def _number(stored: bytes | None) -> int:
    try:
        return int(float(stored or 0))
    except (ValueError, OverflowError):
        return 0


def _unpack_key(packed: bytes) -> tuple[bytes, bytes]:
    length, _, rest = packed.partition(b":")
    return rest[: _number(length)], rest[_number(length) :]


def _session(owner: bytes, name: bytes, sequence: int, reply: list[Any]) -> OldSession:
    uid, *numbers = reply[0] or [None] * 7
    return OldSession(owner, name, sequence, uid, *map(_number, [*numbers, reply[1]]))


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
    def __init__(self, client: "Client", namespace: str) -> None:
        self._client = client
        self._namespace = namespace
        self._prefix = prefix(namespace).encode()

    def summary(self) -> Summary | None:
        fields = ("origin", "bounds", "sequence", *TOTALS)
        origin, bounds, sequence, *totals = self._call("HMGET", b"meta", *fields)
        if origin is None:
            return None
        named = dict(zip(TOTALS, map(_number, totals), strict=True))
        return Summary(origin.decode("latin-1"), bounds or b"", named, sequence)

    def sessions(self, after: int, limit: int) -> list[OldSession]:
        page = self._page(b"recent", after, limit)
        replies = self._run_all([self._read(key, "head") for key in page])
        return [
            _session(*_unpack_key(key), sequence, reply)
            for (key, sequence), reply in zip(page.items(), replies, strict=True)
        ]

    def contents(self, sessions: Sequence[OldSession]) -> list[Contents]:
        keys = [b"%d:%b%b" % (len(each.owner), each.owner, each.name) for each in sessions]
        replies = self._run_all([self._read(key, "whole") for key in keys])
        found = []
        for listed, reply in zip(sessions, replies, strict=True):
            session = _session(listed.owner, listed.name, listed.sequence, reply)
            if session.uid is not None:
                state, tallies, turns, changes = reply[2:]
                logs = _entries(turns), _entries(changes)
                found.append(Contents(session, state, _tallies(tallies), *logs))
        return found

    def endings(self, after: int, limit: int) -> list[OldEnding]:
        page = self._page(b"endings", after, limit)
        reasons = self._call("HMGET", b"reasons", *page) if page else []
        return [
            OldEnding(*_unpack_key(key), sequence, reason or b"")
            for (key, sequence), reason in zip(page.items(), reasons, strict=True)
        ]

    def remove_some(self, limit: int) -> bool:
        if keys := self._call("ZRANGE", b"recent", 0, limit - 1):
            owners = {b"owner:" + _unpack_key(key)[0] for key in keys}
            self._unlink([*owners, *(kind + key for key in keys for kind in _KINDS)])
            self._call("ZREM", b"recent", *keys)
            return False
        self._unlink([b"active", b"uids", b"endings", b"reasons"])
        self._call("HDEL", b"meta", "origin", "bounds", "sequence", *TOTALS)
        return True

    def _call(self, name: str, key: bytes, *words: str | bytes | int) -> Any:
        return self._client.run(command(self._namespace, name, self._prefix + key, *words))

    def _unlink(self, keys: Sequence[bytes]) -> None:
        self._call("UNLINK", keys[0], *(self._prefix + key for key in keys[1:]))

    def _page(self, index: bytes, after: int, limit: int) -> dict[bytes, int]:
        span = (f"({after}", "+inf", "WITHSCORES", "LIMIT", 0, limit)
        reply = self._call("ZRANGEBYSCORE", index, *span)
        is_paired = reply and isinstance(reply[0], list)  # As version 3 of the protocol has it.
        pairs = reply if is_paired else zip(reply[::2], reply[1::2], strict=True)
        return {key: _number(score) for key, score in pairs}

    def _read(self, key: bytes, extent: str) -> Request[Any]:
        keys = [self._prefix + kind + key for kind in _KINDS]
        return command(self._namespace, "EVAL", _READ, len(keys), *keys, extent)

    def _run_all(self, requests: Sequence[Request[Any]]) -> list[Any]:
        replies = self._client.run_together(requests)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies
