"""Turns each call of the backend into a request to `calls.lua`, and reads the reply."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from hashlib import sha1
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

from msgspec.json import encode

from .._interface import Order, Outcome, Record, Write

T = TypeVar("T")
Command = Sequence[bytes | str | int]
Request = tuple[str, Command, Callable[[Any], T]]  # A namespace, a command, its reply's reader.
Found = tuple[Record | None, Mapping[str, bytes]]

SCRIPT = Path(__file__).with_name("calls.lua").read_bytes()
_DIGEST = sha1(SCRIPT, usedforsecurity=False).hexdigest().encode()
_COMMON_KEYS = ("meta", "records", "keys", "counters", "never")
_LONGEST_PAGE = 2**62  # Redis refuses a limit beyond 64 bits.


def prefix(namespace: str) -> bytes:
    """The braces are a hash tag, which keeps a namespace on one node of a cluster."""
    return f"sessionkit:{{{namespace}}}:".encode()


def get(namespace: str, key: str, parts: Sequence[str]) -> Request[Found]:
    def read(reply: list[Any]) -> Found:
        return (None, {}) if reply[0] is None else (_record(key, reply[0]), _parts(parts, reply))

    request = {"call": "get", "key": key, "read": parts}
    return namespace, _command(namespace, [f"parts:{key}"], request), read


def put(namespace: str, write: Write) -> Request[Outcome]:
    def read(reply: Any) -> Outcome:
        if not isinstance(reply, list):
            return Outcome(False, None if reply is None else _record(key, reply))
        sequence, *values = map(int, reply[0].split())
        stored = new and Record(key, new.version, new.head, new.groups, new.time, sequence)
        counted = dict(zip(write.counters, values, strict=True))
        return Outcome(True, stored, _parts(write.read, reply), counted)

    key, old, new = write.key, write.expected, write.new
    indexes = dict.fromkeys(_indexes(old), "none") | _indexes(new)
    parts = write.parts if new else {}
    request = {
        "call": "put",
        "key": key,
        "sequence": new.sequence if new else 0,
        "scores": [*indexes.values()],
        "read": write.read,
        "drop_all": write.drop_all or new is None,
        "drop": write.drop,
        "parts": [*parts],
        "counters": [*write.counters],
        "amounts": [*write.counters.values()],
    }
    expected = old.version.encode("latin-1") if old else b""
    contents = (expected, _entry(new) if new else b"", *parts.values())
    return namespace, _command(namespace, [f"parts:{key}", *indexes], request, contents), read


def scan(
    namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
) -> Request[list[Record]]:
    def read(reply: list[list[bytes]]) -> list[Record]:
        pages = zip(groups, reply, strict=True)
        found = [_listed(group, line) for group, lines in pages for line in lines]
        position = attrgetter("time" if order == "earliest" else "sequence")
        return sorted(found, key=position, reverse=order == "newest")[:limit]

    indexes = [f"{index}:{group}" for group in groups for index in ("order", "times")]
    if order == "newest":
        span = ["ZREVRANGEBYSCORE", f"({after or '+inf'}", "-inf"]
    else:
        span = ["ZRANGEBYSCORE", f"({after or '-inf'}", "+inf"]
    request = {"call": "scan", "span": span, "by_time": order == "earliest"}
    return namespace, _command(namespace, indexes, request, [min(limit, _LONGEST_PAGE)]), read


def count(namespace: str, group: str, times: range | None, limit: int) -> Request[int]:
    if times is None:
        index, span = f"order:{group}", ["-inf", "+inf"]
    else:
        index, span = f"times:{group}", [str(times.start), str(times.stop - 1)]
    command = _command(namespace, [index], {"call": "count", "span": span})
    return namespace, command, lambda found: min(found, limit)


def walk(namespace: str, after: str, limit: int) -> Request[list[Record]]:
    def read(reply: list[list[bytes]]) -> list[Record]:
        lines = (line.split(b"\n", 3) for line in reply[0])
        return [_record(key.decode(errors="replace"), stored) for key, _, _, stored in lines]

    request = {"call": "scan", "span": ["ZRANGEBYLEX", f"({after}", "+"]}
    command = _command(namespace, ["keys", "never"], request, [min(limit, _LONGEST_PAGE)])
    return namespace, command, read


def counters(namespace: str, names: Sequence[str]) -> Request[Mapping[str, int]]:
    command = _command(namespace, [], {"call": "counters", "names": names})
    return namespace, command, lambda values: dict(zip(names, values, strict=True))


def lease(namespace: str, holder: str, milliseconds: int | None = None) -> Request[bool]:
    """Ask whether a holder is alive, after setting its lease if `milliseconds` are given."""
    request = {"call": "lease", "holder": holder, "milliseconds": milliseconds}
    return namespace, _command(namespace, ["holders", "clock"], request), bool


def has_format_1(namespace: str) -> Request[bool]:
    return namespace, _command(namespace, [], {"call": "has_format_1"}), bool


# The calls that can share a pipeline, by the name of the backend's method.
BY_NAME: Mapping[str, Callable[..., Request[Any]]] = {
    "is_alive": lease,
    **{build.__name__: build for build in (get, put, scan, count, walk, counters)},
}


def _command(namespace: str, keys: list[str], request: object, more: Command = ()) -> Command:
    start, common = _common_keys(namespace)
    declared = common + [start + key.encode() for key in keys]
    return (b"EVALSHA", _DIGEST, b"%d" % len(declared), *declared, encode(request), *more)


@lru_cache(maxsize=1024)
def _common_keys(namespace: str) -> tuple[bytes, list[bytes]]:
    start = prefix(namespace)
    return start, [start + key.encode() for key in _COMMON_KEYS]


def _indexes(record: Record | None) -> dict[str, str]:
    """Return the indexes that list a record, with its score in each."""
    indexes = {}
    for group in record.groups if record else ():
        indexes[f"order:{group}"] = "sequence"
        if record and record.time is not None:
            indexes[f"times:{group}"] = str(record.time)
    return indexes


def _entry(record: Record) -> bytes:
    """Return a record as it is stored, but for the sequence number, which Redis sets in front."""
    listing = "\t".join(("" if record.time is None else str(record.time), *record.groups))
    return f"\n{record.version}\n{listing}\n".encode("latin-1") + record.head


def _record(key: str, stored: bytes) -> Record:
    lines = stored.split(b"\n", 3)
    version = lines[1].decode("latin-1") if len(lines) > 1 else ""  # As the script finds it.
    try:
        time, *groups = lines[2].decode("ascii").split("\t")
        return Record(
            key, version, lines[3], tuple(groups), int(time) if time else None, int(lines[0])
        )
    except (IndexError, ValueError):
        return Record(key, version, b"")  # Damaged, but it can still be replaced or removed.


def _listed(group: str, line: bytes) -> Record:
    key, sequence, time, stored = line.split(b"\n", 3)
    record = _record(key.decode(errors="replace"), stored)
    if group not in record.groups:
        # Damage has parted the record from this entry. Joined again, the next write removes it.
        record.groups += (group,)
        record.sequence = int(float(sequence))
        record.time = int(float(time)) if time else record.time
    return record


def _parts(names: Sequence[str], reply: list[Any]) -> dict[str, bytes]:
    contents = zip(names, reply[1:], strict=True)
    return {name: content for name, content in contents if content is not None}
