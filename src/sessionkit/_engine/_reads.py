"""The steps that only look. For them, a session that has expired does not exist."""

from collections.abc import Callable, Iterable, Sequence

from attrs import define

from .._errors import Reason
from ..backends._interface import Record
from . import _logs, _pieces, _tallies
from ._claims import READER, Claims, reader_name
from ._head import (
    ENDED,
    HELD,
    IDLE,
    SESSIONS,
    STATE,
    TIMED,
    Head,
    damaged,
    group_of,
    head_of,
)
from ._locks import Hold, lost
from ._logs import Entry
from ._namespace import META, Namespace
from ._records import Draft, Records
from ._rules import HUGE, NEVER
from ._steps import Step, call, together
from ._tallies import Tallies

PAGE = 1000  # Records or parts in one call.
TOTALS = (Reason.EXPIRED.value, Reason.EVICTED.value, Reason.DELETED.value)


@define
class Contents:
    head: Head
    turns: list[Entry]
    changes: list[Entry]
    tallies: Tallies
    state: bytes | None


@define
class Census:
    stored: int = 0  # Expired ones included.
    live: int | None = 0  # None if the index cannot tell.
    # Removals, for the whole namespace.
    expired: int = 0
    evicted: int = 0
    deleted: int = 0


class Reads:
    def __init__(
        self, namespace: Namespace, records: Records, claims: Claims, now: Callable[[], int]
    ) -> None:
        self._namespace = namespace
        self._records = records
        self._claims = claims
        self._now = now

    def whole(self, key: str) -> Step[Contents | None]:
        return self.contents(key, HUGE, changes=True, state=True)

    def contents(
        self, key: str, turns: int = 0, *, changes: bool = False, state: bool = False
    ) -> Step[Contents | None]:
        """The last `turns` turns and, on request, the changes, and the state with the tallies."""

        def log_names(head: Head) -> tuple[list[str], list[str]]:
            return _logs.turn_names(head, turns), _logs.change_names(head) if changes else []

        turn_names, change_names = log_names(self._records.guess(key).head)
        while True:
            names = [STATE] * state + (turn_names + change_names)[:PAGE]
            draft = yield from self._records.load(key, names)
            head = draft.head
            if head.ending or not (yield from self._is_live(head, key, {})):
                return None
            if head.is_damaged and (turns or changes or state):
                raise damaged("record")
            turn_names, change_names = log_names(head)
            parts = self._records.opened_parts(draft)
            missing = [name for name in turn_names + change_names if name not in parts]
            if (yield from self._fetch_entries(draft, missing, parts)):
                return Contents(
                    head,
                    [_logs.unpack_entry(parts.get(name, b""), "history") for name in turn_names],
                    [
                        _logs.unpack_entry(parts.get(name, b""), "change log")
                        for name in change_names
                    ],
                    _tallies.read(head, key, self._records.cipher) if state else {},
                    state_in(head, parts) if state else None,
                )

    def _fetch_entries(self, draft: Draft, names: list[str], parts: dict[str, bytes]) -> Step[bool]:
        """Entries never change, so a later read will do. Return False if one has gone since."""
        for start in range(0, len(names), PAGE):
            page = names[start : start + PAGE]
            later = yield from self._records.load(draft.key, page)
            if later.head.uid != draft.head.uid:
                return False
            found = self._records.opened_parts(later)
            is_trimmed = (later.head.first_turn, later.head.first_change) != (
                draft.head.first_turn,
                draft.head.first_change,
            )
            if len(found) < len(page) and is_trimmed:
                return False
            parts |= found
        return True

    def parts(self, hold: Hold, names: Sequence[str]) -> Step[dict[str, bytes]]:
        """Those of the named parts of a held session that exist."""
        draft = yield from self._records.load(hold.record_key, names)
        if reason := draft.head.reason_for(hold.uid):
            raise self._namespace.rules.not_found(hold.key[1], reason)
        return self._records.opened_parts(draft)

    def piece(self, hold: Hold, manifest: int, number: int, prefix: bytes) -> Step[bytes]:
        """A piece of the manifest that the hold has. It must begin with `prefix`."""
        name = _pieces.piece_name(number)
        draft = yield from self._records.load(hold.record_key, (name,))
        if reason := draft.head.reason_for(hold.uid):
            raise self._namespace.rules.not_found(hold.key[1], reason)
        content = self._records.opened_parts(draft).get(name)
        if content is not None and content.startswith(prefix):
            return content
        # A claim keeps the pieces of its manifest, so either the claim is gone or they are damaged.
        claim = reader_name(draft.head, manifest) if hold.name == READER else hold.name
        raise damaged("blob") if self._claims.has(draft.head, claim) else lost(hold)

    def heads(self, keys: Iterable[str]) -> Step[list[Head]]:
        """The heads under these record keys, whether or not their sessions have expired."""
        drafts = yield from together(map(self._records.load, keys))
        return [draft.head for draft in drafts]

    def newest(
        self, shard: str, tag: str | None, after: int | None, limit: int
    ) -> Step[list[Record]]:
        """A page of sessions, expired ones included. Those without an owner have no groups."""
        groups = [group_of(group, tag or None) for group in (IDLE, TIMED, HELD)]
        page: list[Record] = yield "scan", (shard, groups, "newest", after, limit)
        return page

    def walk(self, shard: str, tag: str | None, after: str, limit: int) -> Step[list[Record]]:
        """A page of the records of sessions and endings, in an order that no write changes."""
        prefix = "" if tag is None else f"{tag}/"
        page: list[Record] = yield "walk", (shard, after or prefix, limit)
        return [record for record in page if record.key.startswith(prefix) and record.key != META]

    def live(self, records: Iterable[Record]) -> Step[list[tuple[Record, Head]]]:
        asked: dict[bytes, bool] = {}
        found = []
        for record in records:
            head = head_of(record)
            if ENDED not in record.groups and (yield from self._is_live(head, record.key, asked)):
                found.append((record, head))
        return found

    def census(self, shard: str, tag: str | None) -> Step[Census]:
        own = group_of(SESSIONS, tag)
        counters = yield "counters", (shard, list({SESSIONS, own, *TOTALS}))
        stored, totals = counters[own], [counters[name] for name in TOTALS]
        if self._namespace.is_misfiled or (tag == "" and stored != counters[SESSIONS]):
            return Census(stored, None, *totals)
        live = yield from self._count_unexpired(shard, tag or None, stored)
        abandoned = yield from self._count_abandoned(shard, tag or None)
        return Census(stored, min(max(live - abandoned, 0), stored), *totals)

    def _count_unexpired(self, shard: str, tag: str | None, stored: int) -> Step[int]:
        """Count the expired or the others, whichever are fewer: a database may walk them all."""
        rules, now = self._namespace.rules, self._now()
        cutoffs = {group_of(each, tag): rules.expired_before(each, now) for each in (IDLE, TIMED)}
        expired = [(group, range(-NEVER, cutoff)) for group, cutoff in cutoffs.items()]
        others = [(group, range(cutoff, NEVER + 1)) for group, cutoff in cutoffs.items()]
        limit = 128
        while True:
            count = yield from _count(shard, expired, limit)
            if count < limit:
                return stored - count
            limit = min(16 * limit, HUGE)
            count = yield from _count(shard, [*others, (group_of(HELD, tag), None)], limit)
            if count < limit:
                return count
            limit = min(2 * limit, HUGE)

    def _count_abandoned(self, shard: str, tag: str | None) -> Step[int]:
        """The sessions that have expired under a dead holder. They are the oldest held ones."""
        total, after, limit = 0, None, 8
        while True:
            page = yield "scan", (shard, (group_of(HELD, tag),), "oldest", after, limit)
            found = len(page) - len((yield from self.live(page)))
            total += found
            if not found or len(page) < limit:
                return total
            after, limit = page[-1].sequence, min(4 * limit, PAGE)

    def _is_live(self, head: Head, key: str, asked: dict[bytes, bool]) -> Step[bool]:
        if self._now() <= self._namespace.rules.deadline(head):
            return True
        yield from self._claims.drop_stale(head, key, 0, asked)
        return bool(head.claims)


def state_in(head: Head, parts: dict[str, bytes]) -> bytes | None:
    """State that should be there and is not reads as damaged, not as fresh."""
    return parts.get(STATE, b"" if head.has_state else None)


def _count(shard: str, ranges: Sequence[tuple[str, range | None]], limit: int) -> Step[int]:
    counts = yield from together(call("count", shard, *each, limit) for each in ranges)
    return sum(counts)
