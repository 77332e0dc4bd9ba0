"""A backend's calls in SQL. `_schema.sql` has the tables."""

from collections.abc import Iterable, Mapping, Sequence
from sqlite3 import Cursor, OperationalError
from typing import Any
from urllib.parse import unquote_to_bytes

from msgspec import json

from .._interface import FORMAT, Call, Order, Outcome, Record, Write, newer_format
from ._file import create_tables

_LOOK_UP = """
    SELECT format, spaces.id, spaces.sequence
    FROM namespaces LEFT JOIN spaces ON spaces.name = ? WHERE namespaces.name = ?"""
_MARK = """
    INSERT INTO namespaces (format, name, origin, bounds) VALUES (?, ?, '', '')
    ON CONFLICT (name) DO UPDATE SET format = excluded.format"""

# The casts keep one damaged row from failing every call that passes over it.
_COLUMNS = """
    CAST(key AS BLOB), CAST(version AS BLOB), CAST(head AS BLOB),
    CAST(group1 AS BLOB), CAST(group2 AS BLOB), time, sequence"""
# sqlite3 looks for an adapter for each None and bytes, which is slow.
# So the head is bound as a bytearray, and 0 or "" stands for NULL.
_FIELDS = "version, head, group1, group2, time, sequence"
_VALUES = "?, ?, nullif(?, 0), nullif(?, 0), nullif(?, ''), ?"
_INSERT = f"""
    INSERT INTO records ({_FIELDS}, space, key) VALUES ({_VALUES}, ?, ?) ON CONFLICT DO NOTHING"""
_UPDATE = f"""
    UPDATE records SET ({_FIELDS}) = ({_VALUES})
    WHERE space = ? AND key = ? AND CAST(version AS BLOB) = ?"""

_RECORD = "(SELECT id FROM records WHERE space = ? AND key = ?)"
_READ_PARTS = f"""
    SELECT name, CAST(content AS BLOB)
    FROM json_each(?) CROSS JOIN parts ON record = {_RECORD} AND name = value"""
_STORE_PART = f"""
    INSERT INTO parts VALUES ({_RECORD}, ?, ?)
    ON CONFLICT (record, name) DO UPDATE SET content = excluded.content"""
_TAKE_OVER = (
    f"UPDATE OR IGNORE parts SET name = ?, content = ? WHERE record = {_RECORD} AND name = ?"
)
_DROP_ALL = f"DELETE FROM parts WHERE record = {_RECORD}"

_SCANS = {
    "oldest": ("sequence > :after", "sequence"),
    "newest": ("sequence < :after", "sequence DESC"),
    "earliest": ("time > :after", "time"),
}
_NEVER_WRITTEN = (1, None, 0)
_FAR = 2**62
_SEQUENCES_RESERVED = 128
_COUNTERS_KEPT = 256


def _in_groups(columns: str, condition: str, groups: int) -> str:
    """A query for the records of `:space` that are in the groups `:g0`, `:g1` and so on."""
    return " UNION ALL ".join(
        f"SELECT {columns} FROM records WHERE space = :space AND {column} = :g{n} AND {condition}"
        for n in range(groups)
        for column in ("group1", "group2")
    )


