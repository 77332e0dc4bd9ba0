"""A backend for LMDB, built from public names only. docs/writing-a-backend.md walks through it.

    store = SessionStore(backend=LMDBBackend("sessions.lmdb"))

Processes may share the directory. Within one process, stores must share the backend object, and it
must be created after any fork: both are rules of LMDB.
"""

import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from hashlib import sha256
from itertools import islice
from operator import attrgetter
from pathlib import Path

import lmdb

from sessionkit.backends import Backend, Full, Outcome, Record, Write

LAST = b"\xff"  # Sorts after every name and number.


def sortable(number: int) -> str:
    """Text that sorts as the numbers do, negative ones included."""
    return f"{number + 2**63:016x}"


class Namespace:
    """One namespace within one transaction. LMDB is a sorted map, in which we keep:

    record / key                          the record
    part / key / name                     one of its parts
    sequence / group / sequence           the record's place, once for each of its groups
    time / group / time / sequence        the same, if it has a time
    counter / name, holder / name, last   numbers
    """

    def __init__(self, transaction: lmdb.Transaction, name: str) -> None:
        self.transaction = transaction
        self.prefix = sha256(name.encode()).digest()[:16]  # LMDB's keys end at 511 bytes.

    def place(self, *names: str) -> bytes:
        return self.prefix + "".join(f"{name}\0" for name in names).encode()

    def load(self, place: bytes) -> bytes | None:
        value = self.transaction.get(place)
        return None if value is None else bytes(value)

    def between(self, low: bytes, high: bytes, *, backwards: bool = False) -> Iterator[bytes]:
        """The places from `low` up to `high`, which is left out."""
        cursor = self.transaction.cursor()
        if backwards:
            found = cursor.prev() if cursor.set_range(high) else cursor.last()
        else:
            found = cursor.set_range(low)
        while found and low <= (place := bytes(cursor.key())) < high:
            yield place
            found = cursor.prev() if backwards else cursor.next()

    def under(self, *names: str) -> Iterator[bytes]:
        return self.between(self.place(*names), self.place(*names) + LAST)

    def number(self, place: bytes) -> int:
        return int(self.load(place) or 0)

    def add(self, place: bytes, amount: int) -> int:
        value = self.number(place) + amount
        if value:
            self.transaction.put(place, b"%d" % value)
        else:
            self.transaction.delete(place)
        return value

    def record_at(self, place: bytes) -> Record | None:
        if (stored := self.load(place)) is None:
            return None
        fields, _, head = stored.partition(b"\n")
        key, version, groups, at, sequence = json.loads(fields)
        return Record(key, version, head, tuple(groups), at, sequence)

    def parts(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        found = {name: self.load(self.place("part", key, name)) for name in names}
        return {name: content for name, content in found.items() if content is not None}

    def members(self, group: str, order: str, after: int | None) -> Iterator[Record]:
        low = self.place("time" if order == "earliest" else "sequence", group)
        high = low + LAST
        if after is not None and order == "oldest":
            low = self.place("sequence", group, sortable(after + 1))
        elif after is not None:
            high = self.place("sequence", group, sortable(after))
        for entry in self.between(low, high, backwards=order == "newest"):
            if record := self.record_at(self.load(entry) or b""):
                yield record

    def index_entries(self, record: Record) -> Iterator[bytes]:
        sequence = sortable(record.sequence)
        for group in record.groups:
            yield self.place("sequence", group, sequence)
            if record.time is not None:
                yield self.place("time", group, sortable(record.time), sequence)

    def store(self, new: Record) -> Record:
        sequence = new.sequence or self.add(self.place("last"), 1)
        record = Record(new.key, new.version, new.head, new.groups, new.time, sequence)
        fields = json.dumps([new.key, new.version, new.groups, new.time, sequence])
        place = self.place("record", new.key)
        self.transaction.put(place, fields.encode() + b"\n" + new.head)
        for entry in self.index_entries(record):
            self.transaction.put(entry, place)
        return record

    def remove(self, record: Record) -> None:
        for place in [self.place("record", record.key), *self.index_entries(record)]:
            self.transaction.delete(place)


class LMDBBackend(Backend):
    """Sessions in an LMDB directory of at most `size` bytes."""

    system = "lmdb"

    def __init__(self, path: str | Path, *, size: int = 2**30, lease: float = 15) -> None:
        self.location = os.path.abspath(path)
        self.directory = Path(self.location, "files")
        self.lease: float = lease
        self._size = size

    def open(self) -> None:
        os.makedirs(self.location, 0o700, exist_ok=True)
        self._environment = lmdb.open(self.location, map_size=self._size, mode=0o600)

    def close(self) -> None:
        self._environment.close()

    @contextmanager
    def _begin(self, namespace: str, *, write: bool = False) -> Iterator[Namespace]:
        """A reader sees one moment. Writers take turns, which makes `put` atomic."""
        try:
            with self._environment.begin(write=write) as transaction:
                yield Namespace(transaction, namespace)
        except lmdb.MapFullError as error:
            raise Full(f"{self.location} is full. Nothing was changed. Raise its size.") from error

    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        with self._begin(namespace) as space:
            return space.record_at(space.place("record", key)), space.parts(key, parts)

    def put(self, namespace: str, write: Write) -> Outcome:
        key = write.key
        with self._begin(namespace, write=True) as space:
            old = space.record_at(space.place("record", key))
            if (old and old.version) != (write.expected and write.expected.version):
                return Outcome(False, old)
            read = space.parts(key, write.read)

            if old is not None:
                space.remove(old)
            dropped = [space.place("part", key, name) for name in write.drop]
            if write.new is None or write.drop_all:
                dropped = list(space.under("part", key))
            for place in dropped:
                space.transaction.delete(place)

            new = None
            if write.new is not None:
                new = space.store(write.new)
                for name, content in write.parts.items():
                    space.transaction.put(space.place("part", key, name), content)
            counters = {
                name: space.add(space.place("counter", name), amount)
                for name, amount in write.counters.items()
            }
            return Outcome(True, new, read, counters)

    def scan(
        self, namespace: str, groups: Sequence[str], order: str, after: int | None, limit: int
    ) -> list[Record]:
        with self._begin(namespace) as space:
            found = [
                record
                for group in groups
                for record in islice(space.members(group, order, after), limit)
            ]
        field = attrgetter("time" if order == "earliest" else "sequence")
        return sorted(found, key=field, reverse=order == "newest")[:limit]

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        with self._begin(namespace) as space:
            if times is None:
                entries = space.under("sequence", group)
            else:
                low = space.place("time", group, sortable(times.start))
                entries = space.between(low, space.place("time", group, sortable(times.stop)))
            return sum(1 for _ in islice(entries, limit))

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        with self._begin(namespace) as space:
            places = space.between(
                space.place("record", after) + LAST, space.place("record") + LAST
            )
            return [record for record in map(space.record_at, islice(places, limit)) if record]

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        with self._begin(namespace) as space:
            return {name: space.number(space.place("counter", name)) for name in names}

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        with self._begin(namespace, write=True) as space:
            now = time.time_ns()
            deadline = now + int(self.lease * 1e9) if alive else now
            space.transaction.put(space.place("holder", holder), b"%d" % deadline)
            for place in list(space.under("holder")):
                if space.number(place) <= now:
                    space.transaction.delete(place)

    def is_alive(self, namespace: str, holder: str) -> bool:
        with self._begin(namespace) as space:
            return space.number(space.place("holder", holder)) > time.time_ns()
