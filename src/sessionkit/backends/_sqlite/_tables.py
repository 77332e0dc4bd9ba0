"""A backend's calls in SQL, each inside a transaction. `_schema.sql` has the tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from sqlite3 import Cursor, OperationalError
from typing import Any
from urllib.parse import unquote_to_bytes

from ..._system._forking import forks
from .._interface import FORMAT, Order, Outcome, Record, Write, newer_format
from ._file import create_tables

# The casts keep one damaged row from failing every call that passes over it.
_COLUMNS = """
    CAST(key AS BLOB), CAST(version AS BLOB), CAST(head AS BLOB),
    CAST(group1 AS BLOB), CAST(group2 AS BLOB), time, sequence"""
_LOOK_UP = """
    SELECT format, spaces.id, records.id, CAST(version AS BLOB), spaces.sequence, reservation
    FROM namespaces
    LEFT JOIN spaces ON spaces.name = ?
    LEFT JOIN records ON space = spaces.id AND key = ?
    WHERE namespaces.name = ?"""
_LOOK_UP_FORMAT = "SELECT format, NULL, NULL, NULL, NULL, NULL FROM namespaces WHERE name = ?"
_INSERT = """
    INSERT INTO records (version, head, group1, group2, time, sequence, space, key)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
_UPDATE = """
    UPDATE records SET version = ?, head = ?, group1 = ?, group2 = ?, time = ?, sequence = ?
    WHERE id = ?"""
_STORE_PART = """
    INSERT INTO parts VALUES (?, ?, ?)
    ON CONFLICT (record, name) DO UPDATE SET content = excluded.content"""
_TAKE_OVER = "UPDATE OR REPLACE parts SET name = ?, content = ? WHERE record = ? AND name = ?"
_SCANS = {
    "oldest": ("sequence > :after", "sequence"),
    "newest": ("sequence < :after", "sequence DESC"),
    "earliest": ("time > :after", "time"),
}
_FAR = 2**62
_BLOCK = 128
_NAMES_IN_A_QUERY = 500

_unquoted = lru_cache(maxsize=256)(unquote_to_bytes)


@lru_cache
def _in_groups(columns: str, condition: str, groups: int) -> str:
    """A query for the records of `:space` that are in the groups `:g0`, `:g1` and so on."""
    return " UNION ALL ".join(
        f"SELECT {columns} FROM records WHERE space = :space AND {column} = :g{n} AND {condition}"
        for n in range(groups)
        for column in ("group1", "group2")
    )


def _text(stored: bytes) -> str:
    return stored.decode("latin-1")


def _records(rows: Cursor) -> Iterator[Record]:
    for key, version, head, group1, group2, time, sequence in rows.fetchall():
        groups = tuple(_text(group) for group in (group1, group2) if group is not None)
        yield Record(_text(key), _text(version), head, groups, time, sequence)


def _record(cursor: Cursor, row: int | None) -> Record | None:
    rows = cursor.execute(f"SELECT {_COLUMNS} FROM records WHERE id = ?", (row,))
    return next(_records(rows), None)


