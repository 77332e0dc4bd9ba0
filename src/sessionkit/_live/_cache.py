"""All that one store keeps in this process for its sessions: who uses it, and when it is closed."""

import math
import threading
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from typing import Protocol

from .._engine._drivers import Driver, current_task
from .._errors import SessionError
from .._system._forking import forks
from ._table import Bound, Build, Entry, Table, Usage


class OpenBlock(Protocol):
    """A block, as far as the cache needs to know it."""

    def live_usage(self) -> Usage:
        """Raises `SessionError` once the block has ended."""

    async def make_stored(self, io: Driver) -> None: ...


class LiveCache:
    """`sweep_soon` keeps the store's sweep going, at least every so many seconds."""

    def __init__(self, now: Callable[[], int], sweep_soon: Callable[[float], None]) -> None:
        self.now = now
        self.lock = threading.RLock()
        self.tables: list[Table] = []
        self.is_closed = False
        self._sweep_soon = sweep_soon
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self.lock = threading.RLock()
        for table in self.tables:
            table.forget_all()

    async def get(
        self,
        io: Driver,
        block: OpenBlock,
        table: Table,
        key: object,
        source: object,
        build: Callable[[Entry], Awaitable[None]],
    ) -> Entry:
        """Return the block's entry for this source. `build` gives a new one its value."""
        me = threading.current_thread() if io.blocks else current_task()
        while True:
            with self.lock:
                usage = block.live_usage()
                if entry := table.lend(usage, key, source, self.now()):
                    return entry
                other = table.builds.get((usage.uid, key))
                # A blocking caller may be what keeps that task from running.
                if other is None or (other.is_async and io.blocks):
                    displaced = table.prepare(usage, key, self.now())
                    mine = Build(table.new_entry(usage, key, source), me, not io.blocks)
                    usage.builds.append(mine)
                    table.builds.setdefault((usage.uid, key), mine)
                    break
                if other.builder is me:
                    raise SessionError(
                        f"The live object {table.name} asks for itself while it is built. Use peek."
                    )
                built = io.signal()
                other.waiters.append(built)
            await io.wait(built)
        try:
            await self.close(io, displaced)
            displaced = [mine.entry]  # Closed below, unless it is kept or used.
            await build(mine.entry)
            with self.lock:
                usage = block.live_usage()
                if table.is_versioned and (entry := table.lend(usage, key, source, self.now())):
                    return entry
                displaced += self.add(usage, mine.entry)
                return mine.entry
        finally:
            with self.lock:
                mine.end()
            await self.close(io, displaced)

    def add(self, usage: Usage, entry: Entry) -> list[Entry]:
        """Under the lock: give a block a new entry, and return those that it displaces."""
        if self.is_closed:
            entry.use(usage)
            return []
        self._sweep_soon(entry.table.idle / 2 or math.inf)
        return entry.table.add(usage, entry)

    def leave(self, usage: Usage) -> None:
        """A block has ended, and idle time counts from here. A second call does no harm."""
        with self.lock:
            for entry in usage.entries:
                entry.last_used = self.now()
                entry.users.discard(usage)
                entry.table.touch(entry)
            for build in usage.builds:
                build.end()
            for table in {entry.table for entry in usage.entries}:
                usage.displaced += table.retire_excess()
            usage.is_open = False

    async def close_after(self, io: Driver, usage: Usage) -> None:
        """Close what has waited for the end of a block."""
        if usage.is_open:
            self.leave(usage)
        await self.close(io, [*usage.entries, *usage.displaced])
        # A kept entry may go on referring to the usage.
        usage.editing = None
        for references in (usage.entries, usage.by_key, usage.by_value, usage.copies):
            references.clear()
        usage.displaced, usage.builds, usage.endings = [], [], {}

    async def close(self, io: Driver, entries: Iterable[Entry]) -> None:
        """Close those of these entries that are retired, and that nothing uses."""
        # The latest first: one that was built from another may need it to close.
        for entry in sorted(entries, key=lambda each: -each.serial):
            if entry.users or not entry.is_retired:
                continue
            if entry.closer is not None:
                await entry.closer.close(io)
            with self.lock:
                needs = entry.release_needs()
            await self.close(io, needs)

    def has_entries(self) -> bool:
        return any(table.entries for table in self.tables)

    def sessions(self) -> dict[str, str]:
        """The record key of each session that has a value here, by uid."""
        with self.lock:
            return {entry.uid: entry.record_key for table in self.tables for entry in table.entries}

    def retire_sessions(self, uids: Collection[str]) -> list[Entry]:
        with self.lock:
            own = [each for table in self.tables for uid in uids for each in table.of_session(uid)]
            return [retired for entry in own for retired in entry.table.retire([entry])]

    def _retire(self, choose: Callable[[Entry], bool], bound: Bound | None = None) -> list[Entry]:
        retired: list[Entry] = []
        with self.lock:
            for table in self.tables:
                retired += table.retire(filter(choose, table.entries), bound)
        return retired

    def retire_all(self) -> list[Entry]:
        return self._retire(lambda entry: True)

    def retire_idle(self) -> list[Entry]:
        """Also those that have closed by themselves, so that what they needed is freed."""
        now = self.now()
        void = self._retire(lambda entry: entry.is_void)
        return void + self._retire(lambda entry: entry.table.is_idle(entry, now), "idle")

    def retire_stale(self, uids: Collection[str], clears: Mapping[str, int]) -> list[Entry]:
        """Retire what these sessions had before they ended or were cleared.

        `clears` says how often each was cleared, and lacks those that have ended.
        """
        return self._retire(
            lambda entry: entry.uid in uids and entry.clears < clears.get(entry.uid, math.inf)
        )
