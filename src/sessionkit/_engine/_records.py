"""Changing a session: edit a draft of its record, and save it if nobody else has meanwhile.

A version is the name of its writer and a number. Each head keeps the last version of the writers
before its own. A writer has one write of a session under way at a time, so when its reply is lost,
the head still shows whether that write arrived, however often others have written since.
"""

import os
import time
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from itertools import count

from .._errors import BackendError
from .._system._forking import forks
from ..backends._interface import Backend, Busy, Outcome, Record, Write
from ._encryption import Cipher
from ._head import ENDED, HELD, IDLE, PREPARED, SESSIONS, TIMED, group_of, head_of
from ._namespace import Namespace
from ._steps import Resent, Step
from ._workers import this_thread

_CACHED_RECORDS = 4096
_LARGEST_CACHED_HEAD = 4096
_WRITERS_KEPT = 24
_CONFLICTS_TO_RESERVE = 3
# In microseconds. A reservation ends with its write, so these matter only if that never comes.
_RESERVED_PER_CONFLICT = 100_000
_LONGEST_RESERVATION = 3_000_000

# Shared, so that a record in memory needs no tuple of its own.
_ONLY: dict[str, tuple[str, ...]] = {group: (group,) for group in (IDLE, TIMED, HELD, ENDED)}


class Draft:
    """A session's record as last seen, and what the next write will make of it."""

    __slots__ = (
        "conflicts",
        "drop",
        "drop_all",
        "found",
        "head",
        "is_current",
        "key",
        "parts",
        "record",
        "saved_at",
        "shard",
        "sizes",
    )
    found: Mapping[str, bytes] | None  # After a save: the parts that it read, unless they are lost.
    saved_at: int  # After a save that marked the session active: the time.
    sizes: Mapping[str, int]  # After a save: the counters, unless they are lost.

    def __init__(self, shard: str, key: str, record: Record | None, is_current: bool) -> None:
        self.shard = shard
        self.key = key
        self.conflicts = 0
        self.start_from(record, is_current)

    def start_from(self, record: Record | None, is_current: bool = True) -> None:
        self.record = record
        self.is_current = is_current  # False for a guess, which only a write can rely on.
        self.head = head_of(record)
        self.parts: dict[str, bytes] = {}
        self.drop: list[str] = []
        # An ended record has pieces only if a session was being prepared on it (`_arrivals.py`).
        self.drop_all = bool(self.head.pieces and self.head.ending)
        self.sizes = {}


