"""Reads and removes a namespace's rows in the tables of format 1."""

from collections.abc import Sequence
from sqlite3 import Cursor

from .._format1 import TOTALS, Contents, OldEnding, OldSession, Reader, Summary
from ._tables import Tables

_NAMESPACE = "(SELECT id FROM namespaces WHERE name = :space)"
# The casts keep one damaged row from failing the others.
_SUMMARY = """
    SELECT CAST(origin AS BLOB), CAST(bounds AS BLOB), expired | 0, evicted | 0, deleted | 0, (
        SELECT printf('%d %d %d %d', sequence, last_active, next_turn, turn_count)
        FROM sessions WHERE namespace = namespaces.id ORDER BY sequence DESC LIMIT 1
    )
    FROM namespaces WHERE name = :space"""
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


class SQLiteReader(Reader):
    """Each method runs within one transaction."""

    def __init__(self, tables: Tables) -> None:
        self._execute = tables.execute
        self._name = tables.names[1]

    def summary(self) -> Summary:
        origin, bounds, *totals, newest = self._run(_SUMMARY).fetchone()
        named = dict(zip(TOTALS, totals, strict=True))
        return Summary(origin.decode("latin-1"), bounds, named, (totals, newest))

    def sessions(self, after: int, limit: int) -> list[OldSession]:
        query = f"{_SESSIONS} AND sequence > :after ORDER BY sequence LIMIT :limit"
        return [OldSession(*row[1:]) for row in self._run(query, after=after, limit=limit)]

    def contents(self, sessions: Sequence[OldSession]) -> list[Contents]:
        query = f"{_SESSIONS} AND owner = :owner AND name = :name"
        found = []
        for session in sessions:
            if row := self._run(query, owner=session.owner, name=session.name).fetchone():
                state, tallies = self._execute(_STATE, row[:1]).fetchone()
                turns = self._execute(_TURNS, row[:1]).fetchall()
                changes = self._execute(_CHANGES, row[:1]).fetchall()
                found.append(Contents(OldSession(*row[1:]), state, tallies, turns, changes))
        return found

    def endings(self, after: int, limit: int) -> list[OldEnding]:
        return [OldEnding(*row) for row in self._run(_ENDINGS, after=after, limit=limit)]

    def remove_some(self, limit: int) -> bool:
        if any(self._run(query, limit=limit).rowcount for query in _REMOVALS):
            return False
        self._run("UPDATE namespaces SET origin = '', bounds = '' WHERE name = :space")
        return True

    def _run(self, query: str, **values: object) -> Cursor:
        return self._execute(query, {"space": self._name, **values})
