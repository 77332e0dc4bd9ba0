"""The sessions of a store and of an archive, sorted and added up without filling the memory."""

import sqlite3
from collections.abc import Iterator
from itertools import pairwise

from ..._engine._drivers import Driver
from ..._engine._engine import Engine
from ..._engine._head import Head, record_key

_TABLES = """
    CREATE TABLE stored (key PRIMARY KEY, shard, owner, size, last_active, sequence);
    CREATE TABLE archived (key PRIMARY KEY, shard, owner, size, last_active, is_taken);
"""
_TOTALS = """
    SELECT {}, sum(count) * (sum(count * is_added) > 0), sum(size) * (sum(size * is_added) > 0)
    FROM (
        SELECT shard, owner, 1 AS count, size, 0 AS is_added FROM stored UNION ALL
        SELECT new.shard, new.owner, old.key IS NULL, new.size - coalesce(old.size, 0), 1
        FROM archived AS new LEFT JOIN stored AS old USING (key) WHERE is_taken
    ) GROUP BY 1
"""
_SINCE_THE_OLDEST_ARCHIVED = """
    SELECT key, sequence FROM stored
    WHERE shard = ? AND last_active >= (SELECT min(last_active) FROM archived)
    ORDER BY last_active, sequence
"""


class Listing:
    """A private temporary database. What outgrows its cache goes to a file that has no name."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._namespace = engine.namespace
        self._tables = sqlite3.connect("")
        self._tables.executescript(_TABLES)
        self.close = self._tables.close

    def _add(self, table: str, key: str, head: Head, last_column: int) -> bool:
        shard = self._namespace.shards.index(self._namespace.shard_of(key))
        row = key, shard, head.owner, head.size, head.last_active, last_column
        insert = f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?, ?, ?)"
        return self._tables.execute(insert, row).rowcount == 1

    async def look(self, io: Driver, tag: str | None) -> int:
        """List the live sessions of one owner or of all anew, and return how many."""
        self._tables.execute("DELETE FROM stored")
        reads, total = await self._engine.reading(io), 0
        async for page in reads.records(io, tag):
            sequences = {record.key: record.sequence for record in page}
            for key, head in await reads.live(io, page):
                total += self._add("stored", key, head, sequences[key])
        return total

    def has(self, head: Head) -> bool:
        query = "SELECT 1 FROM stored WHERE key = ?"
        return bool(self._tables.execute(query, [record_key(head.key)]).fetchone())

    def oldest_first(self) -> Iterator[str]:
        """The stored keys. As in listings, shards share no sequence, so their clocks must do."""
        order = "sequence" if self._namespace.only_shard else "last_active, shard DESC, sequence"
        return (key for (key,) in self._tables.execute(f"SELECT key FROM stored ORDER BY {order}"))

    def add_archived(self, head: Head, *, is_taken: bool) -> bool:
        """Return False if the archive has had this session before."""
        return self._add("archived", record_key(head.key), head, is_taken)

    def totals(self, group: str) -> Iterator[tuple[bytes, int, int]]:
        """Each group's sessions and bytes after a restore. A total that it does not raise is 0.

        The groups are by `shard` or by `owner`. With `NULL` there is only one.
        """
        return self._tables.execute(_TOTALS.format(group))

    def out_of_order(self) -> Iterator[str]:
        """The stored keys that must each become the newest, for the order of last activity."""
        for shard in range(len(self._namespace.shards)):
            rows = self._tables.execute(_SINCE_THE_OLDEST_ARCHIVED, (shard,))
            for (_, sequence_before), (key, sequence) in pairwise(rows):
                if sequence < sequence_before:  # Once one must move, all after it must.
                    yield key
                    yield from (later for later, _ in rows)
