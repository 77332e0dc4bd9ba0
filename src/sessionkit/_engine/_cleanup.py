"""Ending sessions: expiry, eviction, and forgetting old endings.

Each step removes one small batch, and says whether there may be more to do.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import count
from time import monotonic
from typing import Any

from attrs import define

from .._errors import Reason
from ..backends._interface import Record
from . import _pieces
from ._claims import TRUST_AS_A_RULE, Claims
from ._head import ENDED, HELD, IDLE, PREPARED, SESSIONS, STATE, TIMED, Key, group_of
from ._namespace import Namespace
from ._records import Draft, Records
from ._rules import HUGE
from ._steps import Step, call, together

# Enough to outpace creation, and few enough that a write after a mass expiry stays quick.
BATCH = 16
# Other processes may write sessions that expire sooner than any that this one knows of.
_LOOK_AT_LEAST_EVERY = 60_000_000  # Microseconds.
# After this many full batches in a row, writes remove expired sessions at a slower pace.
_LONG_BACKLOG = 8


@define
class Removed:
    key: Key
    record_key: str
    uid: bytes
    reason: Reason
    has_state: bool
    state: bytes | None  # As it was stored, if `on_end` wants it and it could be had.


@define
class Excess:
    """A cap that a write has found passed."""

    written: Draft
    tag: str | None  # The owner's, or `None` for everybody's cap.
    cap: int
    size: int  # As last seen.
    found_at: int  # Orders it among this store's evictions.


class Cleanup:
    def __init__(
        self,
        namespace: Namespace,
        records: Records,
        claims: Claims,
        now: Callable[[], int],
        *,
        reads_state: bool,
    ) -> None:
        self._namespace = namespace
        self._records = records
        self._claims = claims
        self._now = now
        self._read = (STATE,) if reads_state else ()
        self._moments = count()
        self.forget_all()

    def forget_all(self) -> None:
        # For each shard, a time before which no session is known to expire.
        self._next_expiry = dict.fromkeys(self._namespace.shards, -math.inf)
        self._held_cursor: dict[str, int | None] = {}
        self._checked_at = dict.fromkeys(self._namespace.shards, -math.inf)
        self._full_batches = dict.fromkeys(self._namespace.shards, 0)
        self._removals_owed = dict.fromkeys(self._namespace.shards, 0.0)
        self._all_held_until = -math.inf  # See `_evict_batch`.
        # For each shard, the last eviction that reached its cap: whose it was, and when it began.
        self._last_settled: dict[str, tuple[str | None, int]] = {}
        self.too_many_endings: dict[str, int] = {}  # How many there are, by shard.

    def is_needed(self, written: Draft) -> bool:
        """Whether a write must be followed by a look at the bounds. Most need none."""
        rules = self._namespace.rules
        next_expiry = self._next_expiry[written.shard]
        if not written.head.claims and (deadline := rules.deadline(written.head)) < next_expiry:
            next_expiry = self._next_expiry[written.shard] = deadline
        if written.saved_at > next_expiry or not written.sizes:
            return True
        if (
            written.key[0] != "/"
            and written.sizes[f"{SESSIONS}/{written.key[:32]}"] > rules.max_owned
        ):
            return True
        return written.sizes[SESSIONS] > rules.max_sessions

    def is_expiry_due(self, written: Draft) -> bool:
        """Whether this write must remove a batch of expired sessions.

        A mass expiry must not slow down every call until it is cleared. So in a long backlog, a
        new session pays for two removals, which outpaces creation, and other writes for far fewer.
        """
        shard = written.shard
        if self._now() <= self._next_expiry[shard]:
            return False
        if self._full_batches[shard] < _LONG_BACKLOG:
            return True
        is_new = written.head.created_at == written.saved_at
        owed = self._removals_owed[shard] + (2 if is_new else 1 / BATCH)
        self._removals_owed[shard] = owed % BATCH
        return owed >= BATCH

    def caps_passed(self, written: Draft) -> list[Excess]:
        rules, sizes = self._namespace.rules, written.sizes
        passed = []
        tag = written.key.partition("/")[0]
        if tag and (size := sizes.get(group_of(SESSIONS, tag), HUGE)) > rules.max_owned:
            passed.append(Excess(written, tag, rules.max_owned, size, next(self._moments)))
        if (size := sizes.get(SESSIONS, HUGE)) > rules.max_sessions:
            passed.append(Excess(written, None, rules.max_sessions, size, next(self._moments)))
        return passed

    def end(
        self, draft: Draft, reason: Reason, removed: list[Removed], *, as_upkeep: bool = False
    ) -> Step[bool]:
        """Turn a session into the record of its ending, unless somebody else has changed it."""
        head, last_state = draft.head, draft.parts.get(STATE)
        draft.start_from(draft.record, draft.is_current)
        if head.ending:  # Only a damaged index still lists it, and writing it mends that.
            return (yield from self._records.save(draft, as_upkeep=as_upkeep))
        draft.head = head.ended(reason)
        draft.drop_all = True
        has_ended = yield from self._records.save(
            draft, now=self._now(), read=self._read, totals={reason.value: 1}, as_upkeep=as_upkeep
        )
        if has_ended:
            if last_state is None:
                state = (draft.found or {}).get(STATE)
            else:
                state = self._records.cipher.seal(last_state, draft.key, head.uid, STATE)
            removed.append(Removed(head.key, draft.key, head.uid, reason, head.has_state, state))
            self._note_endings(draft)
        return has_ended

    def _note_endings(self, written: Draft) -> None:
        if written.sizes.get(ENDED, 0) > self._namespace.rules.max_endings:
            self.too_many_endings[written.shard] = written.sizes[ENDED]

    def forget_endings(self) -> Step[None]:
        """Remove the oldest endings beyond those that are remembered."""
        try:
            shard, size = self.too_many_endings.popitem()
        except KeyError:
            return
        most = self._namespace.rules.max_endings
        oldest = yield "scan", (shard, (ENDED,), "oldest", None, min(size - most, 16 * BATCH))
        # Read afterwards, as for an eviction: another writer may have removed the excess.
        size = (yield "counters", (shard, (ENDED,)))[ENDED]
        excess = _drafts(shard, oldest[: max(size - most, 0)])
        yield from together(map(self._records.remove, excess))

    def expire_due(self, shard: str, removed: list[Removed]) -> Step[None]:
        """What a write does about expired sessions, and now and then about dead holders."""
        now = self._now()
        interval = min(self._namespace.rules.ttl, _LOOK_AT_LEAST_EVERY)
        if abs(now - self._checked_at[shard]) >= interval:
            self._checked_at[shard] = now
            yield from self._namespace.check_again()
            cursor = self._held_cursor.get(shard)
            self._held_cursor[shard] = yield from self.free_abandoned(shard, None, cursor)
        # Set first, so that writes during the look can lower it.
        self._next_expiry[shard] = now + interval
        earliest = yield from self._earliest(shard, None, BATCH + 1)
        expired = self._expired_among(earliest)[:BATCH]
        self._full_batches[shard] = self._full_batches[shard] + 1 if len(expired) == BATCH else 0
        deadlines = [self._namespace.rules.deadline(each.head) for each in earliest[len(expired) :]]
        self._next_expiry[shard] = min([self._next_expiry[shard], *deadlines])
        yield from self._end_all(expired, Reason.EXPIRED, removed)

    def expire(self, shard: str, tag: str | None, removed: list[Removed]) -> Step[bool]:
        """Remove a batch of one owner's expired sessions, or with `None` of everybody's."""
        limit = BATCH if self._read else 8 * BATCH
        expired = self._expired_among((yield from self._earliest(shard, tag, limit)))
        yield from self._end_all(expired[:limit], Reason.EXPIRED, removed)
        return bool(expired)

    def evict(self, excess: Excess, removed: list[Removed]) -> Step[bool]:
        """Remove a batch of the sessions beyond a cap. Return whether there may be more.

        A store's writers take turns at this, and one who reaches the cap does so for all who wait.
        """
        shard = excess.written.shard
        tag, began_at = self._last_settled.get(shard, (None, -1))
        if tag == excess.tag and began_at > excess.found_at:
            return False
        began_at = next(self._moments)
        size = yield from self._evict_batch(excess, removed)
        if size is None:
            return False
        excess.size = size
        if size <= excess.cap:
            self._last_settled[shard] = excess.tag, began_at
        return size > excess.cap

    def _evict_batch(self, excess: Excess, removed: list[Removed]) -> Step[int | None]:
        """Return the size afterwards, or `None` if this writer may evict nothing more.

        The size is read after the candidates. Whoever else evicts meanwhile takes the same ones,
        so racing writers never remove more than is in excess.
        """
        written, tag, cap, size = excess.written, excess.tag, excess.cap, excess.size
        shard, limit = written.shard, min(size - cap, BATCH)
        free = (group_of(IDLE, tag), group_of(TIMED, tag))
        if monotonic() < self._all_held_until:  # One small look shows whether that is still so.
            first = yield "scan", (shard, free, "oldest", None, 1)
            if not first or first[0].key == written.key:
                return None
        looks: list[Step[Any]] = [
            self._abandoned(shard, tag, None if tag else self._held_cursor.get(shard)),
            self._earliest(shard, tag, limit),
            call("scan", shard, free, "oldest", None, limit),
            self._recent_owners(shard, tag),
        ]
        (abandoned, cursor), earliest, oldest, recent_owners = yield from together(looks)
        if tag is None:
            self._held_cursor[shard] = cursor
        if abandoned:
            yield from together(map(self._save_in_place, abandoned))
            return size
        expired = self._expired_among(earliest)
        candidates = expired or _drafts(shard, oldest)
        if all(each.key == written.key for each in candidates):
            self._all_held_until = monotonic() + TRUST_AS_A_RULE
            return None
        counter = group_of(SESSIONS, tag)
        counters = [counter, *(group_of(SESSIONS, owner) for owner in recent_owners)]
        sizes: Mapping[str, int] = yield "counters", (shard, counters)
        size = sizes[counter]
        for owner in recent_owners:
            owned = sizes[group_of(SESSIONS, owner)]
            if (yield from self._evict_for(shard, owner, owned, removed)):
                return size
        if size <= cap:
            return size
        # Leaving out the written one must not move the next one up: another writer may evict it.
        victims = [each for each in candidates[: size - cap] if each.key != written.key]
        yield from self._end_all(victims, Reason.EXPIRED if expired else Reason.EVICTED, removed)
        return min((each.sizes.get(counter, size) for each in victims), default=None)

    def _recent_owners(self, shard: str, tag: str | None) -> Step[set[str]]:
        """The owners who may be above their own cap just now, if the cap is everybody's."""
        rules = self._namespace.rules
        if tag is not None or rules.max_owned > rules.max_sessions:
            return set()
        newest = yield "scan", (shard, (IDLE, TIMED, HELD), "newest", None, BATCH)
        return {record.key.partition("/")[0] for record in newest} - {""}

    def _evict_for(self, shard: str, tag: str, size: int, removed: list[Removed]) -> Step[bool]:
        """Do what an owner's writer is about to do, so that their excess costs nobody else.

        Return whether that owner has fewer sessions now.
        """
        cap, counter = self._namespace.rules.max_owned, group_of(SESSIONS, tag)
        if size <= cap:
            return False
        free = (group_of(IDLE, tag), group_of(TIMED, tag))
        oldest = yield "scan", (shard, free, "oldest", None, min(size - cap, BATCH) + 1)
        size_now: int = (yield "counters", (shard, (counter,)))[counter]
        # Never the last: it may be the one just written, which even its own writer leaves.
        victims = _drafts(shard, oldest[:-1][: max(size_now - cap, 0)])
        expired = self._expired_among(victims)
        yield from self._end_all(
            expired or victims, Reason.EXPIRED if expired else Reason.EVICTED, removed
        )
        return bool(victims) or size_now < size

    def free_abandoned(self, shard: str, tag: str | None, after: int | None) -> Step[int | None]:
        """Free a batch of sessions whose holders are dead. Return where to go on, if anywhere."""
        abandoned, cursor = yield from self._abandoned(shard, tag, after)
        yield from together(map(self._save_in_place, abandoned))
        return cursor

    def remove_prepared(self, shard: str) -> Step[bool]:
        """Remove a batch of what killed forks and restores left. Return whether there was any."""
        drafts = _drafts(shard, (yield "scan", (shard, (PREPARED,), "oldest", None, BATCH)))
        for each in drafts:
            yield from self._claims.drop_stale(each.head, each.key, 0)
        left = [each for each in drafts if not each.head.claims]
        return any((yield from together(map(self._records.remove, left))))

    def mend(self, records: Sequence[Record], removed: list[Removed]) -> Step[None]:
        """Judge each session by its head, for when the index was made for other lifetimes."""
        rules = self._namespace.rules
        shard_of = self._namespace.shard_of
        drafts = [Draft(shard_of(record.key), record.key, record, True) for record in records]
        expired = self._expired_among(each for each in drafts if not each.head.claims)
        misfiled = [
            draft
            for draft, record in zip(drafts, records, strict=True)
            if draft not in expired
            and not self._namespace.is_borrowing
            and rules.index_entry(draft.head) != (record.groups[0], record.time)
        ]
        yield from together(map(self._save_in_place, misfiled))
        yield from self._end_all(expired, Reason.EXPIRED, removed)

    def _abandoned(
        self, shard: str, tag: str | None, after: int | None
    ) -> Step[tuple[list[Draft], int | None]]:
        held = yield "scan", (shard, (group_of(HELD, tag),), "oldest", after, BATCH)
        drafts = _drafts(shard, held)
        asked: dict[bytes, bool] = {}
        for each in drafts:
            yield from self._claims.drop_stale(each.head, each.key, 0, asked)
        cursor = held[-1].sequence if len(held) == BATCH else None
        return [each for each in drafts if not each.head.claims], cursor

    def _save_in_place(self, draft: Draft) -> Step[bool]:
        if draft.head.pieces:
            _pieces.drop_unneeded(draft)
        self._next_expiry[draft.shard] = -math.inf
        return self._records.save(draft, as_upkeep=True)

    def _earliest(self, shard: str, tag: str | None, limit: int) -> Step[list[Draft]]:
        """The sessions that expire first, in that order."""
        scans = [
            call("scan", shard, (group_of(group, tag),), "earliest", None, limit)
            for group in (IDLE, TIMED)
        ]
        idle, timed = yield from together(scans)
        deadline = self._namespace.rules.deadline
        return sorted(_drafts(shard, idle + timed), key=lambda draft: deadline(draft.head))

    def _expired_among(self, drafts: Iterable[Draft]) -> list[Draft]:
        now, deadline = self._now(), self._namespace.rules.deadline
        return [draft for draft in drafts if now > deadline(draft.head)]

    def _end_all(self, drafts: list[Draft], reason: Reason, removed: list[Removed]) -> Step[None]:
        yield from together(self.end(each, reason, removed, as_upkeep=True) for each in drafts)


def _drafts(shard: str, records: Sequence[Record]) -> list[Draft]:
    return [Draft(shard, record.key, record, True) for record in records]
