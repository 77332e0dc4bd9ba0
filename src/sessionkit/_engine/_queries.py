"""Counting, listing and walking a namespace, a bounded step at a time."""

from collections.abc import AsyncIterator

from ..backends._interface import Record
from ._drivers import Driver
from ._head import Head
from ._namespace import Namespace
from ._reads import PAGE, Census, Reads
from ._runner import Runner

_CATCH_UPS = 5


class Queries:
    """`tag` is one owner's, or `None` for everybody's sessions."""

    def __init__(self, namespace: Namespace, runner: Runner, reads: Reads) -> None:
        self._namespace = namespace
        self.runner = runner
        self.reads = reads

    def shards(self, tag: str | None) -> list[str]:
        return [self._namespace.shard_of(f"{tag}/")] if tag else self._namespace.shards

    async def records(
        self, io: Driver, tag: str | None, shards: list[str] | None = None, size: int = PAGE
    ) -> AsyncIterator[list[Record]]:
        """Pages of all records of sessions and endings. One that stays throughout comes once."""
        for shard in shards or self.shards(tag):
            after = ""
            while page := await self.runner.run(io, self.reads.walk, shard, tag, after, size):
                yield page
                after = page[-1].key
                await io.pause()

    async def live(self, io: Driver, records: list[Record]) -> list[tuple[Record, Head]]:
        return await self.runner.run(io, self.reads.live, records)

    async def census(self, io: Driver, tag: str | None, shards: list[str] | None = None) -> Census:
        total = Census()
        for shard in shards or self.shards(tag):
            census = await self.runner.run(io, self.reads.census, shard, tag)
            live = census.live
            if live is None:
                live = 0
                async for page in self.records(io, tag, [shard]):
                    live += len(await self.live(io, page))
            total = Census(
                total.stored + census.stored,
                (total.live or 0) + live,
                total.expired + census.expired,
                total.evicted + census.evicted,
                total.deleted + census.deleted,
            )
        return total

    async def listing(self, io: Driver, tag: str | None, count: int) -> list[Head]:
        """The `count` most recently active sessions."""
        heads: list[Head] = []
        for shard in self.shards(tag):
            heads += await self._list_shard(io, shard, tag, count)
        if len(self.shards(tag)) > 1:  # Shards share no sequence, so their clocks must do.
            heads.sort(key=lambda head: -head.last_active)
        return heads[:count]

    async def _list_shard(self, io: Driver, shard: str, tag: str | None, count: int) -> list[Head]:
        found: dict[str, tuple[int, Head]] = {}
        newest_seen = 0
        # One page shows one moment. Between two, a session may be written and so move ahead of
        # both, which a further pass over just the newest finds.
        for _ in range(_CATCH_UPS):
            newest_seen, pages = await self._pass(io, shard, tag, count, newest_seen, found)
            if pages <= 1:
                break
        return [head for _, head in sorted(found.values(), key=lambda each: -each[0])]

    async def _pass(
        self,
        io: Driver,
        shard: str,
        tag: str | None,
        count: int,
        down_to: int,
        found: dict[str, tuple[int, Head]],
    ) -> tuple[int, int]:
        """Add sessions above the sequence `down_to`. Return the highest, and the pages read."""
        prefix = "" if tag is None else f"{tag}/"
        after, newest, pages, added = None, down_to, 0, 0
        size = min(count, PAGE)
        is_counted = False
        while added < count:
            page = await self.runner.run(io, self.reads.newest, shard, tag, after, size)
            pages += 1
            newest = max([newest, *(record.sequence for record in page[:1])])
            wanted = [r for r in page if r.sequence > down_to and r.key.startswith(prefix)]
            live = await self.live(io, wanted)
            found |= {record.key: (record.sequence, head) for record, head in live}
            added += len(live)
            if len(page) < size or page[-1].sequence <= down_to:
                break
            if len(live) < len(wanted) and not is_counted:
                # Knowing how many are live saves walking through all that have expired.
                is_counted = True
                census = await self.runner.run(io, self.reads.census, shard, tag)
                count = count if census.live is None else min(count, census.live)
            after, size = page[-1].sequence, min(4 * size, PAGE)
            await io.pause()
        return newest, pages
