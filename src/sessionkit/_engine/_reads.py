"""The calls that only look. For them, a session that has expired does not exist."""

from collections.abc import AsyncIterator, Iterable, Sequence

from attrs import define

from .._errors import Reason
from ..backends._interface import Record
from . import _logs, _tallies
from ._bounds import HUGE, NEVER
from ._drivers import Driver
from ._head import (
    ENDED,
    HELD,
    IDLE,
    SESSIONS,
    STATE,
    TIMED,
    Draft,
    Ending,
    Head,
    counter_of,
    damaged,
    groups_of,
    head_of,
)
from ._holds import Hold, lost
from ._logs import Entry
from ._records import Records
from ._tallies import Tallies

PAGE = 1000  # Records or parts in one call.
TOTALS = (Reason.EXPIRED.value, Reason.EVICTED.value, Reason.DELETED.value)
_CATCH_UPS = 5


@define
class Contents:
    head: Head
    turns: list[Entry]
    changes: list[Entry]
    tallies: Tallies
    state: bytes | None


class Reads:
    """`key` is a record's. `tag` is one owner's, or `None` for everybody's sessions."""

    def __init__(self, records: Records) -> None:
        self._records = records
        self._database = records.database
        self._namespace = records.namespace

    async def contents(
        self, io: Driver, key: str, turns: int = 0, *, changes: bool = False, state: bool = False
    ) -> Contents | None:
        """The last `turns` turns and, on request, the changes, and the state with the tallies."""

        head = self._records.guess(key, 0).head
        while True:
            expected = _logs.names(head, turns, changes)[:PAGE]
            draft = await self._records.load(io, key, [STATE] * state + expected)
            head = draft.head
            if head.ending or not await self._unexpired(io, [(key, head)]):
                return None
            if head.is_damaged and (turns or changes or state):
                raise damaged("record")
            parts = draft.opened_parts()
            missing = [name for name in _logs.names(head, turns, changes) if name not in parts]
            if await self._fetch_entries(io, draft, missing, parts):
                return Contents(
                    head,
                    _logs.entries(parts, _logs.turn_names(head, turns), "history"),
                    _logs.entries(parts, _logs.change_names(head), "change log") if changes else [],
                    _tallies.read(head, key, draft.cipher) if state else {},
                    head.state_in(parts) if state else None,
                )

    async def _fetch_entries(
        self, io: Driver, draft: Draft, names: list[str], parts: dict[str, bytes]
    ) -> bool:
        """Entries never change, so a later read will do. Return False if one has gone since."""
        oldest = (draft.head.first_turn, draft.head.first_change)
        for start in range(0, len(names), PAGE):
            page = names[start : start + PAGE]
            later = await self._records.load(io, draft.key, page)
            if later.head.uid != draft.head.uid:
                return False
            found = later.opened_parts()
            if (
                len(found) < len(page)
                and (later.head.first_turn, later.head.first_change) != oldest
            ):
                return False
            parts |= found
        return True

    async def parts(self, io: Driver, hold: Hold, names: Sequence[str]) -> Draft:
        """A held session with these parts. Raises if it has ended."""
        draft = await self._records.load(io, hold.record_key, names)
        if reason := draft.head.reason_for(hold.uid):
            raise draft.bounds.not_found(hold.key[1], reason)
        return draft

    async def kept_part(
        self, io: Driver, hold: Hold, name: str, what: str, prefix: bytes = b""
    ) -> bytes:
        """A part that can be missing only through damage, or if the hold was lost."""
        draft = await self.parts(io, hold, (name,))
        content = draft.opened_parts().get(name)
        if content is not None and content.startswith(prefix):
            return content
        is_held = any(claim in draft.head.claims for claim in hold.claims)
        raise damaged(what) if is_held else lost(hold)

    async def drafts(self, io: Driver, keys: Iterable[str]) -> list[Draft]:
        """The records under these keys, whether or not their sessions have expired."""
        keys = list(keys)
        calls = [("get", (self._namespace.shard_of(key), key, ())) for key in keys]
        found = await self._database.together(io, calls)
        return [self._records.draft_of(key, each[0]) for key, each in zip(keys, found, strict=True)]

    async def ending(self, io: Driver, key: str) -> Ending | None:
        """How the session has ended, also if it has expired and is not removed yet."""
        draft = await self._records.load(io, key)
        if draft.head.ending or await self._unexpired(io, [(key, draft.head)]):
            return draft.head.ending
        return draft.head.expiry(draft.bounds)

    async def records(
        self, io: Driver, tag: str | None, shards: list[str] | None = None, size: int = PAGE
    ) -> AsyncIterator[list[Record]]:
        """Pages of all records of sessions and endings. One that stays throughout comes once."""
        prefix = "" if tag is None else f"{tag}/"
        for shard in shards or self._namespace.shards_of(tag):
            after = prefix
            while after.startswith(prefix):
                if not (page := await self._database.walk(io, shard, after, size)):
                    break
                # What is in no group is not a session's.
                yield [each for each in page if each.groups and each.key.startswith(prefix)]
                after = page[-1].key
                await io.pause()

    async def live(self, io: Driver, records: Iterable[Record]) -> list[tuple[str, Head]]:
        """The keys and heads of those of these records that are live sessions."""
        sessions = [(each.key, head_of(each)) for each in records if ENDED not in each.groups]
        return await self._unexpired(io, sessions)

    async def _unexpired(
        self, io: Driver, sessions: list[tuple[str, Head]]
    ) -> list[tuple[str, Head]]:
        now, bounds = self._records.now(), self._namespace.bounds
        overdue = {key: head for key, head in sessions if now > head.deadline(bounds)}
        await self._records.holds.drop_stale(io, overdue.items(), trust=0)
        return [(key, head) for key, head in sessions if head.claims or key not in overdue]

    async def totals(
        self, io: Driver, tag: str | None, names: Sequence[str], shards: list[str] | None = None
    ) -> dict[str, int]:
        """These counters, added up over the shards, in one round trip."""
        own = [counter_of(name, tag) for name in names]
        calls = [("counters", (shard, own)) for shard in shards or self._namespace.shards_of(tag)]
        found = await self._database.together(io, calls)
        return {name: sum(each[counter_of(name, tag)] for each in found) for name in names}

    async def count(self, io: Driver, tag: str | None, shards: list[str] | None = None) -> int:
        """How many sessions are live."""
        total = 0
        for shard in shards or self._namespace.shards_of(tag):
            if self._namespace.is_misfiled:  # No index tells which have expired.
                async for page in self.records(io, tag, [shard]):
                    total += len(await self.live(io, page))
            else:
                unexpired = await self._count_by_index(io, shard, tag)
                total += max(unexpired - await self._count_abandoned(io, shard, tag), 0)
        return total

    async def _count_by_index(self, io: Driver, shard: str, tag: str | None) -> int:
        """Count the expired or the others, whichever are fewer: a database may walk them all."""
        now = self._records.now()
        cutoffs = dict.fromkeys(groups_of(TIMED, tag), now)
        cutoffs |= dict.fromkeys(
            groups_of(IDLE, tag), max(now - self._namespace.bounds.ttl, -NEVER)
        )
        expired = [(group, range(-NEVER, cutoff)) for group, cutoff in cutoffs.items()]
        others = [(group, range(cutoff, NEVER + 1)) for group, cutoff in cutoffs.items()]
        held = [(group, None) for group in groups_of(HELD, tag)]
        stored = (await self.totals(io, tag, [SESSIONS], [shard]))[SESSIONS]

        async def count(ranges: Sequence[tuple[str, range | None]], limit: int) -> int:
            calls = [("count", (shard, group, times, limit)) for group, times in ranges]
            return sum(await self._database.together(io, calls))

        limit = 128
        while True:
            if (found := await count(expired, limit)) < limit:
                return stored - found
            limit = min(16 * limit, HUGE)
            if (found := await count([*others, *held], limit)) < limit:
                return min(found, stored)
            limit = min(2 * limit, HUGE)

    async def _count_abandoned(self, io: Driver, shard: str, tag: str | None) -> int:
        """The sessions that have expired under a dead holder. They are the oldest held ones."""
        total, after, limit = 0, None, 8
        while True:
            page = await self._database.scan(
                io, shard, groups_of(HELD, tag), "oldest", after, limit
            )
            found = len(page) - len(await self.live(io, page))
            total += found
            if not found or len(page) < limit:
                return total
            after, limit = page[-1].sequence, min(4 * limit, PAGE)

    async def listing(self, io: Driver, tag: str | None, count: int) -> list[tuple[str, Head]]:
        """The keys and heads of the `count` most recently active sessions."""
        shards = self._namespace.shards_of(tag)
        listed: list[tuple[str, Head]] = []
        for shard in shards:
            found: dict[str, tuple[int, Head]] = {}
            newest_seen = 0
            # One page shows one moment. Between two, a session may be written and so move ahead of
            # both, which a further pass over just the newest finds.
            for _ in range(_CATCH_UPS):
                newest_seen, pages = await self._pass(io, shard, tag, count, newest_seen, found)
                if pages <= 1:
                    break
            listed += [(key, found[key][1]) for key in sorted(found, key=lambda k: -found[k][0])]
        if len(shards) > 1:  # Shards share no sequence, so their clocks must do.
            listed.sort(key=lambda each: -each[1].last_active)
        return listed[:count]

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
        after, newest, pages, added = None, down_to, 0, 0
        size = min(count, PAGE)
        is_counted = self._namespace.is_misfiled
        while added < count:
            page = await self._newest(io, shard, tag, after, size)
            pages += 1
            sequences = {each.key: each.sequence for each in page if each.sequence > down_to}
            newest = max([newest, *sequences.values()])
            live = await self.live(io, page[: len(sequences)])
            found |= {key: (sequences[key], head) for key, head in live}
            added += len(live)
            if len(sequences) < size:
                break
            if len(live) < size and not is_counted:
                # Knowing how many are live saves walking through all that have expired.
                is_counted = True
                count = min(count, await self.count(io, tag, [shard]))
            after, size = page[-1].sequence, min(4 * size, PAGE)
            await io.pause()
        return newest, pages

    async def _newest(
        self, io: Driver, shard: str, tag: str | None, after: int | None, limit: int
    ) -> list[Record]:
        """A page of sessions, expired ones included."""
        families = zip(*(groups_of(group, tag) for group in (IDLE, TIMED, HELD)), strict=True)
        calls = [("scan", (shard, groups, "newest", after, limit)) for groups in families]
        merged = [record for page in await self._database.together(io, calls) for record in page]
        return sorted(merged, key=lambda record: -record.sequence)[:limit]
