"""A backend's calls in SQL, each inside a transaction. `_schema.sql` has the tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from sqlite3 import Cursor, OperationalError
from urllib.parse import unquote_to_bytes

from attrs import Factory, define

from ..._system._forking import forks
from .._interface import FORMAT, Order, Outcome, Record, Write, newer_format
from ._file import create_tables

# The casts keep one damaged row from failing every call that passes over it.
_COLUMNS = """
    CAST(key AS BLOB), CAST(version AS BLOB), CAST(head AS BLOB),
    CAST(group1 AS BLOB), CAST(group2 AS BLOB), time, sequence"""
_LOOK_UP = """
    SELECT format, spaces.id, spaces.sequence, reservation, key, records.id, CAST(version AS BLOB)
    FROM namespaces
    LEFT JOIN spaces ON spaces.name = ?
    LEFT JOIN records ON space = spaces.id AND key IN ({})
    WHERE namespaces.name = ?"""
_LOOK_UP_FORMAT = "SELECT format, NULL, 0, NULL, NULL, NULL, NULL FROM namespaces WHERE name = ?"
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
NAMES_IN_A_QUERY = 500
_NO_ROW = (None, None)

_unquoted = lru_cache(maxsize=256)(unquote_to_bytes)


@define
class _Space:
    """What a transaction has found of a namespace. Its writes keep this up to date."""

    format: int | None = None
    id: int | None = None
    last_sequence: int = 0
    reservation: bytes | None = None
    rows: dict[str, tuple[int | None, bytes | None]] = Factory(dict)  # By key: id and version.


@lru_cache
def _look_up_query(keys: int) -> str:
    return _LOOK_UP.format(",".join("?" * keys))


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


def _parts(cursor: Cursor, row: int | None, names: Sequence[str]) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    for start in range(0, len(names), NAMES_IN_A_QUERY):
        some = names[start : start + NAMES_IN_A_QUERY]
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


def _add(cursor: Cursor, space: int | None, amounts: Mapping[str, int]) -> dict[str, int]:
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
        self._blocks: dict[int | None, tuple[bytes, Iterator[int]]] = {}

    def take(self, cursor: Cursor, space: _Space) -> int:
        block = self._blocks.get(space.id)
        if block and block[0] == space.reservation and (sequence := next(block[1], 0)):
            return sequence
        numbers = range(space.last_sequence + 1, space.last_sequence + 1 + _BLOCK)
        reservation = os.urandom(8)  # Random, since this transaction may yet be rolled back.
        self.reserve(cursor, space, numbers[-1], reservation)
        self._blocks[space.id] = reservation, iter(numbers[1:])
        return numbers[0]

    def reserve(self, cursor: Cursor, space: _Space, last: int, reservation: bytes | None) -> None:
        space.last_sequence = max(space.last_sequence, last)
        space.reservation = reservation
        query = "UPDATE spaces SET sequence = ?, reservation = ? WHERE id = ?"
        cursor.execute(query, (space.last_sequence, reservation, space.id))


class Tables:
    """The backend's methods, each with a cursor before its arguments."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._sequences = _Sequences()

    def _look_up(self, cursor: Cursor, namespace: str, keys: Sequence[str] = ()) -> _Space:
        name = _unquoted(namespace)
        query, values = _look_up_query(len(keys)), (namespace, *keys, name)
        try:
            found = cursor.execute(query, values).fetchall()
        except OperationalError:
            # A file of format 1 gets the new tables with its first write. A statement that fails
            # takes no snapshot, so another process may have added them since.
            if has_table(cursor, "spaces"):
                found = cursor.execute(query, values).fetchall()
            else:
                found = cursor.execute(_LOOK_UP_FORMAT, (name,)).fetchall()
        if not found:
            return _Space()
        space = _Space(*found[0][:4])
        if space.format not in (FORMAT, 1):
            raise newer_format(self._location, space.format)
        for row in found:
            space.rows[row[4]] = row[5:]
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
        row, _ = self._look_up(cursor, namespace, (key,)).rows.get(key, _NO_ROW)
        if row is None:
            return None, {}
        return _record(cursor, row), _parts(cursor, row, parts)

    def put_all(self, cursor: Cursor, namespace: str, writes: Sequence[Write]) -> list[Outcome]:
        """At most `NAMES_IN_A_QUERY` writes, which share one look-up and one count."""
        keys = [write.key for write in writes]
        space = self._look_up(cursor, namespace, keys)
        if space.format != FORMAT or space.id is None:
            self._mark(cursor, namespace)
            space = self._look_up(cursor, namespace, keys)
        outcomes = []
        amounts: dict[str, int] = {}
        for write in writes:
            outcomes.append(outcome := self._put(cursor, space, write))
            if outcome.applied:
                for name, amount in write.counters.items():
                    amounts[name] = amounts.get(name, 0) + amount
        totals = _add(cursor, space.id, amounts)
        for write, outcome in zip(writes, outcomes):  # noqa: B905 (a keyword makes it slower)
            if outcome.applied:
                outcome.counters = {name: totals[name] for name in write.counters}
        return outcomes

    def _put(self, cursor: Cursor, space: _Space, write: Write) -> Outcome:
        key, expected, new = write.key, write.expected, write.new
        row, version = space.rows.get(key, _NO_ROW)
        if version != (expected and expected.version.encode("latin-1")):
            return Outcome(False, _record(cursor, row))

        read = _parts(cursor, row, write.read) if write.read else {}
        if new is None or write.drop_all:
            cursor.execute("DELETE FROM parts WHERE record = ?", (row,))
        if new is None:
            cursor.execute("DELETE FROM records WHERE id = ?", (row,))
            space.rows[key] = _NO_ROW
            return Outcome(True, None, read)

        if not new.sequence:
            sequence = self._sequences.take(cursor, space)
            new = Record(key, new.version, new.head, new.groups, new.time, sequence)
        elif row is None:  # It brings its own number, as a record from format 1 does.
            self._sequences.reserve(cursor, space, new.sequence, None)
        group1, group2 = (*new.groups, None, None)[:2]
        values = (new.version, new.head, group1, group2, new.time, new.sequence)
        if row is None:
            row = cursor.execute(_INSERT, (*values, space.id, key)).lastrowid
        else:
            cursor.execute(_UPDATE, (*values, row))
        space.rows[key] = row, new.version.encode("latin-1")
        if write.parts or write.drop:
            _change_parts(cursor, row, write)
        return Outcome(True, new, read)

    def scan(
        self,
        cursor: Cursor,
        namespace: str,
        groups: Sequence[str],
        order: Order,
        after: int | None,
        limit: int,
    ) -> list[Record]:
        if (space := self._look_up(cursor, namespace).id) is None:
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
        if (space := self._look_up(cursor, namespace).id) is None:
            return 0
        column, bounds = ("sequence", range(-_FAR, _FAR)) if times is None else ("time", times)
        members = _in_groups("1", f"{column} >= :start AND {column} < :stop", 1)
        values = {"space": space, "start": bounds.start, "stop": bounds.stop, "limit": limit}
        cursor.execute(f"SELECT count(*) FROM ({members} LIMIT :limit)", values | {"g0": group})
        return int(cursor.fetchone()[0])

    def walk(self, cursor: Cursor, namespace: str, after: str, limit: int) -> list[Record]:
        if (space := self._look_up(cursor, namespace).id) is None:
            return []
        query = f"SELECT {_COLUMNS} FROM records WHERE space = ? AND key > ? ORDER BY key LIMIT ?"
        return list(_records(cursor.execute(query, (space, after, limit))))

    def counters(self, cursor: Cursor, namespace: str, names: Sequence[str]) -> dict[str, int]:
        if (space := self._look_up(cursor, namespace).id) is None:
            return dict.fromkeys(names, 0)
        return {name: _counter(cursor, space, name) for name in names}