class Tables:
    """One namespace's rows, as one connection sees them.

    It remembers the format, the counters and the last sequence number. So it must be replaced
    after a rollback, and once another connection has written.
    """

    def __init__(self, cursor: Cursor, namespace: str, location: str) -> None:
        self.execute = cursor.execute
        self.names = namespace, unquote_to_bytes(namespace)  # As in `spaces` and `namespaces`.
        self._counters: dict[str, int] = {}
        self._look_up()
        if self._format not in range(1, FORMAT + 1):
            raise newer_format(location, self._format)

    def run(self, calls: Sequence[Call]) -> list[Any]:
        return [getattr(self, name)(*arguments[1:]) for name, arguments in calls]

    def get(self, key: str, parts: Sequence[str]) -> tuple[Record | None, Mapping[str, bytes]]:
        query = f"SELECT {_COLUMNS} FROM records WHERE space = ? AND key = ?"
        found = self._records(query, (self._id, key))
        return (found[0], self._parts(key, parts)) if found else (None, {})

    def put(self, write: Write) -> Outcome:
        if self._format != FORMAT or self._id is None:
            create_tables(self.execute)
            self.execute(_MARK, (FORMAT, self.names[1]))  # Older workers stop when they see it.
            self.execute("INSERT OR IGNORE INTO spaces (name) VALUES (?)", self.names[:1])
            self._look_up()
        outcome = self._remove(write) if write.new is None else self._store(write, write.new)
        if outcome.applied and write.counters:
            outcome.counters = values = self.counters(write.counters)
            for name, amount in write.counters.items():
                if amount:
                    values[name] += amount
                    self._store_counter(name, values[name])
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
        if len(self._counters) > _COUNTERS_KEPT:  # Each owner has some.
            self._counters.clear()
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

    def _look_up(self) -> None:
        try:
            found: Any = self.execute(_LOOK_UP, self.names).fetchone() or _NEVER_WRITTEN
        except OperationalError as error:
            if "no such table: spaces" not in str(error):
                raise
            found = _NEVER_WRITTEN  # A file of format 1 gets the new tables with its first write.
        self._format, self._id, self._reserved = found
        self._last_sequence = self._reserved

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
            new = Record(key, new.version, new.head, new.groups, new.time, self._last_sequence + 1)
        groups, time = (*new.groups, 0, 0)[:2], "" if new.time is None else new.time
        values = (new.version, bytearray(new.head), *groups, time, new.sequence, self._id, key)
        if (old := write.expected) is None:
            changed = self.execute(_INSERT, values)
        else:
            changed = self.execute(_UPDATE, (*values, bytearray(old.version, "latin-1")))
        if not changed.rowcount:
            return Outcome(False, self.get(key, ())[0])

        self._last_sequence = max(self._last_sequence, new.sequence)
        if self._last_sequence > self._reserved:
            self._reserve_sequences()
        read = self._parts(key, write.read)
        if write.drop_all:
            self.execute(_DROP_ALL, (self._id, key))
        for name, content in self._drop_parts(write) if write.drop else write.parts.items():
            self.execute(_STORE_PART, (self._id, key, name, content))
        return Outcome(True, new, read)

    def _drop_parts(self, write: Write) -> list[tuple[str, bytes]]:
        """Return the parts that are left to store.

        A new turn takes over the row of the one that is dropped, which changes fewer pages.
        """
        left = list(write.parts.items())
        for name in reversed(write.drop):
            if name in write.parts:
                continue
            dropped = (self._id, write.key, name)
            if left and self.execute(_TAKE_OVER, left[-1] + dropped).rowcount:
                left.pop()
            else:
                self.execute(f"{_DROP_ALL} AND name = ?", dropped)
        return left

    def _reserve_sequences(self) -> None:
        """Taking numbers in blocks spares most writes a page.

        The order stays exact: another writer starts above our block, and we then above theirs.
        """
        self._reserved = self._last_sequence + _SEQUENCES_RESERVED
        self.execute("UPDATE spaces SET sequence = ? WHERE id = ?", (self._reserved, self._id))

    def _store_counter(self, name: str, value: int) -> None:
        self._counters[name] = value
        if value:
            self.execute("REPLACE INTO counters VALUES (?, ?, ?)", (self._id, name, value))
        else:
            self.execute("DELETE FROM counters WHERE space = ? AND name = ?", (self._id, name))

    def _records(self, query: str, values: Any) -> list[Record]:
        found = []
        for key, version, head, *groups, time, sequence in self._select(query, values):
            names = tuple(group.decode("latin-1") for group in groups if group is not None)
            key, version = key.decode("latin-1"), version.decode("latin-1")
            found.append(Record(key, version, head, names, time, sequence))
        return found

    def _parts(self, key: str, names: Sequence[str]) -> dict[str, bytes]:
        if not names:
            return {}
        return dict(self.execute(_READ_PARTS, (json.encode([*names]).decode(), self._id, key)))

    def _select(self, query: str, values: Any) -> list[Any]:
        return [] if self._id is None else self.execute(query, values).fetchall()
