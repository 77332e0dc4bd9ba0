"""The one way in which a record changes: guess it, apply a rule, write if it is still the same.

A version is `<writer>.<number>:<the session's size>`. Each head keeps the last version of the
writers before its own. A writer has one write of a record under way at a time, so when its reply is
lost, the head still shows whether that write arrived, however often others have written since.
"""

import asyncio
import os
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from itertools import count, islice
from time import monotonic
from typing import Any, TypeVar
from zlib import crc32

from msgspec.structs import replace

from .._errors import BackendError, Reason, SessionError
from .._system._forking import forks
from ..backends._interface import Outcome, Record, Write
from . import _database
from ._bounds import NEVER
from ._database import Database, Resent
from ._drivers import Driver, LoopSignal
from ._encryption import Cipher
from ._head import (
    BYTES,
    ENDED,
    HEAD_SEED,
    HELD,
    IDLE,
    PREPARED,
    RESERVED,
    SESSIONS,
    STATE,
    STORE_TTL,
    TIMED,
    Draft,
    Head,
    NeedsParts,
    head_of,
    pack_head,
)
from ._holds import Holds
from ._namespace import Namespace
from ._pauses import PAUSE, Conflicts, grant_pause
from ._rules import finish

T = TypeVar("T")
Rule = Callable[..., None]  # It gets the draft, and then its own arguments.
Check = Callable[[Driver, Draft], Awaitable[None]]

_CACHED_RECORDS = 4096
_LARGEST_CACHED_HEAD = 4096  # Bytes, besides those for its revisions.
_WRITERS_KEPT = 24
_LOST_ANSWER = " The answer to a write was lost, so check whether the call took effect."


