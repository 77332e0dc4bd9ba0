"""Records in this process's memory."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from .._system._forking import forks
from ._interface import Backend, Order, Outcome, Record, Write
from ._sorted import SortedSet

# A time index holds `time * _SEQUENCES + sequence`, which is unique and quick to compare.
_SEQUENCES = 2**53
_BEFORE_ALL = -(2**54) * _SEQUENCES
_MOST_UNINDEXED = 64


class _Group:
    def __init__(self) -> None:
        self.by_sequence: SortedSet[int] = SortedSet()
        self.by_time: SortedSet[int] = SortedSet()

    def entries(self, order: Order, after: int | None) -> Iterator[int]:
        if order == "oldest":
            return self.by_sequence.upwards((after or 0) + 1)
        if order == "newest":
            return self.by_sequence.downwards(after or _SEQUENCES)
        return self.by_time.upwards(_BEFORE_ALL)


class _Index:
    """All orders of a namespace's records. It can be built again from the records."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.keys: SortedSet[str] = SortedSet()
        self.groups: defaultdict[str, _Group] = defaultdict(_Group)
        self.by_sequence: dict[int, Record] = {}
        for record in records:
            self.replace(None, record)

    def replace(self, old: Record | None, new: Record | None) -> None:
        groups = self.groups
        if old is not None:
            del self.by_sequence[old.sequence]
            for name in old.groups:
                group = groups[name]
                group.by_sequence.remove(old.sequence)
                if old.time is not None:
                    group.by_time.remove(old.time * _SEQUENCES + old.sequence)
                if not group.by_sequence.chunks:
                    del groups[name]
            if new is None:
                self.keys.remove(old.key)
        if new is not None:
            self.by_sequence[new.sequence] = new
            for name in new.groups:
                group = groups[name]
                group.by_sequence.add(new.sequence)
                if new.time is not None:
                    group.by_time.add(new.time * _SEQUENCES + new.sequence)
            if old is None:
                self.keys.add(new.key)


class _Namespace:
    """The index catches up when it is needed, or now and then: a block's writes move it once."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.parts: dict[str, dict[str, bytes]] = {}
        self.counters: dict[str, int] = {}
        self.last_sequence = 0
        self._index: _Index | None = _Index()
        self._unindexed: dict[str, Record | None] = {}  # By key: the record that the index has.

    @property
    def index(self) -> _Index:
        index, self._index = self._index, None  # A KeyboardInterrupt must not leave half of one.
        if index is None:
            index = _Index(self.records.values())
        else:
            for key, old in self._unindexed.items():
                index.replace(old, self.records.get(key))
        self._unindexed.clear()
        self._index = index
        return index

    def read(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        stored = self.parts.get(key, {})
        return {name: stored[name] for name in names if name in stored}

    def put(self, write: Write) -> Outcome:
        old, new = self.records.get(write.key), write.new
        if (old and old.version) != (write.expected and write.expected.version):
            return Outcome(False, old)
        if new is not None and not new.sequence:
            self.last_sequence += 1
            new = Record(new.key, new.version, new.head, new.groups, new.time, self.last_sequence)
        read = self.read(write.key, write.read) if write.read else {}
        counters = {}
        for name, amount in write.counters.items():
            counters[name] = self.counters.get(name, 0) + amount
        if len(self._unindexed) >= _MOST_UNINDEXED:
            _ = self.index
        self._unindexed.setdefault(write.key, old)
        try:
            self._store(write, new, counters)
        except BaseException:  # A KeyboardInterrupt must not leave half a write.
            self._store(write, new, counters)
            raise
        return Outcome(True, new, read, counters)

    def _store(self, write: Write, new: Record | None, counters: dict[str, int]) -> None:
        """Doing this twice is the same as doing it once."""
        key = write.key
        for name, value in counters.items():
            if value:
                self.counters[name] = value
            else:
                self.counters.pop(name, None)
        if new is None:
            self.records.pop(key, None)
            self.parts.pop(key, None)
            return
        self.records[key] = new
        if write.drop_all or key not in self.parts:
            self.parts[key] = {}
        parts = self.parts[key]
        for name in write.drop:
            parts.pop(name, None)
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
        with self._lock:
            return self._namespaces[namespace].put(write)

    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        with self._lock:
            index = self._namespaces[namespace].index
            entries: list[int] = []
            for name in groups:
                if name in index.groups:
                    entries += islice(index.groups[name].entries(order, after), limit)
            entries.sort(reverse=order == "newest")
            return [index.by_sequence[entry % _SEQUENCES] for entry in entries[:limit]]

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        with self._lock:
            if (found := self._namespaces[namespace].index.groups.get(group)) is None:
                return 0
            if times is None:
                return min(found.by_sequence.count(0, _SEQUENCES), limit)
            start, stop = times.start * _SEQUENCES, times.stop * _SEQUENCES
            return min(found.by_time.count(start, stop), limit)

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        with self._lock:
            space = self._namespaces[namespace]
            keys = space.index.keys.upwards(f"{after}\0")
            return [space.records[key] for key in islice(keys, limit)]

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        with self._lock:
            stored = self._namespaces[namespace].counters
            return {name: stored.get(name, 0) for name in names}

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        (self._living.add if alive else self._living.discard)((namespace, holder))

    def is_alive(self, namespace: str, holder: str) -> bool:
        return (namespace, holder) in self._living
