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
_MOST_CALLS = 128  # In PostgreSQL each write takes a place in the table of locks, which is small.
_FAR = 2**53  # Beyond any time, sequence number or count, and still exact in Lua.

MakeRecord = Callable[..., Record]  # From the fields that a server's reply has for one.


def lease_seconds(lease: _arguments.Duration) -> float:
    seconds = _arguments.seconds("lease", lease)
    if not 0.001 <= seconds < math.inf:
        raise ValueError(f"lease must be finite and at least a millisecond, not {lease!r}.")
    return seconds


class Request:
    """The first of some calls on one namespace, as many as fit.

    Attributes:
        creates: Whether it may store anything.
        encoded: The calls, each a method's name and its arguments.
    """

    def __init__(self, calls: Sequence[Call], lease: float | None) -> None:
        self.creates = False
        self.contents = bytearray()
        self.encoded: list[dict[str, Any]] = []
        self._calls = calls
        self._lease = lease
        self._counters: dict[str, int] = {}
        for name, arguments in calls[:_MOST_CALLS]:
            call = self._write(arguments[1]) if name == "put" else self._other(name, arguments)
            self.encoded.append(call)
            if len(self.contents) > _MOST_BYTES:
                break

    def as_json(self, **fields: object) -> bytes:
        fields["calls"], fields["creates"] = self.encoded, self.creates
        if self._counters:
            fields["counters"] = [*self._counters]
        return json.encode(fields)

    def results(
        self, replies: list[Any], totals: list[int], parts: list[Any], record: MakeRecord
    ) -> list[Any]:
        """Return a result for each reply."""
        counters = dict(zip(self._counters, totals, strict=True)) if totals else {}
        contents = iter(parts)
        results = []
        for at, reply in enumerate(replies):
            name, arguments = self._calls[at]
            if name == "put" and isinstance(reply, int):
                reply = _applied(arguments[1], reply, contents, counters)
            elif not isinstance(reply, Exception):
                reply = _result(self._calls[at], reply, contents, record)
            results.append(reply)
        return results

    def _other(self, name: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
        call: dict[str, Any] = dict(zip(METHODS[name], arguments[1:], strict=True), method=name)
        if "limit" in call:
            call["limit"] = min(call["limit"], _FAR)
        if name == "scan" and call["after"] is None:
            call["after"] = _FAR if call["order"] == "newest" else -_FAR
        elif name == "count" and (times := call.pop("times")) is not None:
            call.update(method="count_times", start=times.start, stop=times.stop)
        elif name == "set_alive":  # A holder that leaves gets a lease of no length.
            call["seconds"] = self._lease if call["alive"] else 0
            self.creates |= call["alive"]
        return call

    def _write(self, write: Write) -> dict[str, Any]:
        """What a write does not do is left out. Without a `version`, it removes the record."""
        self.creates = True
        call: dict[str, Any] = {"method": "put", "key": write.key, "flush": write.flush}
        if old := write.expected:
            call["expected"], call["old_groups"] = old.version, old.groups
        if write.read:
            call["read"] = [*write.read]
        for name, amount in write.counters.items():
            self._counters[name] = 0
            if amount:
                call.setdefault("changes", {})[name] = amount
        if write.new is None or write.drop_all:
            call["drop_all"] = True
        elif write.drop:
            call["drop"] = [*write.drop]
        if new := write.new:
            call["version"], call["groups"] = new.version, new.groups
            call["head"] = self._place(new.head)
            if write.parts:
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


def _applied(write: Write, sequence: int, parts: Iterator[Any], totals: dict[str, int]) -> Outcome:
    if new := write.new:
        new = Record(new.key, new.version, new.head, new.groups, new.time, sequence)
    counters = {name: totals[name] for name in write.counters} if write.counters else {}
    return Outcome(True, new, _take(write.read, parts) if write.read else {}, counters)


def _result(call: Call, reply: Any, parts: Iterator[Any], record: MakeRecord) -> Any:
    match call:
        case "put", _:
            return Outcome(False, reply and record(*reply))
        case "get", (_, _, names):
            return (record(*reply), _take(names, parts)) if reply else (None, {})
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


def _take(names: Sequence[str], parts: Iterator[bytes | None]) -> dict[str, bytes]:
    return {name: content for name in names if (content := next(parts)) is not None}
