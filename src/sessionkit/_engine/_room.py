"""The bounds that refuse a write instead of evicting: quotas, bytes, and caps on request.

Counters cannot make a write conditional. So a new session first *reserves* its place, on the record
that it will replace, and starts only if sessions and reservations together are then within the cap.
Of two writers who race, at least one sees the other. Anybody may take a reservation back, since
that only makes its writer try again.
"""

import random
from typing import Any

from .._errors import BackendError, NoRoom, SessionError
from ._bounds import HUGE
from ._drivers import Driver
from ._head import BYTES, RESERVED, SESSIONS, Draft, counter_of, owner_tag, tag_of
from ._reads import Reads
from ._records import Records, Rule
from ._revisions import drop_one
from ._rules import finish
from ._trimming import Announce, Trimming

_TRIES_BEFORE_FREEING = 4  # Then the reservations in the way may be those of killed writers.


class _Unreserved(Exception):
    """There is room, and the session must reserve its place."""


class _Crowded(Exception):
    """There is room, but not for all who have reserved it."""


def _reserve(draft: Draft, is_reserved: bool) -> None:
    draft.head.is_reserved = is_reserved and draft.head.ending is not None
    draft.flush = False


class Room:
    def __init__(self, records: Records, reads: Reads, trimming: Trimming) -> None:
        self._records = records
        self._reads = reads
        self._trimming = trimming

    async def update(
        self,
        io: Driver,
        key: str,
        rule: Rule,
        arguments: tuple[Any, ...],
        deadline: float,
        announce: Announce,
    ) -> Draft:
        """Try an update until it fits, or no expired session can make room."""
        records, tries = self._records, 0
        is_reserved = False
        while True:
            try:
                return await records.update(
                    io, key, rule, arguments, deadline=deadline, check=self._check
                )
            except _Unreserved:
                is_reserved = await self._reserve(io, key, True)
            except _Crowded:
                is_reserved = await self._reserve(io, key, False)
                tries += 1
                await io.wait(io.signal(), random.uniform(0, min(0.001 * 2 ** min(tries, 10), 0.5)))
                if tries > _TRIES_BEFORE_FREEING:
                    await self._trimming.free_abandoned(io, records.namespace.shard_of(key), None)
            except NoRoom as refusal:
                is_reserved = is_reserved and await self._reserve(io, key, False)
                if not await self.make(io, tag_of(key) if refusal.is_own else None, announce):
                    raise

    async def make(self, io: Driver, tag: str | None, announce: Announce) -> bool:
        """End a batch of one owner's expired sessions, or anybody's. Return whether any went."""
        removed = []
        for shard in self._records.namespace.shards_of(tag):
            removed += await self._trimming.expire(io, shard, tag)
        await announce(io, removed)
        return bool(removed)

    async def _reserve(self, io: Driver, key: str, is_reserved: bool) -> bool:
        await self._records.update(io, key, _reserve, (is_reserved,))
        return is_reserved

    async def _check(self, io: Driver, draft: Draft) -> None:
        """Raise unless this write fits. One that shrinks or deletes always does."""
        before, head = draft.before, draft.head
        if before.ending and not head.ending:
            await self._check_sessions(io, draft)
        if head.ending or head.size <= before.size:
            return
        if head.content_size >= before.content_size:
            await self.check_bytes(io, head.key[0], head.size - before.size)
        elif await self._is_overdrawn(io, head.key[0]):  # Only its revisions grow, so they yield.
            while head.kept and head.size > before.size:
                drop_one(draft)
                finish(draft)

    async def _is_overdrawn(self, io: Driver, owner: str) -> bool:
        try:
            await self.check_bytes(io, owner, 0)
        except BackendError:
            raise
        except SessionError as error:  # Not even a quota function that fails stops a deletion.
            return isinstance(error, NoRoom)
        return False

    async def _check_sessions(self, io: Driver, draft: Draft) -> None:
        bounds, owner, tag = draft.bounds, draft.head.key[0], tag_of(draft.key)
        caps: dict[str | None, tuple[int, str]] = {}
        if quota := bounds.quota_of(owner):
            caps[tag] = quota.max_sessions or HUGE, "quota"
        elif owner and not bounds.evicts:
            caps[tag] = bounds.max_owned, "max_sessions_per_owner"
        if not bounds.evicts:
            caps[None] = bounds.max_sessions, "max_sessions"
        if not (caps := {scope: cap for scope, cap in caps.items() if cap[0] < HUGE}):
            return
        names = [counter_of(name, scope) for scope in caps for name in (SESSIONS, RESERVED)]
        counters = await self._records.database.counters(io, draft.shard, names)
        for scope, (cap, bound) in caps.items():
            if counters[counter_of(SESSIONS, scope)] >= cap:
                raise NoRoom.of(bound, cap, "sessions", is_own=scope is not None)
        if not draft.before.is_reserved:
            raise _Unreserved
        for scope, (cap, _) in caps.items():
            if counters[counter_of(SESSIONS, scope)] + counters[counter_of(RESERVED, scope)] > cap:
                raise _Crowded

    async def check_bytes(self, io: Driver, owner: str, growth: int) -> int:
        """Raise unless this owner may store so many more bytes. Return how many they may."""
        bounds = self._records.namespace.bounds
        quota = bounds.quota_of(owner)
        limits = [
            (owner_tag(owner), quota.max_bytes if quota else 0, "quota"),
            (None, bounds.config.max_total_bytes, "max_total_bytes"),
        ]
        free = HUGE
        for tag, limit, bound in limits:
            if limit:
                free = min(free, limit - (await self._reads.totals(io, tag, [BYTES]))[BYTES])
                if growth > free:
                    raise NoRoom.of(bound, limit, "bytes", is_own=tag is not None)
        return free
