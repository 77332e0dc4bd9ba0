"""A backend's calls in SQL. `_schema.sql` has the tables."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from sqlite3 import Cursor, OperationalError
from typing import Any
from urllib.parse import unquote_to_bytes

from .._interface import FORMAT, Call, Order, Outcome, Record, Write, newer_format
from ._file import create_tables

_LOOK_UP = """
    SELECT format, spaces.id, spaces.sequence, reservation
    FROM namespaces LEFT JOIN spaces ON spaces.name = ? WHERE namespaces.name = ?"""
_MARK = """
    INSERT INTO namespaces (format, name, origin, bounds) VALUES (?, ?, '', '')
    ON CONFLICT (name) DO UPDATE SET format = excluded.format"""

# The casts keep one damaged row from failing every call that passes over it.
_COLUMNS = """
    CAST(key AS BLOB), CAST(version AS BLOB), CAST(head AS BLOB),
    CAST(group1 AS BLOB), CAST(group2 AS BLOB), time, sequence"""
_INSERT = """
    INSERT INTO records (version, head, group1, group2, time, sequence, space, key)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
_UPDATE = """
    UPDATE records SET version = ?, head = ?, group1 = ?, group2 = ?, time = ?, sequence = ?
    WHERE space = ? AND key = ? AND CAST(version AS BLOB) = ?"""

_RECORD = "(SELECT id FROM records WHERE space = ? AND key = ?)"
_PARTS = f"SELECT name, CAST(content AS BLOB) FROM parts WHERE record = {_RECORD}"
_TAKE_OVER = (
    f"UPDATE OR REPLACE parts SET name = ?, content = ? WHERE record = {_RECORD} AND name = ?"
)
_STORE_PART = f"""
    INSERT INTO parts VALUES ({_RECORD}, ?, ?)
    ON CONFLICT (record, name) DO UPDATE SET content = excluded.content"""
_DROP_ALL = f"DELETE FROM parts WHERE record = {_RECORD}"

_SCANS = {
    "oldest": ("sequence > :after", "sequence"),
    "newest": ("sequence < :after", "sequence DESC"),
    "earliest": ("time > :after", "time"),
}
_NEVER_WRITTEN = (1, None, 0, None)
_FAR = 2**62
_NAMES_IN_A_QUERY = 500
_SEQUENCES_IN_A_BLOCK = 128


@lru_cache
def _in_groups(columns: str, condition: str, groups: int) -> str:
    """A query for the records of `:space` that are in the groups `:g0`, `:g1` and so on."""
    return " UNION ALL ".join(
        f"SELECT {columns} FROM records WHERE space = :space AND {column} = :g{n} AND {condition}"
        for n in range(groups)
        for column in ("group1", "group2")
    )


