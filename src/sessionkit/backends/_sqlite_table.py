"""The storage primitives in SQL. `_schema.sql` has the tables."""

import json
import math
import sqlite3
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from attrs import define

from .._errors import Reason
from ._interface import (
    FORMAT,
    Bounds,
    Entry,
    Key,
    Tallies,
    damaged,
    new_uid,
    newer_format,
    to_bytes,
    to_text,
)
from ._sqlite_file import translate
from ._table import Row, Table

if TYPE_CHECKING:
    from ._sqlite import SQLiteBackend

_NAMESPACE = """
    SELECT format, id, origin, sessions,
        (SELECT max(sequence) FROM sessions WHERE namespace = namespaces.id),
        (SELECT min(last_active) FROM sessions WHERE namespace = namespaces.id)
    FROM namespaces WHERE name = ?"""
# The casts keep one damaged row from failing every call that passes over it.
_ROWS = """
    SELECT CAST(owner AS BLOB), CAST(name AS BLOB), CAST(uid AS BLOB), CAST(claims AS BLOB),
        created_at | 0, max(created_at | 0, last_active | 0), next_turn | 0, turn_count | 0, chars | 0, clears | 0,
        id, sequence | 0, CAST(tallies AS BLOB)
    FROM sessions"""
_GET = f"{_ROWS} WHERE namespace = ? AND owner = ? AND name = ?"
_SAVE = """
    UPDATE sessions SET claims = ?, next_turn = ?, turn_count = ?, chars = ?, clears = ?, tallies = ?,
        last_active = ?, sequence = ? WHERE id = ?"""
_SAVE_IN_PLACE = _SAVE.replace(", sequence = ?", "")  # Naming the column would rewrite its indexes.


@define(eq=False)
class _Row(Row):
    id: int = 0
    sequence: int = 0
    tallies: bytes | None = None


def _row(columns: Any) -> _Row:
    owner, name, uid, claims, created_at, last_active, *rest = columns
    try:
        key = to_text(owner), to_text(name)
    except ValueError:
        key = owner.decode(errors="replace"), name.decode(errors="replace")
    return _Row(
        key,
        uid.decode("latin-1"),
        created_at,
        last_active,
        tuple(claims.decode("latin-1").split()),
        *rest,
    )


def _entries(part: str, rows: list[Any]) -> list[Entry]:
    try:
        return [
            (to_text(first), None if second is None else to_text(second), int(at))
            for first, second, at in rows
        ]
    except (ValueError, AttributeError) as error:
        raise damaged(part) from error


class _Transaction:
    """One step. It has the process's connection to itself, and no driver error gets past it."""

    def __init__(self, table: "SQLiteTable", backend: "SQLiteBackend", *, writes: bool) -> None:
        self._table, self._backend, self._writes = table, backend, writes

    def __enter__(self) -> None:
        backend = self._backend
        backend._lock.acquire()
        try:
            connection = backend._connection or backend._connect()
            if self._writes and backend._presence is None:
                backend._appear()
            self._table.begin(connection, self._writes)
        except BaseException as error:
            self.__exit__(None, error, None)
            raise

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        connection = self._backend._connection
        try:
            try:
                if error is None:
                    self._table.commit(self._writes)
            finally:
                if connection is not None and connection.in_transaction:
                    connection.rollback()
        except sqlite3.Error as failure:
            error = failure
        finally:
            self._backend._lock.release()
        if isinstance(error, sqlite3.Error | OSError):
            raise translate(self._backend._path, error) from error


