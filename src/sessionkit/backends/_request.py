"""A batch of calls as the code in a server takes it: `calls.lua` in Redis, or `schema.sql`.

A request is a JSON object, and beside it `contents`: the bytes that its writes store, one after
another. The answer has three lists: a reply for each call, the total of each of the request's
`counters`, and each part that was read, or nothing in place of a missing one.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from msgspec import json

from .. import _arguments
from ._batching import METHODS
from ._interface import Call, Outcome, Record, Write

_MOST_BYTES = 32 * 2**20
_MOST_KEYS = 128  # In PostgreSQL each takes a place in the table of locks, which is small.
_FAR = 2**53  # Beyond any time, sequence number or count, and still exact in Lua.


def lease_seconds(lease: _arguments.Duration) -> float:
    seconds = _arguments.seconds("lease", lease)
    if not 0.001 <= seconds < math.inf:
        raise ValueError(f"lease must be finite and at least a millisecond, not {lease!r}.")
    return seconds


class Request:
    """The first of some calls on one namespace, as many as fit.

    Attributes:
        creates: Whether it may store anything.
        keys: The keys that it writes to.
        encoded: The calls, each a method's name and its arguments.
    """

    def __init__(self, calls: Sequence[Call]) -> None:
        self.creates = False
        self.keys: set[str] = set()
        self.contents = bytearray()
        self.encoded: list[dict[str, Any]] = []
        self._calls = calls
        self._flush = False
        self._counters: dict[str, int] = {}
        for name, arguments in calls:
            call = self._write(arguments[1]) if name == "put" else self._other(name, arguments)
            self.encoded.append(call)
            if len(self.contents) > _MOST_BYTES or len(self.keys) == _MOST_KEYS:
                break

    def as_json(self, **settings: object) -> bytes:
        settings |= {"creates": self.creates, "flush": self._flush, "keys": sorted(self.keys)}
        return json.encode(settings | {"counters": [*self._counters], "calls": self.encoded})

    def results(
        self, replies: list[Any], totals: list[int], parts: list[Any], record: Callable[..., Record]
    ) -> list[Any]:
        """Return a result for each reply. `record` makes one from the fields that a reply has."""
        self._counters = dict(zip(self._counters, totals, strict=True))
        contents = iter(parts)
        answered = zip(self._calls, replies, strict=False)
        return [self._result(call, reply, contents, record) for call, reply in answered]

    def _other(self, name: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
        call: dict[str, Any] = dict(zip(METHODS[name], arguments[1:], strict=True), method=name)
        if "limit" in call:
            call["limit"] = min(call["limit"], _FAR)
        if name == "scan" and call["after"] is None:
            call["after"] = _FAR if call["order"] == "newest" else -_FAR
        elif name == "count":
            call["groups"] = [call.pop("group")]
            if (times := call.pop("times")) is not None:
                call.update(method="count_times", start=times.start, stop=times.stop)
        elif name == "set_alive":
            self.creates |= call["alive"]
        return call

    def _write(self, write: Write) -> dict[str, Any]:
        """What a write does not do is left out. Without a `version`, it removes the record."""
        self.creates = True
        self.keys.add(write.key)
        self._flush |= write.flush
        self._counters.update(write.counters)
        call: dict[str, Any] = {"method": "put", "key": write.key, "flush": write.flush}
        if old := write.expected:
            call.update(expected=old.version, old_groups=old.groups)
        if write.read:
            call["read"] = list(write.read)
        if any(write.counters.values()):
            call["changes"] = {name: amount for name, amount in write.counters.items() if amount}
        if write.new is None or write.drop_all:
            call["drop_all"] = True
        elif write.drop:
            call["drop"] = list(write.drop)
        if new := write.new:
            call.update(version=new.version, head=self._place(new.head), groups=new.groups)
            call["parts"] = [(*self._place(part), name) for name, part in write.parts.items()]
            if new.time is not None:
                call["time"] = new.time
            if new.sequence:
                call["sequence"] = new.sequence
        return call

    def _place(self, content: bytes) -> tuple[int, int]:
        """Add to `contents`, and return the start, counted from 1, and the size."""
        start = len(self.contents) + 1
        self.contents += content
        return start, len(content)

    def _result(
        self, call: Call, reply: Any, contents: Iterator[Any], record: Callable[..., Record]
    ) -> Any:
        match call:
            case _ if isinstance(reply, Exception):
                return reply
            case "put", (_, write) if isinstance(reply, int):  # The sequence number.
                if new := write.new:
                    new = Record(new.key, new.version, new.head, new.groups, new.time, reply)
                totals = {name: self._counters[name] for name in write.counters}
                return Outcome(True, new, _take(write.read, contents), totals)
            case "put", _:
                return Outcome(False, reply and record(*reply))
            case "get", (_, _, names):
                return (record(*reply), _take(names, contents)) if reply else (None, {})
            case "scan", (_, _, order, _, limit):  # The reply has a page of each group.
                found = [record(*fields) for fields in reply or ()]
                place = attrgetter("time" if order == "earliest" else "sequence")
                return sorted(found, key=place, reverse=order == "newest")[:limit]
            case "walk", _:
                return [record(*fields) for fields in reply]
            case "counters", (_, names):
                return dict(zip(names, reply or (), strict=True))
            case "is_alive", _:
                return bool(reply)
        return reply


def _take(names: Sequence[str], contents: Iterator[bytes | None]) -> dict[str, bytes]:
    return {name: content for name in names if (content := next(contents)) is not None}
