"""Turns calls into the arguments of `run_calls` in `schema.sql`, and its replies into results."""

import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

from .._interface import Busy, Call, Outcome, Record, Write

METHODS = frozenset({"get", "put", "scan", "count", "walk", "counters", "set_alive", "is_alive"})
FORMATS = [0, 0, 0, 0, 0, 0, 1, 1]  # Of the procedure's arguments: 0 is text, and 1 is binary.

_MOST_BYTES = 32 * 2**20  # A request takes no more calls once it holds this much.

# PostgreSQL's binary form of an array: dimensions, has nulls, type, length, first index.
# Each element follows after its size, which is -1 for a null.
_ARRAY = struct.Struct("!5i")
_SIZE = struct.Struct("!i")
_BYTEA = 17
_TEXT = 25

_to_json = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode
_from_json = json.JSONDecoder().raw_decode


class Request:
    """The first of some calls on one namespace, as many as fit.

    Attributes:
        creates: Whether it stores anything, and so needs the tables and the namespace.
        is_renewal: Whether it only speaks of leases.
        writes: How many of the calls are puts.
    """

    def __init__(self, calls: Sequence[Call], lease: float | None) -> None:
        self.creates = False
        self.is_renewal = True
        self.writes = 0
        self._flush = False
        self._encoded: list[object] = []
        self._contents: list[bytes] = []
        self._size = 0
        self._counters: set[str] = set()
        self._lease = lease
        for name, arguments in calls:
            self._encoded.append((name, *self._encode(name, *arguments[1:])))
            self.is_renewal &= name == "set_alive"
            if self._size > _MOST_BYTES:
                break
        self.calls = calls[: len(self._encoded)]

    def parameters(self, lock_timeout: int, apart: bool) -> list[bytes | None]:
        """Return the procedure's arguments, in the `FORMATS`."""
        namespace: str = self.calls[0][1][0]
        return [
            namespace.encode(),
            b"%d" % self.creates,
            b"%d" % self._flush,
            b"%d" % apart,
            b"%d" % lock_timeout,
            _to_json(self._encoded).encode(),
            _pack(_BYTEA, self._contents),
            _pack(_TEXT, [name.encode() for name in self._counters]),
        ]

    def results(self, replies: bytes, totals: bytes | None, location: str) -> list[Any]:
        """Return a result for each call that was answered. A long reply leaves the last out."""
        counters = {
            name: int.from_bytes(total or b"", signed=True)
            for name, total in zip(self._counters, _unpack(totals or b""), strict=True)
        }
        return [
            Busy(f"{location} is busy: another transaction has locked the session's row.")
            if reply is None
            else _decode(call, reply, counters)
            for call, reply in zip(self.calls, _unpack(replies), strict=False)
        ]

    def _encode(self, name: str, *arguments: Any) -> Sequence[object]:
        match name, arguments:
            case "put", (write,):
                return (self._encode_write(write),)
            case "get", (key, parts):
                return key, list(parts)
            case "scan", (groups, order, after, limit):
                return list(groups), order, after, limit
            case "count", (group, None, limit):
                return group, None, None, limit
            case "count", (group, times, limit):
                return group, times.start, times.stop, limit
            case "counters", (names,):
                return (list(names),)
            case "set_alive", (holder, alive):
                self.creates |= alive
                return holder, self._lease if alive else None
        return arguments

    def _encode_write(self, write: Write) -> dict[str, object]:
        self.creates = True
        self.writes += 1
        self._flush |= write.flush
        fields: dict[str, object] = {"key": write.key, "flush": write.flush}
        if write.expected is not None:
            fields["expected"] = write.expected.version
        if write.read:
            fields["read"] = list(write.read)
        if write.counters:
            self._counters.update(write.counters)
            if changes := {name: amount for name, amount in write.counters.items() if amount}:
                fields["counters"] = changes
        new = write.new
        if new is None or write.drop_all:
            fields["drop_all"] = True
        elif write.drop:
            fields["drop"] = list(write.drop)
        if new is not None:
            fields["version"] = new.version
            fields["head"] = new.head.hex()
            fields["time"] = new.time
            fields["sequence"] = new.sequence or None
            fields.update(zip(("group1", "group2"), new.groups, strict=False))
            self._size += 2 * len(new.head)
            if write.parts:
                fields["parts"] = list(write.parts)
                fields["contents_before"] = len(self._contents)
                self._contents += write.parts.values()
                self._size += sum(map(len, write.parts.values()))
        return fields


def _decode(call: Call, reply: bytes, counters: Mapping[str, int]) -> Any:
    name, arguments = call
    text, *contents = _unpack(reply)
    assert text is not None
    value, _ = _from_json(text.decode())
    match name:
        case "put":
            return _outcome(arguments[1], value, contents, counters)
        case "get":
            return value and _record(*value), _named(arguments[2], contents)
        case "scan" | "walk":
            return [_record(*fields) for fields in value]
        case "counters":
            return {counter: value[counter] or 0 for counter in arguments[1]}
    return value


def _outcome(
    write: Write,
    value: list[Any],
    contents: list[bytes | None],
    counters: Mapping[str, int],
) -> Outcome:
    applied, found = value  # The sequence number if it was applied, and else what is stored.
    if not applied:
        return Outcome(False, found and _record(*found))
    new = write.new
    if new is not None:
        new = Record(new.key, new.version, new.head, new.groups, new.time, found)
    totals = {name: counters[name] for name in write.counters}
    return Outcome(True, new, _named(write.read, contents), totals)


def _record(
    key: str,
    version: str,
    head: str,
    group1: str | None,
    group2: str | None,
    time: int | None,
    sequence: int,
) -> Record:
    groups = tuple(group for group in (group1, group2) if group is not None)
    return Record(key, version, bytes.fromhex(head), groups, time, sequence)


def _named(names: Sequence[str], contents: list[bytes | None]) -> dict[str, bytes]:
    pairs = zip(names, contents, strict=False)  # A missing record has no contents at all.
    return {name: content for name, content in pairs if content is not None}


def _pack(element_type: int, elements: list[bytes]) -> bytes | None:
    if not elements:
        return None
    pieces = [_ARRAY.pack(1, 0, element_type, len(elements), 1)]
    for element in elements:
        pieces += _SIZE.pack(len(element)), element
    return b"".join(pieces)


def _unpack(array: bytes) -> list[bytes | None]:
    elements: list[bytes | None] = []
    position = _ARRAY.size
    while position < len(array):
        (size,) = _SIZE.unpack_from(array, position)
        position += _SIZE.size
        if size < 0:
            elements.append(None)
        else:
            elements.append(array[position : position + size])
            position += size
    return elements
