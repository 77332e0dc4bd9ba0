"""Keeping a namespace within its bounds: look at the oldest, look at the count, end the excess.

The count is read after the candidates, and each is ended only if it is unchanged. So writers who
race take the same ones, and never remove more than is in excess.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from itertools import count
from operator import attrgetter

from attrs import define

from .._errors import Reason, SessionError
from ..backends._interface import Call, Record
from . import _rules
from ._bounds import HUGE, NEVER
from ._drivers import Driver
from ._head import (
    ENDED,
    HELD,
    IDLE,
    PREPARED,
    SESSIONS,
    STORE_TTL,
    TIMED,
    Draft,
    Ending,
    Removed,
    counter_of,
    groups_of,
    head_of,
    tag_of,
)
from ._namespace import META
from ._reads import PAGE, Reads
from ._records import Records, index_entry

log = logging.getLogger("sessionkit")

Announce = Callable[[Driver, Sequence[Removed]], Awaitable[None]]

# Enough to outpace creation, and few enough that a write after a mass expiry stays quick.
BATCH = 16
# Other processes may write sessions that expire sooner than any that this one knows of.
_LOOK_AT_LEAST_EVERY = 60_000_000  # Microseconds.
# After this many full batches in a row, writes remove expired sessions at a slower pace.
_LONG_BACKLOG = 8


@define
class _Pace:
    """What a store remembers of its looks at one shard."""

    next_look: int = -NEVER  # No session is known to expire before this.
    full_batches: int = 0
    removals_owed: float = 0
    held_after: int | None = None  # Where the look for dead holders goes on.
    settled: tuple[str | None, int] = (None, -1)  # Whose cap a look last reached, and when.


@define
class _Look:
    expired: list[Draft]
    next_expiry: int
    held: list[Draft]  # A page of them, with only the claims that count.
    is_complete: bool  # Whether those are all.
    old_endings: list[Record]
    counters: Mapping[str, int]
    oldest: list[list[Record]]  # A list for each of `groups_of`.

    @property
    def abandoned(self) -> list[Draft]:
        return [draft for draft in self.held if not draft.head.claims]


class Trimming:
    """`tag` is one owner's, or `None` for everybody's sessions."""

    def __init__(self, records: Records, reads: Reads, announce: Announce) -> None:
        self._records = records
        self._reads = reads
        self._namespace = records.namespace
        self._announce = announce
        self._moments = count()
        self.forget_all()

    def forget_all(self) -> None:
        self._paces = {shard: _Pace() for shard in self._namespace.shards}

    def is_needed(self, written: Draft) -> bool:
        """Whether a write must be followed by a look at the bounds. Most need none."""
        pace, bounds, counters = self._paces[written.shard], written.bounds, written.counters
        if bounds.filing or written.head.ttl != STORE_TTL:
            pace.next_look = min(pace.next_look, written.head.deadline(bounds))
        return (
            not 0 <= pace.next_look - written.now <= _LOOK_AT_LEAST_EVERY
            or counters.get(SESSIONS, HUGE + 1) > bounds.max_sessions
            or counters.get(f"{SESSIONS}/{written.key[:32]}", 0) > bounds.max_owned
            or counters.get(ENDED, 0) > bounds.max_endings
        )

    def passes_a_cap(self, written: Draft) -> bool:
        """Whether a session must be evicted after this write. After a lost reply, one may."""
        is_full = written.counters.get(SESSIONS, HUGE + 1) > written.bounds.max_sessions
        return (is_full and written.bounds.evicts) or _owners_excess(written) > 0

    async def after(self, io: Driver, written: Draft, *, may_evict: bool) -> None:
        """What follows a write. That has succeeded, so a failure here is left to the next one."""
        shard, tag = written.shard, tag_of(written.key)
        try:
            if SESSIONS not in written.counters:  # They were lost with the reply.
                names = [SESSIONS, counter_of(SESSIONS, tag), ENDED]
                written.counters = await self._records.database.counters(io, shard, names)
            excess = written.counters[SESSIONS] - written.bounds.max_sessions
            if may_evict and self._is_expiry_due(written):
                excess -= await self._expire_in_passing(io, written)
            if may_evict:
                excess -= await self._evict(io, written, tag, _owners_excess(written))
            if may_evict and written.bounds.evicts and excess > 0:
                await self._evict(io, written, None, excess)
            elif written.counters.get(ENDED, 0) > written.bounds.max_endings:
                await self._end(io, shard, await self._look(io, shard, None, 1), [])
        except SessionError as error:
            log.warning("Removing old sessions failed, and the next write tries again: %s", error)

    def _is_expiry_due(self, written: Draft) -> bool:
        """A mass expiry must not slow down every call until it is cleared.

        So in a long backlog, a new session pays for two removals, which outpaces creation, and
        other writes for far fewer.
        """
        pace = self._paces[written.shard]
        if 0 <= pace.next_look - written.now <= _LOOK_AT_LEAST_EVERY:
            return False
        if pace.full_batches < _LONG_BACKLOG:
            return True
        owed = pace.removals_owed + (2 if _is_new(written) else 1 / BATCH)
        pace.removals_owed = owed % BATCH
        return owed >= BATCH

    async def _expire_in_passing(self, io: Driver, written: Draft) -> int:
        pace = self._paces[written.shard]
        # Set first, so that writes during the look can lower it.
        pace.next_look = written.now + min(written.bounds.ttl, _LOOK_AT_LEAST_EVERY)
        removed = await self.expire(io, written.shard, None)
        pace.full_batches = pace.full_batches + 1 if len(removed) == BATCH else 0
        await self._announce(io, removed)
        return len(removed)

    async def expire(
        self, io: Driver, shard: str, tag: str | None, limit: int = BATCH
    ) -> list[Removed]:
        """End a batch of expired sessions. The caller announces them."""
        look = await self._look(io, shard, tag, limit)
        while await self._free(io, look.abandoned):
            look = await self._look(io, shard, tag, limit)
        pace = self._paces[shard]
        pace.next_look = min(pace.next_look, look.next_expiry)
        return await self._end(io, shard, look, look.expired)

    async def _evict(self, io: Driver, written: Draft, tag: str | None, excess: int) -> int:
        """Bring one owner's sessions, or everybody's, down to their cap. Return how many went."""
        asked_at, total = next(self._moments), 0
        is_own = excess <= _is_new(written)  # Whether this write alone explains the excess.
        while excess > 0:
            work = self._evict_unless_settled(io, written, tag, excess, asked_at, is_own)
            name = f"evict {written.shard} {tag}"
            removed, excess = await self._records.in_turn(io.firm(), name, work)
            total += len(removed)
            is_own = False
            await self._announce(io, removed)
            if excess > 0:
                await io.pause()
        return total

    async def _evict_unless_settled(
        self, io: Driver, written: Draft, tag: str | None, excess: int, asked_at: int, is_own: bool
    ) -> tuple[list[Removed], int]:
        """A store's writers take turns, and one who reaches the cap does so for all who wait."""
        pace = self._paces[written.shard]
        if pace.settled[0] == tag and pace.settled[1] > asked_at:
            return [], 0
        if tag is None and not is_own:  # An owner who is passing their cap costs nobody else.
            for other in await self._owners_above_cap(io, written.shard):
                if removed := (await self._evict_batch(io, written, other, 1))[0]:
                    return removed, excess
        began_at = next(self._moments)
        removed, excess = await self._evict_batch(io, written, tag, min(excess, BATCH))
        if excess <= 0:
            pace.settled = tag, began_at
        return removed, excess

    async def _evict_batch(
        self, io: Driver, written: Draft, tag: str | None, limit: int
    ) -> tuple[list[Removed], int]:
        """Return the sessions that it has ended, and how many more can and should be."""
        for held in (BATCH, PAGE):
            look = await self._look(io, written.shard, tag, limit, held=held, with_oldest=True)
            if await self._free(io, look.abandoned):  # They may be older than the candidates.
                return [], limit
            bounds = self._namespace.bounds
            cap = bounds.max_sessions if tag is None else bounds.max_owned
            # A session whose first block may yet roll back must not cost another its place.
            provisional = sum(draft.head.is_provisional for draft in look.held)
            excess = look.counters[counter_of(SESSIONS, tag)] - provisional - cap
            victims = look.expired or self._victims(look, written, tag, excess)
            if look.is_complete or not victims or excess <= _is_new(written):
                break  # Else further such sessions may explain the excess.
        removed = await self._end(io, written.shard, look, victims)
        return removed, excess - len(removed) if victims else 0

    def _victims(self, look: _Look, written: Draft, tag: str | None, excess: int) -> list[Draft]:
        bounds = self._namespace.bounds
        if not bounds.evicts:  # It has just learnt so from the recorded bounds.
            return []
        oldest = sorted(
            (record for each in look.oldest for record in each), key=attrgetter("sequence")
        )
        # Sessions without an owner may push out no more of the others than one owner could.
        too_many = look.counters[counter_of(SESSIONS, "")] - bounds.max_owned
        if tag is None and too_many > 0:
            oldest = look.oldest[-1][:too_many]
        # Leaving out the written one must not move the next one up: another writer may evict it.
        chosen = [record for record in oldest[: max(excess, 0)] if record.key != written.key]
        victims = self._drafts(chosen[: max(map(len, look.oldest))])
        bound = "max_sessions" if tag is None else "max_sessions_per_owner"
        for draft in victims:
            if not draft.head.ending:  # Else only a damaged index lists it, and a write mends that.
                _rules.end(draft, Ending(Reason.EVICTED, draft.now, bound))
        return victims

    async def _owners_above_cap(self, io: Driver, shard: str) -> list[str]:
        """The tags of those among the owners who have written last."""
        bounds, database = self._namespace.bounds, self._records.database
        if bounds.max_owned > bounds.max_sessions:
            return []
        newest = await database.scan(io, shard, (IDLE, TIMED, HELD), "newest", None, BATCH)
        by_counter = {counter_of(SESSIONS, tag_of(record.key)): record for record in newest}
        counters = await database.counters(io, shard, list(by_counter)) if newest else {}
        above = [by_counter[name] for name, owned in counters.items() if owned > bounds.max_owned]
        return [tag_of(each.key) for each in above if bounds.evicts_for(head_of(each).key[0])]

    async def _look(
        self,
        io: Driver,
        shard: str,
        tag: str | None,
        limit: int,
        *,
        held: int = BATCH,
        with_oldest: bool = False,
    ) -> _Look:
        """All that trimming needs to know, in one round trip."""
        namespace, pace = self._namespace, self._paces[shard]
        idle, timed = groups_of(IDLE, tag), groups_of(TIMED, tag)
        held_after = pace.held_after if tag is None and held == BATCH else None
        counters = list({counter_of(SESSIONS, tag), counter_of(SESSIONS, ""), ENDED})
        calls: list[Call] = [
            ("scan", (shard, idle, "earliest", None, limit + 1)),
            ("scan", (shard, timed, "earliest", None, limit + 1)),
            ("scan", (shard, _held_groups(tag), "oldest", held_after, held)),
            ("scan", (shard, (ENDED,), "oldest", None, limit + 1)),
        ]
        if with_oldest:
            calls += [
                ("scan", (shard, free, "oldest", None, limit))
                for free in zip(idle, timed, strict=True)
            ]
        calls.append(("counters", (shard, counters)))
        if not namespace.has_config:  # It must end nothing by bounds that have been raised since.
            calls.append(("get", (namespace.stored_name, META, ())))
        answers = await self._records.database.together(io, calls)
        if not namespace.has_config and (meta := answers.pop()[0]):
            namespace.adopt(meta)
        by_idle, by_deadline, claimed, endings, *oldest, counted = answers
        if tag is None:
            pace.held_after = claimed[-1].sequence if len(claimed) == held else None
        bounds = namespace.bounds
        earliest = sorted(
            self._drafts(by_idle + by_deadline), key=lambda d: d.head.deadline(bounds)
        )
        expired = _expire(earliest[:limit])
        following = [draft.before.deadline(bounds) for draft in earliest[len(expired) :]]
        return _Look(
            expired=expired,
            next_expiry=min(following, default=NEVER),
            held=await self._with_living_claims(io, claimed, trust=1),
            is_complete=held_after is None and len(claimed) < held,
            old_endings=endings,
            counters=counted,
            oldest=oldest,
        )

    async def _end(self, io: Driver, shard: str, look: _Look, drafts: list[Draft]) -> list[Removed]:
        """Write these endings, and forget the oldest beyond those that are remembered."""
        too_many = look.counters[ENDED] + len(drafts) - self._namespace.bounds.max_endings
        old = [each for each in look.old_endings[: max(too_many, 0)] if PREPARED not in each.groups]
        written = await self._records.write_all(io, drafts, self._drafts(old))
        return [draft.ended for draft in written if draft.ended]

    async def _with_living_claims(
        self, io: Driver, held: list[Record], trust: float
    ) -> list[Draft]:
        drafts = self._drafts(held)
        await self._records.holds.drop_stale(io, [(each.key, each.head) for each in drafts], trust)
        return drafts

    async def _free(self, io: Driver, abandoned: list[Draft]) -> bool:
        """Write these records without their dead holders' claims. Return whether any was."""
        for draft in abandoned:
            draft.head.is_reserved = False
        written = await self._records.write_all(io, abandoned)
        return any(not draft.head.ending for draft in written)

    async def free_abandoned(self, io: Driver, shard: str, tag: str | None) -> None:
        """Free all sessions whose holders are dead, and all places that were reserved."""
        database, after = self._records.database, None
        while held := await database.scan(io, shard, _held_groups(tag), "oldest", after, 8 * BATCH):
            drafts = await self._with_living_claims(io, held, trust=0)
            await self._free(io, [draft for draft in drafts if not draft.head.claims])
            if len(held) < 8 * BATCH:
                return
            after = held[-1].sequence
            await io.pause()

    async def prune(self, io: Driver, tag: str | None, limit: int) -> int:
        """Remove all expired sessions, `limit` at a time, and return how many."""
        namespace, total = self._namespace, 0
        for shard in namespace.shards_of(tag):
            await self.free_abandoned(io, shard, tag)
        if namespace.is_misfiled:  # No index tells which have expired.
            async for page in self._reads.records(io, tag, size=4 * BATCH):
                total += await self._refile(io, [each for each in page if ENDED not in each.groups])
            if tag is None:
                database = self._records.database
                found = await namespace.look(io, database)
                await namespace.record(io, database, found, filed_for=namespace.bounds.filing)
        for shard in namespace.shards_of(tag):
            while removed := await self.expire(io, shard, tag, limit):
                total += len(removed)
                await self._announce(io, removed)
                await io.pause()
        return total

    async def _refile(self, io: Driver, sessions: list[Record]) -> int:
        drafts = self._drafts(sessions)
        _expire([draft for draft in drafts if not draft.head.claims])
        changed = [
            draft
            for draft, record in zip(drafts, sessions, strict=True)
            if index_entry(draft) != (tuple(record.groups), record.time)
        ]
        written = await self._records.write_all(io, changed)
        removed = [draft.ended for draft in written if draft.ended]
        await self._announce(io, removed)
        return len(removed)

    def _drafts(self, records: Iterable[Record]) -> list[Draft]:
        return [self._records.draft_of(record.key, record) for record in records]


def _held_groups(tag: str | None) -> list[str]:
    return groups_of(HELD, tag) + ([PREPARED] if tag is None else [])


def _owners_excess(written: Draft) -> int:
    """How many sessions the owner of this one has beyond a cap that evicts."""
    bounds, owner = written.bounds, written.head.key[0]
    excess = written.counters.get(counter_of(SESSIONS, tag_of(written.key)), 0) - bounds.max_owned
    return excess if owner and excess > 0 and bounds.evicts_for(owner) else 0


def _is_new(written: Draft) -> bool:
    return written.before.uid != written.head.uid or written.before.is_provisional


def _expire(drafts: list[Draft]) -> list[Draft]:
    """Make an ending of each of these that has expired, and return those."""
    expired = [draft for draft in drafts if draft.is_overdue]
    for draft in expired:
        if not draft.head.ending:  # Else only a damaged index lists it, and a write mends that.
            _rules.end(draft, draft.head.expiry(draft.bounds))
    return expired
