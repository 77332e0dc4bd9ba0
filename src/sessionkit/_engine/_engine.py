"""One store's access to one namespace: updates with all that goes with them, and locks."""

import logging
from asyncio import CancelledError
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any

from .._errors import (
    BackendError,
    LimitExceeded,
    Reason,
    SessionBusy,
    SessionError,
    SessionNotFound,
    store_closed,
)
from .._system._forking import forks
from .._system._ticker import Ticker
from ..backends._interface import Backend, Full, Record
from . import _pieces, _rules
from ._bounds import NEVER
from ._database import connect, disconnect
from ._drivers import BLOCKING, Driver, run
from ._encryption import Cipher
from ._head import READER, WRITER, Draft, Key, Removed
from ._holds import Hold, Holds, busy, lost
from ._namespace import Namespace, OldFormat
from ._pauses import end_all_pauses
from ._reads import Reads
from ._records import Records, Rule
from ._room import Room
from ._rules import Commit, Taken
from ._telemetry import Telemetry
from ._trimming import BATCH, Announce, Trimming

log = logging.getLogger("sessionkit")

_MOST_UNRELEASED = 1000
_LEAST_PATIENCE = 1.0  # Seconds. A caller who will not wait for a lock still waits for a write.
# For how many microseconds a store relies on the namespace's record, with a config and without.
_SETTINGS_LAST = {True: 60_000_000, False: 1_000_000}