class Tables:
    """One namespace's rows, as one connection sees them. Each transaction starts with `begin`."""

    def __init__(self, cursor: Cursor, namespace: str, location: str) -> None:
        self.execute = cursor.execute
        self.names = namespace, unquote_to_bytes(namespace)  # As in `spaces` and `namespaces`.
        self._location = location
        self._reservation = b""
        self._reserved: Iterator[int] = iter(())

    def begin(self) -> None:
        try:
            found: Any = self.execute(_LOOK_UP, self.names).fetchone() or _NEVER_WRITTEN
        except OperationalError as error:
            if "no such table: spaces" not in str(error):
                raise
            found = _NEVER_WRITTEN  # A file of format 1 gets the new tables with its first write.
        self._format, self._id, self._last_sequence, reservation = found
        if self._format not in range(1, FORMAT + 1):
            raise newer_format(self._location, self._format)
        if reservation != self._reservation:
            self._reserved = iter(())
        self._counters: dict[str, int] = {}  # Those that were read, with what was added since.
        self._changed_counters: set[str] = set()

    def run(self, calls: Sequence[Call]) -> list[Any]:
        """Make the calls, and store each counter once, however many writes have added to it."""
        results = [getattr(self, name)(*arguments[1:]) for name, arguments in calls]
        for name in self._changed_counters:
            if value := self._counters[name]:
                self.execute("REPLACE INTO counters VALUES (?, ?, ?)", (self._id, name, value))
            else:
                self.execute("DELETE FROM counters WHERE space = ? AND name = ?", (self._id, name))
        return results

    def get(self, key: str, parts: Sequence[str]) -> tuple[Record | None, Mapping[str, bytes]]:
        return self._record(key), self._parts(key, parts)

    def put(self, write: Write) -> Outcome:
        if self._format != FORMAT or self._id is None:
            create_tables(self.execute)
            self.execute(_MARK, (FORMAT, self.names[1]))  # Workers of 1.0.0 stop when they see it.
            self.execute("INSERT OR IGNORE INTO spaces (name) VALUES (?)", self.names[:1])
            self.begin()
        outcome = self._remove(write) if write.new is None else self._store(write, write.new)
        if outcome.applied and write.counters:
            outcome.counters = values = self.counters(write.counters)
            for name, amount in write.counters.items():
                if amount:
                    self._counters[name] = values[name] = values[name] + amount
                    self._changed_counters.add(name)
        return outcome

    def scan(
        self, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        if after is None:
            after = _FAR if order == "newest" else -_FAR
        values = {"space": self._id, "after": after, "limit": limit}
        named = {f"g{n}": group for n, group in enumerate(groups)}
        condition, ordering = _SCANS[order]
        members = _in_groups(_COLUMNS, condition, len(groups))
        return self._records(f"{members} ORDER BY {ordering} LIMIT :limit", values | named)

    def count(self, group: str, times: range | None, limit: int) -> int:
        column, bounds = ("sequence", range(-_FAR, _FAR)) if times is None else ("time", times)
        members = _in_groups("1", f"{column} >= :start AND {column} < :stop", 1)
        values = {"space": self._id, "start": bounds.start, "stop": bounds.stop, "limit": limit}
        query = f"SELECT count(*) FROM ({members} LIMIT :limit)"
        return sum(count for (count,) in self._select(query, values | {"g0": group}))

    def walk(self, after: str, limit: int) -> list[Record]:
        query = f"SELECT {_COLUMNS} FROM records WHERE space = ? AND key > ? ORDER BY key LIMIT ?"
        return self._records(query, (self._id, after, limit))

    def counters(self, names: Iterable[str]) -> dict[str, int]:
        values = {}
        for name in names:
            if name not in self._counters:
                query = "SELECT value | 0 FROM counters WHERE space = ? AND name = ?"
                found = self._select(query, (self._id, name))
                self._counters[name] = found[0][0] if found else 0
            values[name] = self._counters[name]
        return values

    def has_format_1(self) -> bool:
        query = "SELECT 1 FROM namespaces WHERE name = ? AND origin != ''"
        return self.execute(query, self.names[1:]).fetchone() is not None

    def _remove(self, write: Write) -> Outcome:
        old, read = self.get(write.key, write.read)
        if (old and old.version) != (write.expected and write.expected.version):
            return Outcome(False, old)
        self.execute(_DROP_ALL, (self._id, write.key))
        self.execute("DELETE FROM records WHERE space = ? AND key = ?", (self._id, write.key))
        return Outcome(True, None, read)

    def _store(self, write: Write, new: Record) -> Outcome:
        key = write.key
        if not new.sequence:
            new = Record(key, new.version, new.head, new.groups, new.time, self._next_sequence())
        elif write.expected is None:  # It brings its own number, as a record from format 1 does.
            self._reserve(new.sequence, 0)
        group1, group2 = (*new.groups, None, None)[:2]
        values = (new.version, new.head, group1, group2, new.time, new.sequence, self._id, key)
        if write.expected is None:
            changed = self.execute(_INSERT, values)
        else:
            changed = self.execute(_UPDATE, (*values, write.expected.version.encode("latin-1")))
        if not changed.rowcount:
            return Outcome(False, self._record(key))

        read = self._parts(key, write.read) if write.read else {}
        if write.drop_all:
            self.execute(_DROP_ALL, (self._id, key))
        if write.drop:
            self._replace_parts((self._id, key), write.parts, write.drop)
        else:
            for name, content in write.parts.items():
                self.execute(_STORE_PART, (self._id, key, name, content))
        return Outcome(True, new, read)

    def _replace_parts(
        self, record: tuple[int, str], parts: Mapping[str, bytes], drop: Sequence[str]
    ) -> None:
        """A new turn takes over the row of the one that is dropped, which changes fewer pages."""
        dropped = [name for name in drop if name not in parts]
        old = {name: dropped.pop() for name in reversed([*parts]) if dropped}
        for name, content in parts.items():
            taken = name in old and self.execute(_TAKE_OVER, (name, content, *record, old[name]))
            if not (taken and taken.rowcount):
                self.execute(_STORE_PART, (*record, name, content))
        for name in dropped:
            self.execute(f"{_DROP_ALL} AND name = ?", (*record, name))

    def _next_sequence(self) -> int:
        """Sequence numbers are reserved in blocks, which spares most writes a page.

        The order stays exact: whoever else writes must reserve higher ones, which voids our block.
        """
        if sequence := next(self._reserved, 0):
            return sequence
        self._reserve(0, _SEQUENCES_IN_A_BLOCK)
        return next(self._reserved)

    def _reserve(self, above: int, count: int) -> None:
        first = max(self._last_sequence, above) + 1
        self._last_sequence = first + count - 1
        self._reservation = os.urandom(8)  # Random, since this transaction may be rolled back.
        self._reserved = iter(range(first, first + count))
        query = "UPDATE spaces SET sequence = ?, reservation = ? WHERE id = ?"
        self.execute(query, (self._last_sequence, self._reservation, self._id))

    def _record(self, key: str) -> Record | None:
        query = f"SELECT {_COLUMNS} FROM records WHERE space = ? AND key = ?"
        return next(iter(self._records(query, (self._id, key))), None)

    def _records(self, query: str, values: Any) -> list[Record]:
        found = []
        for key, version, head, *groups, time, sequence in self._select(query, values):
            names = tuple(group.decode("latin-1") for group in groups if group is not None)
            key, version = key.decode("latin-1"), version.decode("latin-1")
            found.append(Record(key, version, head, names, time, sequence))
        return found

    def _parts(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        found: dict[str, bytes] = {}
        for start in range(0, len(names), _NAMES_IN_A_QUERY):
            some = names[start : start + _NAMES_IN_A_QUERY]
            query = f"{_PARTS} AND name IN (?{',?' * (len(some) - 1)})"
            found.update(self._select(query, (self._id, key, *some)))
        return found

    def _select(self, query: str, values: Any) -> list[Any]:
        return [] if self._id is None else self.execute(query, values).fetchall()