class SQLiteTable(Table[_Row]):
    def __init__(self, backend: "SQLiteBackend", name: str, bounds: Bounds) -> None:
        self.reading = _Transaction(self, backend, writes=False)
        self.writing = _Transaction(self, backend, writes=True)
        self._backend = backend
        self._name = to_bytes(name)
        self._bounds = json.dumps(bounds._asdict())
        self._has_written = False
        self._id: int

    def begin(self, connection: sqlite3.Connection, writes: bool) -> None:
        run = self._run = connection.execute
        run("BEGIN IMMEDIATE" if writes else "BEGIN")
        found = run(_NAMESPACE, (self._name,)).fetchone()
        if found is None and writes:
            new = (self._name, FORMAT, new_uid(), self._bounds)
            run("INSERT INTO namespaces (name, format, origin, bounds) VALUES (?, ?, ?, ?)", new)
            found = run(_NAMESPACE, (self._name,)).fetchone()
        stored_format, self._id, self.origin, self.sessions, sequence, earliest = found or (
            FORMAT,
            0,
            "",
            0,
            0,
            None,
        )
        if stored_format != FORMAT:
            raise newer_format(self._backend._location, stored_format)
        self._sequence = sequence or 0
        self.earliest = earliest if isinstance(earliest, int) else math.inf
        if writes and not self._has_written:
            run("UPDATE namespaces SET bounds = ? WHERE id = ?", (self._bounds, self._id))

    def commit(self, writes: bool) -> None:
        self._run("COMMIT")
        self._has_written |= writes

    def _value(self, query: str, *parameters: object) -> Any:
        found = self._run(query, parameters).fetchone()
        return None if found is None else found[0]

    def is_alive(self, holder: str) -> bool:
        return holder == self._backend._holder or (
            holder.isalnum() and self._backend._roster.is_present(holder)
        )

    def get(self, key: Key) -> _Row | None:
        found = self._run(_GET, (self._id, to_bytes(key[0]), to_bytes(key[1]))).fetchone()
        return None if found is None else _row(found)

    def insert(self, key: Key, now: int) -> _Row:
        uid = new_uid()
        self._sequence += 1
        cursor = self._run(
            "INSERT INTO sessions (namespace, owner, name, uid, sequence, created_at, last_active)"
            " VALUES (?, ?, ?, ?, ?, ?, ?)",
            (self._id, to_bytes(key[0]), to_bytes(key[1]), uid, self._sequence, now, now),
        )
        self.sessions += 1
        return _Row(key, uid, now, now, id=cursor.lastrowid or 0, sequence=self._sequence)

    def save(self, row: _Row, active_at: int | None) -> None:
        claims = " ".join(row.claims)
        if active_at is None:
            self._run("UPDATE sessions SET claims = ? WHERE id = ?", (claims, row.id))
            return
        values = (
            claims,
            row.next_turn,
            row.turn_count,
            row.chars,
            row.clears,
            row.tallies,
            active_at,
        )
        if row.sequence == self._sequence:
            self._run(_SAVE_IN_PLACE, (*values, row.id))
        else:
            self._run(_SAVE, (*values, self._sequence + 1, row.id))

    def remove(self, row: _Row, reason: Reason, endings: int) -> None:
        self._run("DELETE FROM sessions WHERE id = ?", (row.id,))
        self.sessions -= 1
        self._run(f"UPDATE namespaces SET {reason} = {reason} + 1 WHERE id = ?", (self._id,))
        number = sum(self.totals())
        ending = (self._id, number, to_bytes(row.key[0]), to_bytes(row.key[1]), reason.value)
        self._run("INSERT OR REPLACE INTO endings VALUES (?, ?, ?, ?, ?)", ending)
        self._run(
            "DELETE FROM endings WHERE namespace = ? AND number <= ?", (self._id, number - endings)
        )

    def ending(self, key: Key) -> Reason:
        query = "SELECT reason FROM endings WHERE namespace = ? AND owner = ? AND name = ?"
        return Reason(self._value(query, self._id, *map(to_bytes, key)) or Reason.UNKNOWN)

    def by_recency(self, owner: str | None, *, newest_first: bool) -> Iterator[_Row]:
        order = f"ORDER BY sequence {'DESC' if newest_first else 'ASC'}"
        if owner:
            query = f"{_ROWS} INDEXED BY sessions_by_owner WHERE namespace = ? AND owner = ? AND owner != x'' {order}"
            return map(_row, self._run(query, (self._id, to_bytes(owner))))
        scope = "" if owner is None else "AND owner = x''"
        return map(
            _row,
            self._run(
                f"{_ROWS} INDEXED BY sessions_by_recency WHERE namespace = ? {scope} {order}",
                (self._id,),
            ),
        )

    def idle_since(self, cutoff: int) -> Iterator[_Row]:
        if self.earliest >= cutoff:
            return iter(())
        query = f"{_ROWS} WHERE namespace = ? AND last_active < ? ORDER BY last_active"
        return map(_row, self._run(query, (self._id, cutoff)))

    def owned(self, owner: str) -> int:
        return (
            self._value(
                "SELECT sessions FROM owners WHERE namespace = ? AND owner = ?",
                self._id,
                to_bytes(owner),
            )
            or 0
        )

    def totals(self) -> tuple[int, int, int]:
        found = self._run(
            "SELECT expired, evicted, deleted FROM namespaces WHERE id = ?", (self._id,)
        ).fetchone()
        return found or (0, 0, 0)

    def stored(self, uids: Sequence[str]) -> dict[str, int]:
        query = f"SELECT uid, clears FROM sessions WHERE uid IN ({', '.join('?' * len(uids))})"
        return dict(self._run(query, uids))

    def recorded_bounds(self) -> Bounds | None:
        bounds = self._value("SELECT bounds FROM namespaces WHERE id = ?", self._id)
        return None if bounds is None else Bounds(**json.loads(bounds))

    def state(self, row: _Row) -> bytes | None:
        state: bytes | None = self._value(
            "SELECT CAST(state AS BLOB) FROM states WHERE session = ?", row.id
        )
        return state

    def set_state(self, row: _Row, state: bytes) -> None:
        if not self._run("UPDATE states SET state = ? WHERE session = ?", (state, row.id)).rowcount:
            self._run("INSERT INTO states VALUES (?, ?)", (row.id, state))

    def tallies(self, row: _Row) -> Tallies:
        try:
            return (
                {name: amount + 0 for name, amount in json.loads(row.tallies).items()}
                if row.tallies
                else {}
            )
        except (ValueError, TypeError, AttributeError) as error:
            raise damaged("tallies") from error

    def set_tallies(self, row: _Row, tallies: Tallies) -> None:
        row.tallies = to_bytes(json.dumps(tallies, ensure_ascii=False))

    def turns(self, row: _Row, last: int) -> list[Entry]:
        query = "SELECT question, answer, at FROM turns WHERE session = ? AND number >= ? ORDER BY number"
        found = self._run(query, (row.id, row.next_turn - last)).fetchall()
        if len(found) != last:
            raise damaged("history")
        return _entries("history", found)

    def push_turn(self, row: _Row, turn: Entry, chars: int) -> None:
        values = (row.id, row.next_turn, chars, turn[2], to_bytes(turn[0]), to_bytes(turn[1] or ""))
        self._run("INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?)", values)

    def pop_turn(self, row: _Row) -> int:
        oldest = (row.id, row.next_turn - row.turn_count)
        chars = self._value("SELECT chars FROM turns WHERE session = ? AND number = ?", *oldest)
        self._run("DELETE FROM turns WHERE session = ? AND number = ?", oldest)
        return chars or 0

    def changes(self, row: _Row) -> list[Entry]:
        query = "SELECT tool, summary, at FROM changes WHERE session = ? ORDER BY number"
        return _entries("change log", self._run(query, (row.id,)).fetchall())

    def push_changes(self, row: _Row, changes: Sequence[Entry], keep: int) -> None:
        number = self._value("SELECT max(number) FROM changes WHERE session = ?", row.id) or 0
        for tool, summary, at in changes:
            number += 1
            values = (
                row.id,
                number,
                at,
                to_bytes(tool),
                None if summary is None else to_bytes(summary),
            )
            self._run("INSERT INTO changes VALUES (?, ?, ?, ?, ?)", values)
        if keep:
            self._run(
                "DELETE FROM changes WHERE session = ? AND number <= ?", (row.id, number - keep)
            )

    def clear_logs(self, row: _Row) -> None:
        self._run("DELETE FROM turns WHERE session = ?", (row.id,))
        self._run("DELETE FROM changes WHERE session = ?", (row.id,))