class Engine:
    """The store sets `announce`, which hears of endings, and `on_settings`."""

    announce: Announce
    on_settings: Callable[[], object]  # Before writes, now and then.
    may_migrate = True

    def __init__(
        self,
        backend: Backend,
        namespace: Namespace,
        clock: Callable[[], float],
        cipher: Cipher,
        *,
        reads_ended_state: bool,
    ) -> None:
        def now() -> int:
            return round(clock() * 1e6)

        self.now = now
        self.backend = backend
        self.namespace = namespace
        self.cipher = cipher
        self.telemetry = Telemetry(backend, namespace, self._total)
        self._reads_ended_state = reads_ended_state
        self.open()
        forks.add(self._start_afresh)

    def open(self) -> None:
        """Connect, at first and after `stop`."""
        self.database = database = connect(self.backend)
        self.holds = Holds(database, self.namespace.stored_name)
        self.records = records = Records(
            database,
            self.namespace,
            self.holds,
            self.cipher,
            self.now,
            reads_ended_state=self._reads_ended_state,
        )
        self._reads = Reads(records)
        self.trimming = Trimming(records, self._reads, self._announce_any)
        self.room = Room(records, self._reads, self.trimming)
        self._loose_ends = Ticker("releases", self._tie_loose_ends, 0.25)
        self._start_afresh()
        self.is_closed = False

    def _start_afresh(self) -> None:
        # Record keys under which a claim of ours may be left, because the backend failed.
        self._unreleased: set[str] = set()
        self.forget_settings()

    def forget_settings(self) -> None:
        """Have the next call read the namespace's record again."""
        # The times during which the store need not.
        self._readable = self._writable = range(0)

    def forget_caches(self) -> None:
        self.records.forget_all()
        self.trimming.forget_all()

    def check_open(self) -> None:
        if self.is_closed:
            raise store_closed()

    def _total(self, counter: str) -> int:
        self.check_open()
        return run(self._reads.totals(BLOCKING, None, [counter]))[counter]

    async def reading(self, io: Driver) -> Reads:
        """Learn what the namespace records about itself, without creating it."""
        self.check_open()
        if self.now() not in self._readable and await self._look(io):
            self._readable = self._lasting()
        return self._reads

    async def prepare(self, io: Driver, *, stores: bool = True) -> None:
        """Get ready to write. `stores` is false for writes that only remove."""
        self.check_open()
        namespace = self.namespace
        if self.now() not in self._writable:
            await self.records.in_turn(io, "settings", self._record_settings(io))
        if stores and namespace.differs_in_encryption:
            namespace.check_keys()
            await namespace.record(io, self.database, await self._look(io), encrypted=True)

    async def _record_settings(self, io: Driver) -> None:
        if self.now() not in self._writable:  # Else a caller ahead of this one has done it.
            await self.namespace.record(io, self.database, await self._look(io))
            self.on_settings()
            self._readable = self._writable = self._lasting()

    def _lasting(self) -> range:
        now, length = self.now(), _SETTINGS_LAST[self.namespace.has_config]
        return range(now - length, now + length)

    async def _look(self, io: Driver) -> Record | None:
        """The namespace's record, after a migration if its data is in an old format."""
        try:
            found = await self.namespace.look(io, self.database)
            if found is None and hasattr(self.backend, "_read_format_1"):
                arguments = (self.namespace.stored_name, "summary")
                if await self.database.call(io, "_read_format_1", arguments):
                    raise self.namespace.old_format()
            return found
        except OldFormat:
            if not self.may_migrate:
                raise
        from .._migration import migrate

        await migrate(io, self.records, self.check_open)
        return await self.namespace.look(io, self.database)

    async def update(
        self,
        io: Driver,
        key: str,
        rule: Rule,
        *arguments: Any,
        hold: Hold | None = None,
        deadline: float = NEVER,
    ) -> Draft:
        """Change the record under `key` by a rule, within all bounds, and announce what has ended.

        For a `hold`, endings and trimming wait until it lets go: `on_end` may want its session.
        """
        now = self.now()
        if now not in self._writable or self.namespace.differs_in_encryption or self.is_closed:
            await self.prepare(io, stores=not (hold and hold.is_upkeep))
        if hold and not hold.is_stored and monotonic() > self.holds.announce_at:
            await self.holds.announce(io)
        try:
            if self.namespace.bounds.may_refuse:
                announce = partial(self._announce_any, hold=hold)
                draft = await self.room.update(io, key, rule, arguments, deadline, announce)
            else:
                draft = await self.records.update(
                    io, key, rule, arguments, now=now, deadline=deadline
                )
        except Full:
            # Writes are what removes expired sessions, so a full database must not stop that.
            with suppress(BackendError):
                await self.room.make(io, None, partial(self._announce_any, hold=hold))
            raise
        if draft.ended:
            await self._announce_any(io, [draft.ended], hold)
        if hold is None and draft.flush and self.trimming.is_needed(draft):
            await self.trimming.after(io, draft, may_evict=not draft.head.ending)
        return draft

    async def _announce_any(
        self, io: Driver, removed: Sequence[Removed], hold: Hold | None = None
    ) -> None:
        if hold is not None and hold.name != READER:
            hold.removed += tuple(removed)
        elif removed:
            await self.announce(io, removed)

    async def acquire(self, io: Driver, hold: Hold, timeout: float) -> Draft:
        """Take a claim and return the session with the hold's parts, or raise and leave none."""
        started = monotonic()
        try:
            if hold.task and (self.backend.durable or self.database.stores > 1):
                self._loose_ends.start()
            if first := self.holds.join(io, hold):
                await self._wait_in_line(io, hold, first, timeout)
            draft = await self._claim(io, hold, started + timeout)
        except BaseException as error:
            await self.withdraw(io, hold, error)
            if isinstance(error, SessionBusy):
                self.telemetry.waited(monotonic() - started)
            raise
        if hold.name != READER:
            self.telemetry.waited(monotonic() - started)
        return draft

    async def _wait_in_line(self, io: Driver, hold: Hold, first: Hold, timeout: float) -> None:
        started = monotonic()
        if first.is_orphaned:
            await self.withdraw(io, first)
        elif first.task and first.thread != hold.thread:  # Its loop may yet be closed.
            self._loose_ends.start()
        if timeout and (signal := hold.signal):
            await io.wait(signal, timeout)
        self.check_open()
        self.database.check_outage(started)
        if not self.holds.has_turn(hold):
            self.database.check_silence()
            raise busy(hold)

    async def _claim(self, io: Driver, hold: Hold, deadline: float) -> Draft:
        started = now = monotonic()
        while True:
            if is_last := now >= deadline:
                self.holds.distrust()
            try:
                key, patience = hold.record_key, max(deadline, now + _LEAST_PATIENCE)
                draft = await self.update(
                    io, key, _rules.acquire, hold, not is_last, hold=hold, deadline=patience
                )
                hold.is_stored = bool(hold.claims)
                if draft.refusal:
                    raise draft.refusal
                if draft.head.uid != draft.before.uid:
                    hold.passed_a_cap = self.trimming.passes_a_cap(draft)
                if draft.found is None and draft.read:
                    draft = await self._read_again(io, hold, draft)
                hold.uid = draft.head.uid
                return draft
            except Taken:
                if is_last:
                    raise busy(hold) from None
            # The delay grows with the wait, so a hand-over is late by at most a tenth of it.
            delay = min(max((now - started) / 10, 0.0005), 0.025, deadline - now)
            await io.wait(io.signal(), delay)
            self.check_open()
            now = monotonic()

    async def _read_again(self, io: Driver, hold: Hold, taken: Draft) -> Draft:
        """Fetch the parts that were lost with a reply, if the claim still covers them."""
        draft = await self.records.load(io, hold.record_key, hold.parts)
        if hold.claims[0] not in draft.head.claims or draft.head.manifest != taken.head.manifest:
            raise Taken
        return draft

    async def release(self, io: Driver, hold: Hold, commit: Commit) -> Draft:
        """Commit and let go, even if cancelled. Raises `SessionNotFound` if the session has ended.

        After `LimitExceeded` the hold is still there, and the caller rolls back.
        """
        if hold not in self.holds:
            self.check_open()
            if hold.holder == self.holds.holder:
                raise lost(hold)
            raise SessionError(
                "This block was opened before the process forked or the store was closed. "
                "Open the session again."
            )
        try:
            if hold.name == READER:
                hold.claims = ()
            if commit.is_rollback:  # A block that an outage has failed must not wait for it again.
                self.database.check_outage(monotonic() - _LEAST_PATIENCE)
            draft = await self.update(
                io.firm(), hold.record_key, _rules.release, hold, commit, hold=hold
            )
        except BaseException as error:
            if commit.is_rollback or not isinstance(error, LimitExceeded):
                await self.withdraw(io, hold, error)
            raise
        self.holds.leave(hold)
        if commit.reader:
            commit.reader.claims = commit.reader.claims[-1:]
        self.telemetry.stored(commit.parts)
        if hold.removed:
            await self._announce_for(io, hold)
        if draft.head.files:
            await self._drop_pieces(io.firm(), draft)
        may_evict = not (commit.is_rollback or commit.delete or hold.is_upkeep)
        if (may_evict or draft.ended) and self.trimming.is_needed(draft):
            await self.trimming.after(io, draft, may_evict=may_evict)
        return draft

    async def _drop_pieces(self, io: Driver, draft: Draft) -> None:
        with suppress(SessionError):  # The commit has succeeded, and the next write goes on here.
            while draft.head.files and _pieces.has_more_to_drop(draft.head.files):
                draft = await self.records.update(io, draft.key, _pieces.drop_batch)

    async def withdraw(self, io: Driver, hold: Hold, error: BaseException | None = None) -> None:
        """Let go after an error, from whatever point `acquire` or `release` had reached."""
        if hold not in self.holds:
            return
        is_outage = isinstance(error, BackendError) and not isinstance(error, Full)
        # Anything else, such as a KeyboardInterrupt, may have come in the middle of a write.
        is_in_doubt = is_outage or not isinstance(error, SessionError | CancelledError)
        if hold.claims and is_in_doubt and len(self._unreleased) < _MOST_UNRELEASED:
            hold.is_stored = True  # The bound keeps a long outage from filling the memory.
        if isinstance(error, SessionNotFound) and error.reason is not Reason.EXPIRED:
            hold.is_stored = False  # The claim went with the session, so write nothing more.
        hold.claims = ()
        try:
            if hold.is_stored:
                self._unreleased.add(hold.record_key)
                if not is_outage:
                    with suppress(SessionError):
                        await self._let_go(io.firm(), hold.record_key)
        finally:
            self.holds.leave(hold)
            if self._unreleased:
                self._loose_ends.start()
        await self._announce_for(io, hold)

    async def _announce_for(self, io: Driver, hold: Hold) -> None:
        removed, hold.removed = hold.removed, ()
        await self._announce_any(io, removed)

    async def _let_go(self, io: Driver, key: str) -> None:
        self._unreleased.discard(key)
        try:
            deadline = monotonic() + _LEAST_PATIENCE  # After that, it is left to the ticker.
            await self.records.update(
                io, key, _rules.let_go, (self.holds.holder,), deadline=deadline
            )
        except BaseException:
            self._unreleased.add(key)
            raise

    async def _free_orphans(self, io: Driver) -> None:
        for hold in self.holds.all():
            if hold.is_orphaned:
                await self.withdraw(io, hold)

    def _tie_loose_ends(self) -> bool:
        """Free what tasks held when their loop was closed, and what a failed release has left."""
        with suppress(SessionError):  # The call that failed has reported the cause.
            run(self._free_orphans(BLOCKING))
            for key in self._unreleased.copy():
                self.check_open()
                run(self._let_go(BLOCKING, key))
        return bool(self._unreleased or self.holds.all())

    async def delete(self, io: Driver, key: Key, timeout: float) -> None:
        """End a session once no writer has it, reading nothing that may be damaged."""
        hold = self.holds.new(key, WRITER)
        hold.is_upkeep = True
        try:
            await self.acquire(io, hold, timeout)
            await self.release(io, hold, Commit(delete=True))
        finally:
            await self.withdraw(io, hold)

    async def prune(self, io: Driver, tag: str | None) -> int:
        """Remove the expired sessions of one owner, or of all, and return how many."""
        self.forget_settings()
        await self.prepare(io, stores=False)
        await self._free_orphans(io)
        for shard in self.namespace.shards:
            await end_all_pauses(io, self.database, shard)
        return await self.trimming.prune(io, tag, BATCH if self._reads_ended_state else 8 * BATCH)

    def stop(self) -> tuple[list[Removed], Callable[[], None]]:
        """Refuse all further calls, and commit no open block.

        Return the endings that those had yet to announce, and a function that disconnects, which
        may block.
        """
        self.is_closed = True
        self.forget_settings()
        self._loose_ends.stop()
        holds, database = self.holds, self.database
        removed = [each for hold in holds.close() for each in hold.removed]

        def finish() -> None:
            with suppress(SessionError):  # What cannot be freed now lapses with the lease.
                holds.free_claims()
            disconnect(database)

        return removed, finish
