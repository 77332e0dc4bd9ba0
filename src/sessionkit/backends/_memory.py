"""Records in this process's memory."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

from sortedcontainers import SortedList

from .._system._forking import forks
from ._interface import Backend, Order, Outcome, Record, Write

# An order by time holds `time * _SEQUENCES + sequence`, which is unique and quick to compare.
_SEQUENCES = 2**53
# Catching up with this many records takes a few milliseconds.
_MOST_UNINDEXED = 2048

_Ordering = tuple[str, bool]  # A group, and whether this is its order by time.


def _places(record: Record) -> Iterator[tuple[_Ordering, int]]:
    for group in record.groups:
        yield (group, False), record.sequence
        if record.time is not None:
            yield (group, True), record.time * _SEQUENCES + record.sequence


class _Index:
    """All orders of a namespace's records."""

    def __init__(self) -> None:
        self.keys: SortedList[str] = SortedList()
        self.orders: defaultdict[_Ordering, SortedList[int]] = defaultdict(SortedList)
        self.by_sequence: dict[int, Record] = {}

    def replace(self, old: Record | None, new: Record | None) -> None:
        if old is not None:
            del self.by_sequence[old.sequence]
            for ordering, place in _places(old):
                self.orders[ordering].remove(place)
                if not self.orders[ordering]:
                    del self.orders[ordering]
            if new is None:
                self.keys.remove(old.key)
        if new is not None:
            self.by_sequence[new.sequence] = new
            for ordering, place in _places(new):
                self.orders[ordering].add(place)
            if old is None:
                self.keys.add(new.key)


class _Namespace:
    """The index catches up only when it must, so many writes to a record move it once."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.parts: dict[str, dict[str, bytes]] = {}
        self.counters: dict[str, int] = {}
        self.last_sequence = 0
        self.unindexed: dict[str, Record | None] = {}  # By key: the record that the index has.
        self._index: _Index | None = None

    def index(self) -> _Index:
        index, self._index = self._index, None  # A KeyboardInterrupt must not leave half of one.
        if index is None:
            index, self.unindexed = _Index(), dict.fromkeys(self.records)
        for key, old in self.unindexed.items():
            index.replace(old, self.records.get(key))
        self._index, self.unindexed = index, {}
        return index

    def read(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        stored = self.parts.get(key, {})
        return {name: stored[name] for name in names if name in stored}

    def store(self, write: Write, new: Record | None, counters: dict[str, int]) -> None:
        """Doing this twice is the same as doing it once."""
        key = write.key
        for name in counters:
            self.counters[name] = counters[name]
            if not counters[name]:
                del self.counters[name]
        if new is None:
            self.records.pop(key, None)
            self.parts.pop(key, None)
            return
        self.records[key] = new
        if write.drop_all or (parts := self.parts.get(key)) is None:
            parts = self.parts[key] = {}
        for name in write.drop:
            parts.pop(name, None)
        if write.parts:
            parts.update(write.parts)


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
            return space.records.get(key), space.read(key, parts) if parts else {}

    def put(self, namespace: str, write: Write) -> Outcome:
        key, new = write.key, write.new
        with self._lock:
            space = self._namespaces[namespace]
            old = space.records.get(key)
            if (old and old.version) != (write.expected and write.expected.version):
                return Outcome(False, old)
            if new is not None and not new.sequence:
                space.last_sequence += 1
                new = Record(key, new.version, new.head, new.groups, new.time, space.last_sequence)
            read = space.read(key, write.read) if write.read else {}
            counters = {}
            for name in write.counters:
                counters[name] = space.counters.get(name, 0) + write.counters[name]
            if key not in space.unindexed:
                if len(space.unindexed) >= _MOST_UNINDEXED:
                    space.index()
                space.unindexed[key] = old
            try:
                space.store(write, new, counters)
            except BaseException:  # A KeyboardInterrupt must not leave half a write.
                space.store(write, new, counters)
                raise
        return Outcome(True, new, read, counters)

    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        backwards = order == "newest"
        low, high = (None, after) if backwards else (after, None)
        with self._lock:
            index = self._namespaces[namespace].index()
            found: list[int] = []
            for group in groups:
                if places := index.orders.get((group, order == "earliest")):
                    found += islice(places.irange(low, high, (False, False), backwards), limit)
            found.sort(reverse=backwards)
            return [index.by_sequence[place % _SEQUENCES] for place in found[:limit]]

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        with self._lock:
            places = self._namespaces[namespace].index().orders.get((group, times is not None))
            if places is None or times is None:
                return min(len(places or ()), limit)
            start = places.bisect_left(times.start * _SEQUENCES)
            stop = places.bisect_left(times.stop * _SEQUENCES)
            return min(max(stop - start, 0), limit)

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        with self._lock:
            space = self._namespaces[namespace]
            keys = space.index().keys.irange(after, inclusive=(False, False))
            return [space.records[key] for key in islice(keys, limit)]

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        with self._lock:
            stored = self._namespaces[namespace].counters
            return {name: stored.get(name, 0) for name in names}

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        (self._living.add if alive else self._living.discard)((namespace, holder))

    def is_alive(self, namespace: str, holder: str) -> bool:
        return (namespace, holder) in self._living

    def scrub(self, namespace: str) -> None:
        with self._lock:
            self._namespaces[namespace].index()  # Until it has caught up, it has removed records.
