"""Turns each call of the backend into a script's keys and arguments, and reads the reply.

docs/formats.md describes the keys.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache, lru_cache
from hashlib import sha1
from operator import attrgetter
from pathlib import Path
from typing import Any, Generic, TypeVar

from attrs import define

from .._interface import Order, Outcome, Record, Write

T = TypeVar("T")

_COMMON_KEYS = ("meta", "records", "keys", "counters", "never")  # As in prelude.lua.
_LONGEST_PAGE = 2**62  # Redis refuses a limit beyond 64 bits.


@define
class Request(Generic[T]):
    """A command for the node that has `namespace`, and the function that reads its reply.

    For a script, `words` are what follows `EVALSHA` and its digest.
    """

    namespace: str
    script: str | None
    words: list[bytes]
    read: Callable[[Any], T]

    def pack(self, *, with_source: bool = False) -> bytes:
        """Return the bytes to send. This is several times quicker than redis-py's packer."""
        words = self.words
        if self.script is not None:
            words = [*_invocation(self.script, with_source), *words]
        packed = b"".join([b"$%d\r\n%b\r\n" % (len(word), word) for word in words])
        return b"*%d\r\n%b" % (len(words), packed)


def prefix(namespace: str) -> str:
    """The braces are a hash tag, which keeps a namespace on one node of a cluster."""
    return f"sessionkit:{{{namespace}}}:"


def get(
    namespace: str, key: str, parts: Sequence[str]
) -> Request[tuple[Record | None, Mapping[str, bytes]]]:
    def read(reply: list[Any]) -> tuple[Record | None, Mapping[str, bytes]]:
        if reply[0] is None:
            return None, {}
        return _record(key, reply[0]), _found(parts, reply)

    return _script("get", namespace, [f"parts:{key}"], [key, *parts], read)


def put(namespace: str, write: Write) -> Request[Outcome]:
    key, old, new = write.key, write.expected, write.new
    indexes, actions = _index_changes(_listing(old), _listing(new))
    parts = write.parts if new else {}
    time = "" if new is None or new.time is None else str(new.time)

    def read(reply: Any) -> Outcome:
        if not isinstance(reply, list):
            return Outcome(False, None if reply is None else _record(key, reply))
        sequence, *values = map(int, reply[0].split())
        stored = new and Record(key, new.version, new.head, new.groups, new.time, sequence)
        counted = dict(zip(write.counters, values, strict=True))
        return Outcome(True, stored, _found(write.read, reply), counted)

    request = _script("put", namespace, [f"parts:{key}", *indexes], [key], read)
    words = request.words
    words += (
        old.version.encode("latin-1") if old else b"",
        _entry(new, time) if new else b"",
        b"%d" % (new.sequence if new else 0),
        time.encode(),
        actions,
        b"1" if write.drop_all or new is None else b"0",
        b"%d" % len(write.read),
        b"%d" % len(write.drop),
        b"%d" % len(parts),
    )
    words += map(str.encode, (*write.read, *write.drop))
    for name, content in parts.items():
        words += (name.encode(), content)
    for name, amount in write.counters.items():
        words += (name.encode(), b"%d" % amount)
    return request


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
    arguments = [*span, str(min(limit, _LONGEST_PAGE)), order]
    return _script("scan", namespace, indexes, arguments, read)


def count(namespace: str, group: str, times: range | None, limit: int) -> Request[int]:
    if times is None:
        index, span = f"order:{group}", ["-inf", "+inf"]
    else:
        index, span = f"times:{group}", [str(times.start), str(times.stop - 1)]
    return _script("count", namespace, [index], span, lambda found: min(found, limit))


def walk(namespace: str, after: str, limit: int) -> Request[list[Record]]:
    def read(reply: list[list[bytes]]) -> list[Record]:
        lines = (line.split(b"\n", 3) for line in reply[0])
        return [_record(key.decode(errors="replace"), stored) for key, _, _, stored in lines]

    span = ["ZRANGEBYLEX", f"({after}", "+", str(min(limit, _LONGEST_PAGE))]
    return _script("scan", namespace, ["keys", "never"], span, read)


def counters(namespace: str, names: Sequence[str]) -> Request[Mapping[str, int]]:
    def read(values: list[int]) -> Mapping[str, int]:
        return dict(zip(names, values, strict=True))

    return _script("counters", namespace, [], names, read)


def set_alive(namespace: str, holder: str, milliseconds: int) -> Request[bool]:
    return _script("set_alive", namespace, [f"alive:{holder}"], [str(milliseconds)], bool)


def is_alive(namespace: str, holder: str) -> Request[bool]:
    return _script("is_alive", namespace, [f"alive:{holder}"], [], bool)


def command(namespace: str, *words: str | bytes | int) -> Request[Any]:
    """A plain command, such as `HGETALL`. Its reply is returned as redis-py parses it."""
    encoded = [word if isinstance(word, bytes) else str(word).encode() for word in words]
    return Request(namespace, None, encoded, lambda reply: reply)


# The calls that can share a pipeline, by the name of the backend's method.
BY_NAME: Mapping[str, Callable[..., Request[Any]]] = {
    build.__name__: build for build in (get, put, scan, count, walk, counters, is_alive)
}


def _script(
    name: str,
    namespace: str,
    keys: Sequence[str],
    arguments: Sequence[str],
    read: Callable[[Any], T],
) -> Request[T]:
    start, common = _common_keys(namespace)
    words = [b"%d" % (len(common) + len(keys)), *common]
    words += [start + key.encode() for key in keys]
    words += map(str.encode, arguments)
    return Request(namespace, name, words, read)


@lru_cache(maxsize=1024)
def _common_keys(namespace: str) -> tuple[bytes, list[bytes]]:
    start = prefix(namespace).encode()
    return start, [start + key.encode() for key in _COMMON_KEYS]


@cache
def _invocation(script: str, with_source: bool) -> tuple[bytes, bytes]:
    folder = Path(__file__).with_name("lua")
    source = (folder / "prelude.lua").read_bytes() + (folder / f"{script}.lua").read_bytes()
    if with_source:
        return b"EVAL", source
    return b"EVALSHA", sha1(source, usedforsecurity=False).hexdigest().encode()


def _listing(record: Record | None) -> tuple[tuple[str, ...], bool]:
    """Return a record's groups, and whether it is in them by time too."""
    return (record.groups, record.time is not None) if record else ((), False)


@lru_cache(maxsize=256)
def _index_changes(
    old: tuple[tuple[str, ...], bool], new: tuple[tuple[str, ...], bool]
) -> tuple[list[str], bytes]:
    """Return the indexes that a write changes, and put.lua's letter for each."""
    actions = {}
    for (groups, has_time), by_sequence, by_time in ((old, b"r", b"r"), (new, b"s", b"t")):
        for group in groups:
            actions[f"order:{group}"] = by_sequence
            if has_time:
                actions[f"times:{group}"] = by_time
    return list(actions), b"".join(actions.values())


def _entry(record: Record, time: str) -> bytes:
    """Return a record as it is stored, but for the sequence number that put.lua sets in front."""
    groups = "\t".join(("", *record.groups))
    return f"\n{record.version}\n{time}{groups}\n".encode("latin-1") + record.head


def _record(key: str, stored: bytes) -> Record:
    lines = stored.split(b"\n", 3)
    version = lines[1].decode("latin-1") if len(lines) > 1 else ""  # As put.lua finds it.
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


def _found(names: Sequence[str], reply: list[Any]) -> dict[str, bytes]:
    contents = zip(names, reply[1:], strict=True)
    return {name: content for name, content in contents if content is not None}
