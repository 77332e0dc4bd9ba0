"""The sessions of a store and of an archive, sorted and added up without filling the memory."""

import sqlite3
from collections.abc import Iterator
from itertools import pairwise

from ..._engine._bounds import HUGE
from ..._engine._drivers import Driver
from ..._engine._engine import Engine
from ..._engine._head import Head, record_key

_TABLES = """
    CREATE TABLE stored (key PRIMARY KEY, shard, owner, size, last_active, sequence);
    CREATE TABLE archived (key PRIMARY KEY, shard, owner, size, is_live, rank);
"""
_TOTALS = """
    SELECT {group}, sum({amount}) FROM (
        SELECT shard, owner, 1 AS sessions, size AS bytes, 0 AS is_added FROM stored UNION ALL
        SELECT new.shard, new.owner, old.key IS NULL, new.size - coalesce(old.size, 0), 1
        FROM archived AS new LEFT JOIN stored AS old USING (key)
        WHERE is_live AND (:overwrite OR old.key IS NULL)
    ) GROUP BY 1 HAVING sum({amount} * is_added) > 0
"""
# Clocks differ, so the time that orders the sessions which were there must not fall either.
_BY_ACTIVITY = """
    SELECT key, sequence FROM stored LEFT JOIN archived USING (key) WHERE stored.shard = ?
    ORDER BY coalesce(
        max(rank, last_active),
        max(last_active) FILTER (WHERE rank IS NULL) OVER (ORDER BY sequence)
    ), sequence
"""


class Listing:
    """A private temporary database. What outgrows its cache goes to a file that has no name."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._namespace = engine.namespace
        self._tables = sqlite3.connect("")
        self._tables.executescript(_TABLES)
        self._rank = -HUGE  # A time that never falls, so that it keeps the archive's order.

    def close(self) -> None:
        self._tables.close()

    def _add(self, table: str, key: str, head: Head, *rest: int) -> bool:
        shard = self._namespace.shards.index(self._namespace.shard_of(key))
        insert = f"INSERT OR IGNORE INTO {table} VALUES (?, ?, ?, ?, ?, ?)"
        return self._tables.execute(insert, (key, shard, head.owner, *rest)).rowcount == 1

    async def look(self, io: Driver, tag: str | None) -> int:
        """List the live sessions of one owner or of all anew, and return how many."""
        self._tables.execute("DELETE FROM stored")
        reads, total = await self._engine.reading(io), 0
        async for page in reads.records(io, tag):
            sequences = {record.key: record.sequence for record in page}
            for key, head in await reads.live(io, page):
                total += self._add("stored", key, head, head.size, head.last_active, sequences[key])
        return total

    def oldest_first(self) -> Iterator[str]:
        """The stored keys. As in listings, shards share no sequence, so their clocks must do."""
        order = "sequence" if self._namespace.only_shard else "last_active, shard DESC, sequence"
        return (key for (key,) in self._tables.execute(f"SELECT key FROM stored ORDER BY {order}"))

    def add_archived(self, head: Head, size: int) -> bool:
        """Return False if the archive has had this session before."""
        self._rank = max(self._rank, head.last_active)
        is_live = self._engine.now() <= head.deadline(self._namespace.bounds)
        return self._add("archived", record_key(head.key), head, size, is_live, self._rank)

    def totals(self, amount: str, group: str, overwrite: bool) -> Iterator[tuple[bytes, int]]:
        """The `sessions` or `bytes` that a restore leaves, in each group to which it adds any.

        The groups are by `shard` or by `owner`. With `NULL` there is only one.
        """
        query = _TOTALS.format(amount=amount, group=group)
        return self._tables.execute(query, {"overwrite": overwrite})

    def out_of_order(self) -> Iterator[str]:
        """The stored keys that must each become the newest, for the order of last activity."""
        for shard in range(len(self._namespace.shards)):
            rows = self._tables.execute(_BY_ACTIVITY, (shard,))
            for (_, sequence_before), (key, sequence) in pairwise(rows):
                if sequence < sequence_before:  # Once one must move, all after it must.
                    yield key
                    yield from (later for later, _ in rows)
