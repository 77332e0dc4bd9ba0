"""Reads and removes a namespace's rows in the tables of format 1."""

from sqlite3 import Cursor

from .._format1 import PAGE_BYTES, TOTALS, OldEnding, OldSession, Reader, Summary
from ._tables import Tables

_NAMESPACE = "(SELECT id FROM namespaces WHERE name = :space)"
# The casts keep one damaged row from failing the others.
_SUMMARY = """
    SELECT CAST(origin AS BLOB), CAST(bounds AS BLOB), expired | 0, evicted | 0, deleted | 0
    FROM namespaces WHERE name = :space"""
_PAGE = f"""
    SELECT id FROM sessions
    WHERE namespace = {_NAMESPACE} AND sequence > :after ORDER BY sequence LIMIT :limit"""
_SESSION = """
    SELECT CAST(owner AS BLOB), CAST(name AS BLOB), sequence | 0, CAST(uid AS BLOB),
        created_at | 0, last_active | 0, next_turn | 0, turn_count | 0, clears | 0,
        (SELECT CAST(state AS BLOB) FROM states WHERE session = id), CAST(tallies AS BLOB)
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
        origin, bounds, *totals = self._run(_SUMMARY).fetchone()
        return Summary(origin.decode("latin-1"), bounds, dict(zip(TOTALS, totals, strict=True)))

    def sessions(self, after: int, limit: int) -> list[OldSession]:
        page, size = [], 0
        for row in self._run(_PAGE, after=after, limit=limit).fetchall():
            session = self._execute(_SESSION, row).fetchone()
            turns = self._execute(_TURNS, row).fetchall()
            changes = self._execute(_CHANGES, row).fetchall()
            page.append(old := OldSession._make([*session, turns, changes]))
            size += len(old.state or b"") + sum(len(a) + len(b or b"") for a, b, _ in turns)
            if size > PAGE_BYTES:
                break
        return page

    def endings(self, after: int, limit: int) -> list[OldEnding]:
        return [OldEnding(*row) for row in self._run(_ENDINGS, after=after, limit=limit)]

    def remove_some(self, limit: int) -> bool:
        if any(self._run(query, limit=limit).rowcount for query in _REMOVALS):
            return False
        self._run("UPDATE namespaces SET origin = '', bounds = '' WHERE name = :space")
        return True

    def _run(self, query: str, **values: object) -> Cursor:
        return self._execute(query, {"space": self._name, **values})
