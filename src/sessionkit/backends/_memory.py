"""Records in this process's memory."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import islice

from .._system._forking import forks
from ._interface import Backend, Order, Outcome, Record, Write
from ._sorted import SortedSet

# A time index holds `time * _SEQUENCES + sequence`, which is unique and quick to compare.
_SEQUENCES = 2**53
_BEFORE_ALL = -(2**54) * _SEQUENCES


class _Group:
    def __init__(self) -> None:
        self.by_sequence: SortedSet[int] = SortedSet()
        self.by_time: SortedSet[int] = SortedSet()


class _Namespace:
    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.parts: dict[str, dict[str, bytes]] = {}
        self.counters: dict[str, int] = {}
        self.keys: SortedSet[str] = SortedSet()
        self.groups: defaultdict[str, _Group] = defaultdict(_Group)
        self.by_sequence: dict[int, Record] = {}
        self.last_sequence = 0

    def apply(self, write: Write, old: Record | None) -> Outcome:
        key, new = write.key, write.new
        parts = self.parts.get(key) or {}
        read = {name: parts[name] for name in write.read if name in parts} if write.read else {}
        if old is not None:
            self._unlist(old)
        if new is None:
            if old is not None:
                del self.records[key], self.parts[key]
                self.keys.remove(key)
        else:
            if not new.sequence:
                self.last_sequence += 1
                new = Record(key, new.version, new.head, new.groups, new.time, self.last_sequence)
            if old is None:
                self.keys.add(key)
            self._list(new)
            if write.drop_all:
                parts = {}
            for name in write.drop:
                parts.pop(name, None)
            parts.update(write.parts)
            self.records[key], self.parts[key] = new, parts
        if old is not None and (new is None or new.groups != old.groups):
            self._forget_empty(old.groups)
        return Outcome(True, new, read, self._add(write.counters))

    def _list(self, record: Record) -> None:
        self.by_sequence[record.sequence] = record
        for name in record.groups:
            group = self.groups[name]
            group.by_sequence.add(record.sequence)
            if record.time is not None:
                group.by_time.add(record.time * _SEQUENCES + record.sequence)

    def _unlist(self, record: Record) -> None:
        del self.by_sequence[record.sequence]
        for name in record.groups:
            group = self.groups[name]
            group.by_sequence.remove(record.sequence)
            if record.time is not None:
                group.by_time.remove(record.time * _SEQUENCES + record.sequence)

    def _forget_empty(self, names: Sequence[str]) -> None:
        for name in names:
            if not self.groups[name].by_sequence:
                del self.groups[name]

    def _add(self, amounts: Mapping[str, int]) -> dict[str, int]:
        values = {}
        for name, amount in amounts.items():
            value = values[name] = self.counters.get(name, 0) + amount
            if amount and value:
                self.counters[name] = value
            elif amount:
                del self.counters[name]
        return values


class MemoryBackend(Backend):
    """Sessions that last as long as this object. Stores that are given the same one share them."""

    durable = False
    blocks = False
    lease = None
    location = "memory"
    system = "memory"

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._namespaces: defaultdict[str, _Namespace] = defaultdict(_Namespace)
        self._living: set[tuple[str, str]] = set()
        forks.add(self._forget_the_parent, lock=self._lock)

    def _forget_the_parent(self) -> None:
        self._living = set()

    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        with self._lock:
            space = self._namespaces[namespace]
            record = space.records.get(key)
            if record is None or not parts:
                return record, {}
            stored = space.parts[key]
            return record, {name: stored[name] for name in parts if name in stored}

    def put(self, namespace: str, write: Write) -> Outcome:
        with self._lock:
            space = self._namespaces[namespace]
            old, expected = space.records.get(write.key), write.expected
            if (old and old.version) != (expected and expected.version):
                return Outcome(False, old)
            return space.apply(write, old)

    def scan(
        self, namespace: str, group: str, order: Order, after: int | None, limit: int
    ) -> list[Record]:
        with self._lock:
            space = self._namespaces[namespace]
            if (found := space.groups.get(group)) is None:
                return []
            if order == "oldest":
                entries = found.by_sequence.upwards((after or 0) + 1)
            elif order == "newest":
                entries = found.by_sequence.downwards(after or _SEQUENCES)
            else:
                entries = found.by_time.upwards(_BEFORE_ALL)
            return [space.by_sequence[entry % _SEQUENCES] for entry in islice(entries, limit)]

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        with self._lock:
            if (found := self._namespaces[namespace].groups.get(group)) is None:
                return 0
            if times is None:
                return min(found.by_sequence.count(0, _SEQUENCES), limit)
            start, stop = times.start * _SEQUENCES, times.stop * _SEQUENCES
            return min(found.by_time.count(start, stop), limit)

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        with self._lock:
            space = self._namespaces[namespace]
            return [space.records[key] for key in islice(space.keys.upwards(f"{after}\0"), limit)]

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        with self._lock:
            stored = self._namespaces[namespace].counters
            return {name: stored.get(name, 0) for name in names}

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        (self._living.add if alive else self._living.discard)((namespace, holder))

    def is_alive(self, namespace: str, holder: str) -> bool:
        return (namespace, holder) in self._living
