"""Reads and removes a namespace's rows in the tables of format 1."""

from collections.abc import Sequence
from sqlite3 import Cursor
from typing import Any
from urllib.parse import unquote_to_bytes

from .._format1 import TOTALS, Contents, OldEnding, OldSession, Summary
from ._connection import Connection
from ._tables import has_table

_NAMESPACE = "(SELECT id FROM namespaces WHERE name = :space)"
# The casts keep one damaged row from failing the others.
_SUMMARY = """
    SELECT CAST(origin AS BLOB), CAST(bounds AS BLOB), expired | 0, evicted | 0, deleted | 0, (
        SELECT printf('%d %d %d %d', sequence, last_active, next_turn, turn_count)
        FROM sessions WHERE namespace = namespaces.id ORDER BY sequence DESC LIMIT 1
    )
    FROM namespaces WHERE name = :space AND origin != ''"""
_SESSIONS = f"""
    SELECT id, CAST(owner AS BLOB), CAST(name AS BLOB), sequence | 0, CAST(uid AS BLOB),
        created_at | 0, last_active | 0, next_turn | 0, turn_count | 0, chars | 0, clears | 0,
        ifnull((SELECT length(state) FROM states WHERE session = id), 0)
    FROM sessions WHERE namespace = {_NAMESPACE}"""
_STATE = """
    SELECT (SELECT CAST(state AS BLOB) FROM states WHERE session = id), CAST(tallies AS BLOB)
    FROM sessions WHERE id = ?"""
_TURNS = """
    SELECT CAST(question AS BLOB), CAST(answer AS BLOB), at | 0
    FROM turns WHERE session = ? ORDER BY number"""
_CHANGES = """
    SELECT CAST(tool AS BLOB), CAST(summary AS BLOB), at | 0
    FROM changes WHERE session = ? ORDER BY number"""
_ENDINGS = f"""
    SELECT CAST(owner AS BLOB), CAST(name AS BLOB), number | 0, CAST(reason AS BLOB)
    FROM endings WHERE namespace = {_NAMESPACE} AND number > :after ORDER BY number LIMIT :limit"""
_REMOVALS = (
    # A trigger of format 1 removes all that belongs to the session.
    f"""DELETE FROM sessions
        WHERE id IN (SELECT id FROM sessions WHERE namespace = {_NAMESPACE} LIMIT :limit)""",
    f"""DELETE FROM endings WHERE namespace = {_NAMESPACE}
        AND number IN (SELECT number FROM endings WHERE namespace = {_NAMESPACE} LIMIT :limit)""",
)


def _fetch_all(cursor: Cursor, query: str, values: dict[str, object]) -> list[Any]:
    return cursor.execute(query, values).fetchall()


class SQLiteReader:
    def __init__(self, connection: Connection, namespace: str) -> None:
        self._connection = connection
        self._name = unquote_to_bytes(namespace)

    def summary(self) -> Summary | None:
        if not self._connection.read(has_table, "sessions"):
            return None
        for origin, bounds, *totals, newest in self._rows(_SUMMARY):
            named = dict(zip(TOTALS, totals, strict=True))
            return Summary(origin.decode("latin-1"), bounds, named, (totals, newest))
        return None

    def sessions(self, after: int, limit: int) -> list[OldSession]:
        query = f"{_SESSIONS} AND sequence > :after ORDER BY sequence LIMIT :limit"
        return [OldSession(*row[1:]) for row in self._rows(query, after=after, limit=limit)]

    def contents(self, sessions: Sequence[OldSession]) -> list[Contents]:
        return self._connection.read(self._contents, sessions)

    def endings(self, after: int, limit: int) -> list[OldEnding]:
        return [OldEnding(*row) for row in self._rows(_ENDINGS, after=after, limit=limit)]

    def remove_some(self, limit: int) -> bool:
        return self._connection.write(self._remove_some, limit, flush=False)

    def _rows(self, query: str, **values: object) -> list[Any]:
        values["space"] = self._name
        return self._connection.read(_fetch_all, query, values)

    def _contents(self, cursor: Cursor, sessions: Sequence[OldSession]) -> list[Contents]:
        found = []
        for session in sessions:
            key = {"space": self._name, "owner": session.owner, "name": session.name}
            row = cursor.execute(f"{_SESSIONS} AND owner = :owner AND name = :name", key).fetchone()
            if row is not None:
                state, tallies = cursor.execute(_STATE, row[:1]).fetchone()
                turns = cursor.execute(_TURNS, row[:1]).fetchall()
                changes = cursor.execute(_CHANGES, row[:1]).fetchall()
                found.append(Contents(OldSession(*row[1:]), state, tallies, turns, changes))
        return found

    def _remove_some(self, cursor: Cursor, limit: int) -> bool:
        values = {"space": self._name, "limit": limit}
        if any(cursor.execute(query, values).rowcount for query in _REMOVALS):
            return False
        cursor.execute(
            "UPDATE namespaces SET origin = '', bounds = '' WHERE name = ?", [self._name]
        )
        return True
