"""Turns calls into the arguments of the procedure `run_calls`, and its reply into their results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from msgspec import json

from .._interface import Call, Outcome, Record, Write

# The arguments of each method after the namespace, by the names that `schema.sql` reads.
METHODS = {
    "get": ("key", "parts"),
    "put": ("write",),
    "scan": ("groups", "order", "after", "limit"),
    "count": ("group", "times", "limit"),
    "walk": ("after", "limit"),
    "counters": ("names",),
    "set_alive": ("holder", "alive"),
    "is_alive": ("holder",),
}

_MOST_BYTES = 32 * 2**20
_MOST_KEYS = 128  # Each takes a place in the server's table of locks, which is small.


class Request:
    """The first of some calls on one namespace, as many as fit.

    Attributes:
        creates: Whether it stores anything, and so needs the tables and the namespace.
        keys: The keys that it writes to.
    """

    def __init__(self, calls: Sequence[Call], lease: float | None) -> None:
        self.creates = False
        self.keys: set[str] = set()
        self._flush = False
        self._counters: dict[str, int] = {}  # Each with its place in the request's list.
        self._contents = bytearray()
        self._lease = lease
        self._encoded = []
        for name, arguments in calls:
            self._encoded.append(self._encode(name, arguments))
            if len(self._contents) > _MOST_BYTES or len(self.keys) == _MOST_KEYS:
                break
        self.calls = calls[: len(self._encoded)]

    def parameters(self) -> list[bytes | bytearray]:
        _, (namespace, *_) = self.calls[0]
        request = {
            "namespace": namespace,
            "creates": self.creates,
            "flush": self._flush,
            "keys": sorted(self.keys),
            "counters": list(self._counters),
            "calls": self._encoded,
        }
        return [json.encode(request), self._contents]

    def results(
        self, replies: str, totals: list[int] | None, parts: list[bytes | None] | None
    ) -> list[Any]:
        """Return a result for each call that was answered. A long reply leaves the last out."""
        counters = dict(zip(self._counters, totals or (), strict=True))
        contents = iter(parts or ())
        answered = zip(self.calls, json.decode(replies), strict=False)
        return [_decode(call, reply, contents, counters) for call, reply in answered]

    def _encode(self, name: str, arguments: tuple[Any, ...]) -> dict[str, Any]:
        if name == "put":
            return self._encode_write(arguments[1])
        call: dict[str, Any] = {"method": name}
        call.update(zip(METHODS[name], arguments[1:], strict=True))
        if name == "scan":
            call["method"] = call.pop("order")
        elif name == "count" and (times := call.pop("times")) is not None:
            call.update(method="count_times", start=times.start, stop=times.stop)
        elif name == "set_alive":
            call["lease"] = self._lease
            self.creates |= call["alive"]
        return call

    def _encode_write(self, write: Write) -> dict[str, Any]:
        self.creates = True
        self.keys.add(write.key)
        self._flush |= write.flush
        call: dict[str, Any] = {"method": "put", "key": write.key, "flush": write.flush}
        if write.expected is not None:
            call["expected"] = write.expected.version
        if write.read:
            call["read"] = list(write.read)
        for name, amount in write.counters.items():
            place = self._counters.setdefault(name, len(self._counters))
            if amount:
                call.setdefault("changes", []).append((place, amount))
        if write.new is None or write.drop_all:
            call["drop_all"] = True
        elif write.drop:
            call["drop"] = list(write.drop)
        if new := write.new:
            call.update(version=new.version, head=new.head, groups=new.groups, time=new.time)
            if new.sequence:
                call["sequence"] = new.sequence
            call["parts"] = []
            for name, content in write.parts.items():
                call["parts"].append((name, len(self._contents), len(content)))
                self._contents += content
        return call


def _decode(
    call: Call, reply: Any, contents: Iterator[bytes | None], counters: Mapping[str, int]
) -> Any:
    match call:
        case "put", (_, write) if isinstance(reply, int):
            if new := write.new:
                new = Record(new.key, new.version, new.head, new.groups, new.time, reply)
            totals = {name: counters[name] for name in write.counters}
            return Outcome(True, new, _take(write.read, contents), totals)
        case "put", _:
            return Outcome(False, reply and _record(reply))
        case "get", (_, _, names):
            return (_record(reply), _take(names, contents)) if reply else (None, {})
        case "scan" | "walk", _:
            return [_record(fields) for fields in reply]
        case "counters", (_, names):
            return dict(zip(names, reply or (), strict=True))
        case "is_alive", _:
            return bool(reply)
    return reply


def _record(fields: list[Any]) -> Record:
    key, version, head, *groups, time, sequence = fields
    in_groups = tuple(group for group in groups if group is not None)
    return Record(key, version, bytes.fromhex(head), in_groups, time, sequence)


def _take(names: Sequence[str], contents: Iterator[bytes | None]) -> dict[str, bytes]:
    """Take the next of the reply's contents for each name. A missing part's is `None`."""
    return {name: content for name in names if (content := next(contents)) is not None}