class Records:
    def __init__(self, backend: Backend, namespace: Namespace, cipher: Cipher) -> None:
        self._backend = backend
        self._namespace = namespace
        self.cipher = cipher
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._name = os.urandom(6).hex()
        self._numbers = count()
        self._cache: OrderedDict[str, Record] = OrderedDict()

    def forget_all(self) -> None:
        self._cache.clear()

    def guess(self, key: str) -> Draft:
        """A draft from the version that this process saw last, which saves a round trip."""
        shard = self._namespace.shard_of(key)
        if self._backend.blocks:
            return Draft(shard, key, self._cache.get(key), False)
        return Draft(shard, key, self._backend.get(shard, key, ())[0], True)

    def load(self, key: str, parts: Sequence[str] = ()) -> Step[Draft]:
        """A draft from what is stored now, with these parts in `found`."""
        shard = self._namespace.shard_of(key)
        record, found = yield "get", (shard, key, parts)
        if self._backend.blocks:
            self._remember(key, record)
        draft = Draft(shard, key, record, True)
        draft.found = found
        return draft

    def refresh(self, draft: Draft) -> Step[bool]:
        """Before an answer that writes nothing: replace a guess, and say if there was one."""
        if draft.is_current:
            return False
        draft.start_from((yield from self.load(draft.key)).record)
        return True

    def opened_parts(self, draft: Draft) -> dict[str, bytes]:
        """The parts that were read, decrypted."""
        unseal, uid = self.cipher.unseal, draft.head.uid
        found = draft.found or {}
        return {name: unseal(stored, draft.key, uid, name) for name, stored in found.items()}

    def save(
        self,
        draft: Draft,
        *,
        now: int | None = None,
        read: Sequence[str] = (),
        totals: Mapping[str, int] | None = None,
        flush: bool = True,
        as_upkeep: bool = False,
        for_uid: bytes | None = None,
    ) -> Step[bool]:
        """Write a draft. If somebody else was first, start it again from theirs and return False.

        With `now`, the session becomes the most recently active. `totals` are added to counters.
        A step that does not have the turn of this record's key must save `as_upkeep`.
        The parts are encrypted `for_uid`, by default for the head's own.
        """
        writer = self._name + ("u" if as_upkeep else this_thread.kind)
        is_reserving = False
        if draft.head.reserved_until:
            self._respect_reservation(draft, writer)
        elif draft.conflicts >= _CONFLICTS_TO_RESERVE and draft.parts:
            is_reserving = True
            _make_reservation(draft)
            now, read, totals, flush = None, (), None, False
        write = self._write(draft, writer, now, for_uid)
        write.read = read
        write.flush = flush
        if totals:
            write.counters = {**write.counters, **totals}
        try:
            outcome: Outcome = yield "put", (draft.shard, write)
        except BackendError as error:
            if not isinstance(error, Busy):  # A busy call did nothing, so its guess still holds.
                self._cache.pop(draft.key, None)
            raise
        if self._backend.blocks:
            self._remember(draft.key, outcome.record)
        draft.record = outcome.record
        if is_reserving:
            draft.start_from(outcome.record)
            return False
        if outcome.applied:
            draft.found = outcome.parts
            draft.sizes = outcome.counters
            return True
        if _has_arrived(write, outcome):
            draft.found = None
            return True
        draft.conflicts += draft.is_current
        draft.start_from(outcome.record)
        return False

    def remove(self, draft: Draft) -> Step[bool]:
        """Remove the record of a session that has ended, and so forget the reason."""
        write = Write(
            draft.key, draft.record, None, counters=counted(draft.key, draft.record, None)
        )
        outcome: Outcome = yield "put", (draft.shard, write)
        self._cache.pop(draft.key, None)
        return outcome.applied

    def _respect_reservation(self, draft: Draft, writer: str) -> None:
        assert draft.record is not None
        left = draft.head.reserved_until - time.time_ns() // 1000
        if 0 < left <= _LONGEST_RESERVATION and not draft.record.version.startswith(writer):
            self._cache.pop(draft.key, None)
            raise Busy("Other processes keep this session busy. Nothing was changed. Try again.")
        draft.head.reserved_until = 0

    def _write(self, draft: Draft, writer: str, now: int | None, for_uid: bytes | None) -> Write:
        key, head, old, parts = draft.key, draft.head, draft.record, draft.parts
        sequence = 0
        if old is not None:
            sequence = old.sequence
            if not old.version.startswith(writer):
                others = [each for each in _versions(old) if not each.startswith(writer)]
                head.earlier_versions = " ".join(others[:_WRITERS_KEPT]).encode()
        if now is not None:
            sequence = 0
            draft.saved_at = now
            if now > head.last_active:
                head.last_active = now
        group, index_time = self._namespace.filing_rules.index_entry(head)
        groups = _ONLY[group]
        if head.ending and head.uid:
            groups += (PREPARED,)
        elif key[0] != "/" and not head.ending:
            groups += (group_of(group, key[:32]),)
        version = f"{writer}{next(self._numbers)}"
        new = Record(key, version, head.encode(), groups, index_time, sequence)
        if self.cipher.is_on:
            seal, uid = self.cipher.seal, for_uid or head.uid
            parts = {name: seal(content, key, uid, name) for name, content in parts.items()}
        return Write(key, old, new, parts, draft.drop, draft.drop_all, (), counted(key, old, new))

    def _remember(self, key: str, record: Record | None) -> None:
        cache = self._cache
        cache.pop(key, None)
        if record is not None and len(record.head) <= _LARGEST_CACHED_HEAD:
            cache[key] = record
            if len(cache) > _CACHED_RECORDS:
                cache.popitem(last=False)


def _make_reservation(draft: Draft) -> None:
    """Ask other writers to wait first: a large write would never fit between their quick ones."""
    draft.start_from(draft.record)
    length = min(draft.conflicts * _RESERVED_PER_CONFLICT, _LONGEST_RESERVATION)
    draft.head.reserved_until = time.time_ns() // 1000 + length


def counted(key: str, old: Record | None, new: Record | None) -> dict[str, int]:
    """The counters that a write changes, and those that tell whether the store is over a cap."""
    before = old and (ENDED if ENDED in old.groups else SESSIONS)
    after = new and (ENDED if ENDED in new.groups else SESSIONS)
    if before == after and key[0] == "/":
        return {SESSIONS: 0}
    change = (after == SESSIONS) - (before == SESSIONS)
    counters = {SESSIONS: change, group_of(SESSIONS, key.partition("/")[0]): change}
    if ENDED in (before, after):
        counters[ENDED] = (after == ENDED) - (before == ENDED)
    return counters


def _versions(record: Record | None) -> list[str]:
    """The last version of each recent writer, newest first."""
    if record is None:
        return []
    return [record.version, *head_of(record).earlier_versions.decode().split()]


def _has_arrived(write: Write, outcome: Outcome) -> bool:
    """Whether a refused write had been applied when it was sent before.

    The version that it expected is gone, so the first one can no longer arrive either.
    """
    assert write.new is not None
    versions = _versions(outcome.record)
    if write.new.version in versions:
        return True
    if isinstance(outcome, Resent):
        # Writers are forgotten oldest first, so one from before the write shows that none since is.
        is_complete = 0 < len(versions) <= _WRITERS_KEPT
        if not (is_complete or set(versions) & set(_versions(write.expected))):
            raise BackendError(
                "The reply to a write was lost, and the session has changed too much since to tell "
                "whether it arrived. Check whether the call took effect."
            )
    return False