class Records:
    def __init__(
        self,
        database: Database,
        namespace: Namespace,
        holds: Holds,
        cipher: Cipher,
        now: Callable[[], int],
        *,
        reads_ended_state: bool,
    ) -> None:
        self.database = database
        self.namespace = namespace
        self.holds = holds
        self.cipher = cipher
        self.now = now
        self._reads_ended_state = reads_ended_state
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._name = f"{os.urandom(6).hex()}."
        self._numbers = count()
        self._cache: dict[str, tuple[Record, Head]] = {}
        self._thread_turns: dict[str, threading.Lock] = {}
        self._task_turns: dict[tuple[str, object], OrderedDict[LoopSignal, None]] = {}

    def forget_all(self) -> None:
        self._cache.clear()

    def draft_of(self, key: str, record: Record | None) -> Draft:
        """A draft from a record that has just been read."""
        head, namespace = head_of(record), self.namespace
        shard = namespace.shard_of(key)
        return Draft(
            shard, key, record, head, replace(head), True, self.now(), namespace.bounds, self.cipher
        )

    def guess(self, key: str, now: int) -> Draft:
        """A draft from the version that this store saw last, which saves a round trip."""
        namespace, backend = self.namespace, self.database.backend
        shard = namespace.only_shard or namespace.shard_of(key)
        record: Record | None
        if (cached := self._cache.get(key)) is not None:
            record, head = cached
        else:
            record = None if backend.blocks else backend.get(shard, key, ())[0]
            head = head_of(record)
        return Draft(
            shard, key, record, head, replace(head), False, now, namespace.bounds, self.cipher
        )

    async def load(self, io: Driver, key: str, parts: Sequence[str] = ()) -> Draft:
        """A draft from what is stored now, with these parts in `found`."""
        record, found = await self.database.get(io, self.namespace.shard_of(key), key, parts)
        draft = self.draft_of(key, record)
        self._remember(key, record, draft.before)
        draft.asked = parts
        draft.found = found
        return draft

    def update(
        self,
        io: Driver,
        key: str,
        rule: Rule,
        arguments: tuple[Any, ...] = (),
        *,
        now: int | None = None,
        deadline: float = NEVER,
        check: Check | None = None,
    ) -> Awaitable[Draft]:
        """Apply a rule until its write goes through, and return the draft that did.

        `check` sees each draft before it is written, and may raise. Past the `deadline`, a record
        or a database that others keep busy raises.
        """
        deadline = min(deadline, monotonic() + _database.BUSY_PATIENCE)
        work = self._update(io, key, rule, arguments, now or self.now(), deadline, check)
        return self.in_turn(io, key, work) if self.database.backend.blocks else work

    async def in_turn(self, io: Driver, name: str, work: Coroutine[Any, Any, T]) -> T:
        """Threads take turns on a name, and so do the tasks of each event loop.

        Neither waits for the other kind: a thread may be the one that runs those tasks.
        """
        asked_at = monotonic()
        try:
            if io.blocks:
                while True:
                    lock = self._thread_turns.setdefault(name, threading.Lock())
                    with lock:
                        if self._thread_turns.setdefault(name, lock) is lock:  # Else one was first.
                            try:
                                self.database.check_outage(asked_at)
                                return await work
                            finally:
                                del self._thread_turns[name]
            turn = LoopSignal()
            line = self._task_turns.setdefault((name, turn.loop), OrderedDict())
            line[turn] = None
            try:
                if len(line) > 1:
                    await io.wait(turn)
                    self.database.check_outage(asked_at)
                return await work
            finally:
                del line[turn]
                if line:
                    next(iter(line)).fire()
                else:
                    del self._task_turns[name, turn.loop]
        finally:
            work.close()

    async def _update(
        self,
        io: Driver,
        key: str,
        rule: Rule,
        arguments: tuple[Any, ...],
        now: int,
        deadline: float,
        check: Check | None,
    ) -> Draft:
        database, holds = self.database, self.holds
        writer = self._name
        if database.backend.blocks and not io.blocks:  # Each loop takes turns of its own.
            writer = f"{id(asyncio.get_running_loop()):x}{writer}"
        draft = self.guess(key, now)
        conflicts = None
        try:
            while True:
                try:
                    for claim in draft.head.claims:
                        if not holds.wants(key, claim):
                            await holds.drop_stale(io, [(key, draft.head)])
                            break
                    rule(draft, *arguments)
                    finish(draft)
                    if check is not None:
                        await check(io, draft)
                except NeedsParts as needs:
                    draft = await self.load(io, key, [*draft.asked, *needs.names])
                    continue
                except SessionError as refusal:
                    if draft.is_current or isinstance(refusal, BackendError):
                        raise
                    draft = await self.load(io, key)
                    continue
                write = self._write(draft, writer)
                sent_at = monotonic()
                is_commit = draft.head.commits > draft.before.commits
                has_data = draft.flush and (is_commit or draft.parts or draft.drop_all)
                warning = _LOST_ANSWER if has_data else ""
                outcome = await database.call(io, "put", (draft.shard, write), deadline, warning)
                if self._settle(draft, write, outcome):
                    if draft.counters.get(PAUSE + key) and not (conflicts and conflicts.has_asked):
                        await grant_pause(io.firm(), database, draft)
                    return draft
                conflicts = conflicts or Conflicts(io, database, draft, sent_at, deadline)
                await conflicts.add(sent_at)
                draft = self.draft_of(key, outcome.record)
        finally:
            if conflicts:
                await conflicts.end()

    async def write_all(
        self, io: Driver, drafts: Sequence[Draft], forget: Sequence[Draft] = ()
    ) -> list[Draft]:
        """Try each write once, all in one round trip, and return the drafts that went through.

        The records in `forget` are removed. They must be those of endings.
        """
        for draft in drafts:
            finish(draft)
        # These take no turns, so they have a writer's name of their own.
        writes = [self._write(draft, f"u{self._name}") for draft in drafts]
        writes += [Write(old.key, old.record, None, counters=_counted(old, None)) for old in forget]
        everything = [*drafts, *forget]
        calls = [
            ("put", (each.shard, write)) for each, write in zip(everything, writes, strict=True)
        ]
        outcomes = await self.database.together(io, calls)
        for old in forget:
            self._cache.pop(old.key, None)
        return [
            each[0] for each in zip(drafts, writes, outcomes, strict=False) if self._settle(*each)
        ]

    def _write(self, draft: Draft, writer: str) -> Write:
        key, head, old, parts = draft.key, draft.head, draft.record, draft.parts
        sequence = draft.sequence
        if old is not None:
            if not draft.is_newest:
                sequence = old.sequence
            if not old.version.startswith(writer):
                versions = (old.version, *draft.before.earlier_versions)
                others = [each for each in versions if not each.startswith(writer)]
                head.earlier_versions = tuple(others[:_WRITERS_KEPT])
        version = f"{writer}{next(self._numbers)}:{head.size}"
        packed = pack_head(head)
        packed += crc32(packed, HEAD_SEED).to_bytes(4, "little")
        groups, time = index_entry(draft)
        new = Record(key, version, packed, groups, time, sequence)
        if self.cipher.is_on:
            seal, uid = self.cipher.seal, draft.parts_uid or head.uid
            parts = {name: seal(content, key, uid, name) for name, content in parts.items()}
        read = (STATE,) if draft.ended and self._reads_ended_state else draft.read
        counters = _counted(draft, head)
        # Often enough to notice in a stream of writes, and in no rhythm that one could fall into.
        if not hash(version) % 8:
            counters[PAUSE + key] = 0
        return Write(key, old, new, parts, draft.drop, draft.drop_all, read, counters, draft.flush)

    def _settle(self, draft: Draft, write: Write, outcome: Outcome) -> bool:
        """Return whether the write has been made, and if so put its results in the draft."""
        if outcome.applied:
            self._remember(draft.key, outcome.record, draft.head)
            draft.found = outcome.parts
            draft.counters = outcome.counters
        else:
            stored = head_of(outcome.record)
            self._remember(draft.key, outcome.record, stored)
            if not _has_arrived(draft, write, outcome, stored):
                return False
            draft.found = None
        if draft.ended:  # What was read is the ended session's, not its successor's.
            draft.ended.state = draft.ended.state or (draft.found or {}).get(STATE)
            draft.found = {}
        return True

    def _remember(self, key: str, record: Record | None, head: Head) -> None:
        if len(self._cache) > _CACHED_RECORDS:
            self._cache = dict(islice(self._cache.copy().items(), _CACHED_RECORDS // 2, None))
        if record is not None and len(record.head) <= _LARGEST_CACHED_HEAD + 256 * len(head.kept):
            self._cache[key] = record, head
        else:
            self._cache.pop(key, None)


def index_entry(draft: Draft) -> tuple[tuple[str, ...], int | None]:
    """The groups and the time under which a record is filed."""
    head, bounds = draft.head, draft.bounds
    if head.ending:
        return (ENDED, PREPARED) if head.claims or head.is_reserved else (ENDED,), None
    if head.claims:
        group, time = HELD, None
    elif head.ttl == STORE_TTL and (
        not bounds.filing or head.last_active + bounds.ttl <= head.aged_from + bounds.max_age
    ):
        group, time = IDLE, head.last_active
    else:
        group, time = TIMED, min(head.deadline(bounds), NEVER)
    if draft.key[0] == "/":
        return _WITHOUT_OWNER[group], time
    return (group, f"{group}/{draft.key[:32]}"), time


# Shared, so that a record in memory needs no tuple of its own.
_WITHOUT_OWNER = {group: (f"{group}/",) for group in (IDLE, TIMED, HELD)}


def _counted(draft: Draft, new: Head | None) -> dict[str, int]:
    """The counters that a write changes, and those that tell whether the store is over a cap."""
    old, counters = draft.before, {}
    tag = draft.key.partition("/")[0]
    if grown := (new.size if new else 0) - old.size:
        counters = {BYTES: grown, f"{BYTES}/{tag}": grown}
    if new is None or old.ending or new.ending:
        exists = new is not None and not new.ending
        counters[SESSIONS] = counters[f"{SESSIONS}/{tag}"] = exists - (not old.ending)
        counters[ENDED] = bool(new and new.ending) - bool(draft.record and old.ending)
        if reserved := bool(new and new.is_reserved) - old.is_reserved:
            counters[RESERVED] = counters[f"{RESERVED}/{tag}"] = reserved
    elif draft.flush:
        counters[SESSIONS] = 0
        if tag:
            counters[f"{SESSIONS}/{tag}"] = 0
    if draft.ended and draft.ended.ending.reason is not Reason.UNKNOWN:
        counters[draft.ended.ending.reason.value] = 1
    return counters


def _has_arrived(draft: Draft, write: Write, outcome: Outcome, stored: Head) -> bool:
    """Whether a refused write had been applied when it was sent before.

    The version that it expected is gone, so the first one can no longer arrive either.
    """
    assert write.new is not None
    versions = {outcome.record.version, *stored.earlier_versions} if outcome.record else set()
    if write.new.version in versions:
        return True
    if isinstance(outcome, Resent) and not 0 < len(versions) <= _WRITERS_KEPT:
        # Writers are forgotten oldest first, so one from before the write shows that none since is.
        before = {draft.record.version, *draft.before.earlier_versions} if draft.record else set()
        if not versions & before:
            raise BackendError(
                "The reply to a write was lost, and the session has changed too much since to tell "
                "whether it arrived. Check whether the call took effect."
            )
    return False