def _parts(cursor: Cursor, row: int, names: Sequence[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for start in range(0, len(names), _NAMES_IN_A_QUERY):
        some = names[start : start + _NAMES_IN_A_QUERY]
        query = "SELECT name, CAST(content AS BLOB) FROM parts WHERE record = ? AND name IN "
        found.update(cursor.execute(f"{query} (?{',?' * (len(some) - 1)})", (row, *some)))
    return found


def _change_parts(cursor: Cursor, row: int | None, write: Write) -> None:
    """A new turn takes over the row of the one that is dropped, which changes fewer pages."""
    dropped = [name for name in write.drop if name not in write.parts]
    old = {name: dropped.pop() for name in reversed([*write.parts]) if dropped}
    for name, content in write.parts.items():
        if name in old and cursor.execute(_TAKE_OVER, (name, content, row, old[name])).rowcount:
            continue
        cursor.execute(_STORE_PART, (row, name, content))
    for name in dropped:
        cursor.execute("DELETE FROM parts WHERE record = ? AND name = ?", (row, name))


def _counter(cursor: Cursor, space: int | None, name: str) -> int:
    query = "SELECT value | 0 FROM counters WHERE space = ? AND name = ?"
    found = cursor.execute(query, (space, name)).fetchone()
    return found[0] if found else 0


def _add(cursor: Cursor, space: int, amounts: Mapping[str, int]) -> dict[str, int]:
    values = {}
    for name, amount in amounts.items():
        value = _counter(cursor, space, name) + amount
        values[name] = value
        if amount and value:
            cursor.execute("REPLACE INTO counters VALUES (?, ?, ?)", (space, name, value))
        elif amount:
            cursor.execute("DELETE FROM counters WHERE space = ? AND name = ?", (space, name))
    return values


def has_table(cursor: Cursor, name: str) -> bool:
    query = "SELECT 1 FROM sqlite_master WHERE name = ?"
    return cursor.execute(query, (name,)).fetchone() is not None


class _Sequences:
    """Sequence numbers are reserved in blocks, which spares most writes a page.

    The order stays exact: whoever else writes must reserve higher numbers, which voids our block.
    """

    def __init__(self) -> None:
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._blocks: dict[int, tuple[bytes, Iterator[int]]] = {}

    def take(self, cursor: Cursor, space: int, last: int, reservation: bytes | None) -> int:
        block = self._blocks.get(space)
        if block and block[0] == reservation and (sequence := next(block[1], 0)):
            return sequence
        numbers = range(last + 1, last + 1 + _BLOCK)
        reservation = os.urandom(8)  # Random, since this transaction may yet be rolled back.
        query = "UPDATE spaces SET sequence = ?, reservation = ? WHERE id = ?"
        cursor.execute(query, (numbers[-1], reservation, space))
        self._blocks[space] = reservation, iter(numbers[1:])
        return numbers[0]

    def stay_above(self, cursor: Cursor, space: int, sequence: int) -> None:
        """For a record that brings its own number, as one from format 1 does."""
        query = "UPDATE spaces SET sequence = max(sequence, ?), reservation = NULL WHERE id = ?"
        cursor.execute(query, (sequence, space))


class Tables:
    """Each method is the backend's method of that name, with a cursor before its arguments."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._sequences = _Sequences()

    def _look_up(self, cursor: Cursor, namespace: str, key: str | None = None) -> Any:
        """Return the values that `_LOOK_UP` selects. Each is `None` if there is none."""
        name = _unquoted(namespace)
        try:
            found = cursor.execute(_LOOK_UP, (namespace, key, name)).fetchone()
        except OperationalError:
            # A file of format 1 gets the new tables with its first write. A statement that fails
            # takes no snapshot, so another process may have added them since.
            if has_table(cursor, "spaces"):
                found = cursor.execute(_LOOK_UP, (namespace, key, name)).fetchone()
            else:
                found = cursor.execute(_LOOK_UP_FORMAT, (name,)).fetchone()
        if found is None:
            return (None,) * 6
        if found[0] not in (FORMAT, 1):
            raise newer_format(self._location, found[0])
        return found

    def _space(self, cursor: Cursor, namespace: str) -> int | None:
        space: int | None = self._look_up(cursor, namespace)[1]
        return space

    def _mark(self, cursor: Cursor, namespace: str) -> None:
        if not has_table(cursor, "spaces"):
            create_tables(cursor)
        marker = (FORMAT, _unquoted(namespace))
        cursor.execute(
            "INSERT INTO namespaces (format, name, origin, bounds) VALUES (?, ?, '', '') "
            "ON CONFLICT (name) DO UPDATE SET format = excluded.format",
            marker,
        )
        cursor.execute("INSERT OR IGNORE INTO spaces (name) VALUES (?)", (namespace,))

    def get(
        self, cursor: Cursor, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        row = self._look_up(cursor, namespace, key)[2]
        if row is None:
            return None, {}
        return _record(cursor, row), _parts(cursor, row, parts)

    def put(self, cursor: Cursor, namespace: str, write: Write) -> Outcome:
        key, expected, new = write.key, write.expected, write.new
        marked, space, row, version, last, reservation = self._look_up(cursor, namespace, key)
        if marked != FORMAT or space is None:
            self._mark(cursor, namespace)
            marked, space, row, version, last, reservation = self._look_up(cursor, namespace, key)
        if version != (expected and expected.version.encode("latin-1")):
            return Outcome(False, _record(cursor, row))

        read = _parts(cursor, row, write.read) if write.read else {}
        if new is None or write.drop_all:
            cursor.execute("DELETE FROM parts WHERE record = ?", (row,))
        if new is None:
            cursor.execute("DELETE FROM records WHERE id = ?", (row,))
            return Outcome(True, None, read, _add(cursor, space, write.counters))

        if not new.sequence:
            sequence = self._sequences.take(cursor, space, last, reservation)
            new = Record(key, new.version, new.head, new.groups, new.time, sequence)
        elif row is None:
            self._sequences.stay_above(cursor, space, new.sequence)
        group1, group2 = (*new.groups, None, None)[:2]
        values = (new.version, new.head, group1, group2, new.time, new.sequence)
        if row is None:
            row = cursor.execute(_INSERT, (*values, space, key)).lastrowid
        else:
            cursor.execute(_UPDATE, (*values, row))
        if write.parts or write.drop:
            _change_parts(cursor, row, write)
        return Outcome(True, new, read, _add(cursor, space, write.counters))

    def scan(
        self,
        cursor: Cursor,
        namespace: str,
        groups: Sequence[str],
        order: Order,
        after: int | None,
        limit: int,
    ) -> list[Record]:
        if (space := self._space(cursor, namespace)) is None:
            return []
        if after is None:
            after = _FAR if order == "newest" else -_FAR
        values = {"space": space, "after": after, "limit": limit}
        named = {f"g{n}": group for n, group in enumerate(groups)}
        condition, ordering = _SCANS[order]
        query = f"{_in_groups(_COLUMNS, condition, len(groups))} ORDER BY {ordering} LIMIT :limit"
        return list(_records(cursor.execute(query, values | named)))

    def count(
        self, cursor: Cursor, namespace: str, group: str, times: range | None, limit: int
    ) -> int:
        if (space := self._space(cursor, namespace)) is None:
            return 0
        column, bounds = ("sequence", range(-_FAR, _FAR)) if times is None else ("time", times)
        members = _in_groups("1", f"{column} >= :start AND {column} < :stop", 1)
        values = {"space": space, "start": bounds.start, "stop": bounds.stop, "limit": limit}
        cursor.execute(f"SELECT count(*) FROM ({members} LIMIT :limit)", values | {"g0": group})
        return int(cursor.fetchone()[0])

    def walk(self, cursor: Cursor, namespace: str, after: str, limit: int) -> list[Record]:
        if (space := self._space(cursor, namespace)) is None:
            return []
        query = f"SELECT {_COLUMNS} FROM records WHERE space = ? AND key > ? ORDER BY key LIMIT ?"
        return list(_records(cursor.execute(query, (space, after, limit))))

    def counters(self, cursor: Cursor, namespace: str, names: Sequence[str]) -> dict[str, int]:
        if (space := self._space(cursor, namespace)) is None:
            return dict.fromkeys(names, 0)
        return {name: _counter(cursor, space, name) for name in names}
