"""A store's operations: which steps each takes, and how its caller waits between them."""

import logging
from asyncio import CancelledError
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from .._config import SessionConfig
from .._errors import BackendError, SessionBusy, SessionError, SessionNotFound, store_closed
from .._system._forking import forks
from .._system._ticker import Ticker
from ..backends._interface import Backend, Full
from ._arrivals import Arrival, Copy
from ._claims import READER, TRUST_WHILE_WAITING, WRITER, Claims
from ._cleanup import BATCH, Cleanup, Removed
from ._drivers import BLOCKING, Driver, run
from ._encryption import Cipher
from ._head import ENDED, Key, record_key
from ._locks import Hold, Lines, busy
from ._migration import Migration
from ._namespace import META, Namespace
from ._old_view import OldView
from ._pieces import has_more_to_drop
from ._queries import Queries
from ._reads import Reads
from ._records import Draft, Records
from ._runner import Runner, return_runner, take_runner
from ._steps import Step, T
from ._telemetry import Telemetry
from ._writes import Commit, Released, Writes

log = logging.getLogger("sessionkit")

_MOST_UNRELEASED = 1000


class Engine:
    """One store's access to one namespace. Methods add the sessions that they end to `removed`."""

    def __init__(
        self,
        backend: Backend,
        name: str,
        config: SessionConfig | None,
        clock: Callable[[], float],
        cipher: Cipher,
        *,
        reads_ended_state: bool,
    ) -> None:
        def now() -> int:
            return round(clock() * 1e6)

        self.now = now
        self.backend = backend
        self.cipher = cipher
        self.is_closed = False
        self.namespace = namespace = Namespace(backend, name, config, encrypts=cipher.is_on)
        self.telemetry = Telemetry(backend, namespace)
        self.runner = take_runner(backend)
        self.records = records = Records(backend, namespace, cipher)
        self._claims = claims = Claims(self.runner, namespace.stored_name)
        self.cleanup = Cleanup(namespace, records, claims, now, reads_state=reads_ended_state)
        self.writes = Writes(namespace, records, claims, self.cleanup, now)
        self.reads = Reads(namespace, records, claims, now)
        self._queries = Queries(namespace, self.runner, self.reads)
        self._migration = Migration(backend, namespace, cipher)
        self._old_queries: Queries | None = None
        self._lines = Lines()
        self._retries = Ticker("releases", self._retry_releases, 0.25)
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        # Record keys under which a claim of ours may be left, because the backend failed.
        self._unreleased: set[str] = set()

    def check_open(self) -> None:
        if self.is_closed:
            raise store_closed()

    async def for_reading(self, io: Driver) -> Queries:
        """Find out what the namespace records about itself, changing nothing."""
        self.check_open()
        if self.namespace.meta is None or self.namespace.is_in_format_1:
            await self.runner.run(io, self._migration.look)
            if self.namespace.is_in_format_1:
                return self._old_queries or self._look_at_format_1()
        self._old_queries = None
        return self._queries

    def _look_at_format_1(self) -> Queries:
        view = OldView(self.backend, self.namespace, self.cipher)
        records = Records(view, self.namespace, self.cipher)
        reads = Reads(self.namespace, records, self._claims, self.now)
        self._old_queries = Queries(self.namespace, Runner(view), reads)
        return self._old_queries

    async def begin_writing(self, io: Driver) -> None:
        self.check_open()
        if not self.namespace.is_writable:
            while not await self.runner.run(io, self._migration.advance, key=META):
                await io.pause()
                self.check_open()
            await self.runner.run(io, self.namespace.begin_writing, key=META)
            self._old_queries = None

    async def begin_storing(self, io: Driver) -> None:
        """What follows `begin_writing` where sessions' data is stored, and not only removed."""
        self.namespace.check_keys()
        if self.namespace.differs_in_encryption():
            await self.runner.run(io, self.namespace.note_encrypted, key=META)

    async def read(self, io: Driver, step: Callable[..., Step[T]], *arguments: Any) -> T:
        """Run one of the steps of `Reads`, such as `Reads.contents`."""
        queries = await self.for_reading(io)
        return await queries.runner.run(io, step, queries.reads, *arguments)

    async def add(self, io: Driver, key: Key, commit: Commit, removed: list[Removed]) -> Draft:
        """Commit without taking the lock, creating the session."""
        if self.is_closed or not self.namespace.is_writable:
            await self.begin_writing(io)
        if self.namespace.differs_in_encryption():
            await self.begin_storing(io)
        name = record_key(key)
        try:
            draft = await self.runner.run(io, self.writes.add, key, name, commit, removed, key=name)
        except Full:
            await self._free_some_room(io, name, removed)
            raise
        self.telemetry.stored(commit.parts)
        if removed or self.cleanup.is_needed(draft):
            await self._apply_bounds(io, draft, removed)
        return draft

    async def acquire(self, io: Driver, hold: Hold, timeout: float) -> tuple[Draft, bool]:
        """Take a claim, or raise and leave none. Return the session, and whether it is new."""
        started = monotonic()
        deadline = started + timeout
        try:
            if signal := self._lines.join(io, hold, timeout):
                await io.wait(signal, timeout)
                self._lines.check_turn(hold)
            if self.is_closed or not self.namespace.is_writable:
                await self.begin_writing(io)
            if not hold.is_upkeep and self.namespace.differs_in_encryption():
                await self.begin_storing(io)
            draft = await self._claim(io, hold, deadline)
            if hold.name != READER:
                self.telemetry.waited(monotonic() - started)
            if not hold.is_upkeep and (hold.removed or self.cleanup.is_needed(draft)):
                await self._apply_bounds(io, draft, hold.removed)
        except BaseException as error:
            await self.withdraw(io, hold, error)
            if isinstance(error, SessionBusy):
                self.telemetry.waited(monotonic() - started)
            raise
        return draft, draft.head.uid == hold.created

    async def _claim(self, io: Driver, hold: Hold, deadline: float) -> Draft:
        started = now = monotonic()
        while True:
            is_last = now >= deadline
            trust = 0 if is_last else TRUST_WHILE_WAITING
            hold.has_asked = True
            taken = await self.runner.run(
                io, self.writes.acquire, hold, trust, not is_last, key=hold.record_key
            )
            if taken is not None:
                return taken
            if is_last:
                raise busy(hold)
            # The delay grows with the wait, so a hand-over is late by at most a tenth of it.
            delay = min(max((now - started) / 10, 0.0005), 0.025, deadline - now)
            await io.wait(io.signal(), delay)
            self.check_open()
            now = monotonic()

    async def release(self, io: Driver, hold: Hold, commit: Commit) -> Released:
        """Commit and let go. Raises `SessionNotFound` if the session has ended."""
        if hold not in self._lines.holds:
            self.check_open()
            raise SessionError(
                "This block was opened before a fork and belongs to the parent. "
                "Open the session again."
            )
        try:
            released = await self.runner.run(
                io, self.writes.release, hold, commit, key=hold.record_key, firm=True
            )
        except BaseException as error:
            await self.withdraw(io, hold, error)
            raise
        self._claims.give_up(hold.record_key, hold)
        self._lines.leave(hold)
        self.telemetry.stored(commit.parts)
        if released.draft.head.pieces and has_more_to_drop(released.draft.head):
            await self._drop_pieces(io, hold.record_key)
        if commit.delete:
            await self._apply_bounds(io, None, hold.removed)
        elif not hold.is_upkeep and self.cleanup.is_needed(released.draft):
            await self._apply_bounds(io, released.draft, hold.removed)
        return released

    async def _drop_pieces(self, io: Driver, key: str) -> None:
        with suppress(BackendError):  # The commit has succeeded, and the next block goes on here.
            while await self.runner.run(io, self.writes.drop_pieces, key, key=key, firm=True):
                pass

    async def withdraw(self, io: Driver, hold: Hold, error: BaseException | None = None) -> None:
        """Let go after an error, from whatever point `acquire` or `release` had reached."""
        if hold not in self._lines.holds:
            return
        if isinstance(error, SessionNotFound):  # The claim went with it, so write nothing more.
            hold.is_stored = False
        key = hold.record_key
        outage = error if isinstance(error, BackendError) and not isinstance(error, Full) else None
        # Anything else, such as a KeyboardInterrupt, may have come in the middle of a step.
        is_in_doubt = outage is not None or not isinstance(error, SessionError | CancelledError)
        self._claims.give_up(key, hold)
        try:
            # A long outage must not fill the memory with claims that probably never arrived.
            has_room = len(self._unreleased) < _MOST_UNRELEASED
            if hold.is_stored or (hold.has_asked and is_in_doubt and has_room):
                self._unreleased.add(key)
                if outage is None:
                    with suppress(SessionError):
                        await self._drop_unwanted(io, key)
        finally:
            self._lines.leave(hold, outage if not hold.is_stored else None)
            if self._unreleased:
                self._retries.start()
        if isinstance(error, Full):
            await self._free_some_room(io, key, hold.removed)

    async def _drop_unwanted(self, io: Driver, key: str) -> None:
        self._unreleased.discard(key)
        try:
            await self.runner.run(io, self.writes.drop_unwanted, key, key=key, firm=True)
        except BaseException:
            self._unreleased.add(key)
            raise

    def _retry_releases(self) -> bool:
        with suppress(SessionError):  # The call that failed has reported the cause.
            for key in self._unreleased.copy():
                self.check_open()
                run(self._drop_unwanted(BLOCKING, key))
        return bool(self._unreleased)

    async def delete(self, io: Driver, key: Key, timeout: float, removed: list[Removed]) -> None:
        """End a session once no writer has it, reading nothing that may be damaged."""
        hold = Hold(key, WRITER)
        hold.is_upkeep = True
        hold.removed = removed
        try:
            await self.acquire(io, hold, timeout)
            await self.release(io, hold, Commit(delete=True))
        finally:
            await self.withdraw(io, hold)

    def arrival(self, copy: Copy, replacing: Hold | None) -> Arrival:
        return Arrival(self.namespace, self.records, self._claims, copy, replacing)

    async def keep_bounds(self, io: Driver, arrived: Draft, removed: list[Removed]) -> None:
        if self.cleanup.is_needed(arrived):
            await self._apply_bounds(io, arrived, removed)

    async def _apply_bounds(
        self, io: Driver, written: Draft | None, removed: list[Removed]
    ) -> None:
        """What follows a write. That has succeeded, so a failure here is left to the next one."""
        cleanup = self.cleanup
        try:
            if written is not None:
                if cleanup.is_expiry_due(written):
                    await self.runner.run(io, cleanup.expire_due, written.shard, removed)
                for excess in cleanup.caps_passed(written):
                    turn = f"evict {written.shard} {excess.tag}"
                    while await self.runner.run(io, cleanup.evict, excess, removed, key=turn):
                        await self._between_batches(io)
            await self._forget_endings(io)
        except BackendError as error:
            log.warning("Removing old sessions failed, and the next write tries again: %s", error)

    async def _between_batches(self, io: Driver) -> None:
        await self._forget_endings(io)
        await io.pause()

    async def _forget_endings(self, io: Driver) -> None:
        while self.cleanup.too_many_endings:
            await self.runner.run(io, self.cleanup.forget_endings)

    async def _free_some_room(self, io: Driver, key: str, removed: list[Removed]) -> None:
        """Writes are what removes expired sessions, so a full database must not stop that."""
        with suppress(BackendError):
            shard = self.namespace.shard_of(key)
            await self.runner.run(io, self.cleanup.expire, shard, None, removed)

    async def prune(
        self, io: Driver, tag: str | None, removed: list[Removed], after_batch: Callable[[], Any]
    ) -> None:
        """Remove the expired sessions of one owner, or of all. `after_batch` is awaited."""
        await self.begin_writing(io)
        cleanup, queries = self.cleanup, self._queries

        async def run_batch(step: Callable[..., Step[T]], *arguments: Any) -> T:
            self.check_open()
            try:
                return await self.runner.run(io, step, *arguments)
            finally:
                await after_batch()
                await self._between_batches(io)

        for shard in queries.shards(tag):
            cursor = await run_batch(cleanup.free_abandoned, shard, tag or None, None)
            while cursor is not None:
                cursor = await run_batch(cleanup.free_abandoned, shard, tag or None, cursor)
            while await run_batch(cleanup.remove_prepared, shard):
                pass
        if self.namespace.is_misfiled or tag == "":  # No index tells which have expired.
            async for page in queries.records(io, tag, size=4 * BATCH):
                sessions = [record for record in page if ENDED not in record.groups]
                await run_batch(cleanup.mend, sessions, removed)
            if tag is None and not self.namespace.is_borrowing:
                await self.runner.run(io, self.namespace.note_refiled, key=META)
            return
        for shard in queries.shards(tag):
            while await run_batch(cleanup.expire, shard, tag, removed):
                pass

    def forget_caches(self) -> None:
        self.records.forget_all()
        self.cleanup.forget_all()

    def stop(self) -> list[Removed]:
        """Refuse all further calls, and return the endings that open blocks had yet to tell."""
        self.is_closed = True
        self._retries.stop()
        self._old_queries = None
        removed: list[Removed] = []
        for hold in self._lines.close():
            removed += hold.removed
            hold.removed.clear()
        return removed

    def disconnect(self) -> None:
        """Free what is held, committing nothing. This may block."""
        with suppress(SessionError):  # What cannot be freed now lapses with the lease.
            self._claims.close()
        return_runner(self.runner)
