"""Expiry, trimming, eviction and claims, for every backend that runs in this process.

Redis must run its steps on the server, so `_lua/` says the same in Lua. The contract suite keeps the two alike.
"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Generic

from .._errors import Reason
from ._interface import (
    EXPIRY_BATCH,
    READER,
    Bounds,
    Census,
    Claim,
    Commit,
    Contents,
    Entry,
    Key,
    Namespace,
    Opened,
    Removed,
    Summary,
    Tallies,
)
from ._table import R, Row, Table


def _summary(row: Row) -> Summary:
    return Summary(row.key, row.created_at, row.last_active, row.turn_count)


def _without(claims: tuple[str, ...], claim: str) -> tuple[str, ...]:
    return () if claims == (claim,) else tuple(each for each in claims if each != claim)


class Rules(Namespace, Generic[R]):
    def __init__(self, table: Table[R], bounds: Bounds) -> None:
        self._table = table
        self._bounds = bounds
        # Copied out because the fields of a named tuple are slow to read.
        (
            self._max_sessions,
            self._max_turns,
            self._ttl,
            self._max_owned,
            self._max_changes,
            self._max_chars,
        ) = bounds

    def append(self, key: Key, turn: Entry, now: int) -> tuple[int, list[Removed]]:
        removed: list[Removed] = []
        with self._table.writing:
            row = self._find_for_writing(key, now, removed) or self._table.insert(key, now)
            self._add_turn(row, turn)
            self._settle(row, now, removed)
            return row.turn_count, removed

    def acquire(
        self, claim: Claim, queue: bool, probe: bool, now: int
    ) -> tuple[Opened | Reason | None, list[Removed]]:
        table, key = self._table, claim.key
        removed: list[Removed] = []
        with table.writing:
            row = self._find_for_writing(key, now, removed)
            is_new = row is None
            if row is None and claim.create:
                row = table.insert(key, now)
            elif row is None or claim.uid not in (None, row.uid):
                return table.ending(key), removed
            before = row.claims
            if claim.text not in before:
                row.claims = (*before, claim.text)
            if before and self._must_wait(row, claim.text, probe):
                if not queue:
                    row.claims = _without(row.claims, claim.text)
                if row.claims != before:
                    table.save(row, None)
                return None, removed
            self._settle(row, now, removed)
            state, tallies = (table.state(row), table.tallies(row)) if claim.load else (None, {})
            return Opened(
                row.uid, table.origin, row.created_at, is_new, row.clears, state, tallies
            ), removed

    def release(
        self, claim: Claim, commit: Commit, now: int
    ) -> tuple[Tallies | Reason | None, list[Removed]]:
        table, key = self._table, claim.key
        removed: list[Removed] = []
        with table.writing:
            row = table.get(key)
            if row is None or claim.uid not in (None, row.uid):
                return table.ending(key), removed
            if claim.text not in row.claims:
                return None, removed
            tallies = self._apply(row, commit)
            row.claims = _without(row.claims, claim.text)
            if commit.delete:
                self._remove(row, Reason.DELETED, removed)
            else:
                self._settle(row, now, removed)
            return tallies, removed

    def prune(self, owner: str | None, limit: int, now: int) -> tuple[int, list[Removed]]:
        removed: list[Removed] = []
        with self._table.writing:
            return self._remove_some(
                self._expired(owner, now), limit, Reason.EXPIRED, removed
            ), removed

    def read(self, key: Key, turns: int, changes: bool, state: bool, now: int) -> Contents | None:
        table = self._table
        with table.reading:
            row = table.get(key)
            if row is None or self._is_expired(row, now):
                return None
            last = min(turns, row.turn_count)
            return Contents(
                _summary(row),
                row.uid,
                row.next_turn,
                table.turns(row, last) if last else [],
                table.changes(row) if changes else [],
                table.tallies(row) if state else {},
                table.state(row) if state else None,
            )

    def listing(self, owner: str | None, limit: int, offset: int, now: int) -> list[Summary]:
        with self._table.reading:
            rows = (
                row
                for row in self._table.by_recency(owner, newest_first=True)
                if not self._is_expired(row, now)
            )
            return [_summary(row) for row in islice(rows, offset, offset + limit)]

    def census(self, owner: str | None, now: int) -> Census:
        table = self._table
        with table.reading:
            stored = table.sessions if owner is None else table.owned(owner)
            return Census(stored, sum(1 for _ in self._expired(owner, now)), *table.totals())

    def stored(self, uids: Sequence[str]) -> dict[str, int]:
        with self._table.reading:
            return self._table.stored(uids)

    def describe(self) -> tuple[str, Bounds] | None:
        with self._table.reading:
            bounds = self._table.recorded_bounds()
            return None if bounds is None else (self._table.origin, bounds)

    def _is_alive(self, claim: str) -> bool:
        return self._table.is_alive(claim.partition("/")[2].partition("/")[0])

    def _is_held(self, row: R) -> bool:
        return any(map(self._is_alive, row.claims))

    def _must_wait(self, row: R, claim: str, probe: bool) -> bool:
        """Whether a living claim with the same name is ahead. Drops the dead ones that it finds."""
        name = claim.partition("/")[0]
        if name == READER:
            return False
        for other in row.claims[: row.claims.index(claim)]:
            if other.partition("/")[0] == name:
                if not probe or self._is_alive(other):
                    return True
                row.claims = _without(row.claims, other)
        return False

    def _is_expired(self, row: R, now: int) -> bool:
        return 0 < self._ttl < now - row.last_active and not self._is_held(row)

    def _expired(self, owner: str | None, now: int) -> Iterator[R]:
        idle = self._table.idle_since(now - self._ttl) if self._ttl else ()
        return (row for row in idle if owner in (None, row.key[0]) and not self._is_held(row))

    def _find_for_writing(self, key: Key, now: int, removed: list[Removed]) -> R | None:
        row = self._table.get(key)
        if row is not None and self._is_expired(row, now):
            self._remove(row, Reason.EXPIRED, removed)
            return None
        return row

    def _apply(self, row: R, commit: Commit) -> Tallies:
        table = self._table
        if commit.clear:
            table.clear_logs(row)
            row.turn_count = row.chars = 0
            row.clears += 1
        if commit.state is not None:
            table.set_state(row, commit.state)
        for turn in commit.turns:
            self._add_turn(row, turn)
        if commit.changes:
            table.push_changes(row, commit.changes, self._max_changes)
        if not commit.tallies:
            return {}
        tallies = table.tallies(row)
        for name, amount in commit.tallies.items():
            tallies[name] = tallies.get(name, 0) + amount
        table.set_tallies(row, tallies)
        return tallies

    def _add_turn(self, row: R, turn: Entry) -> None:
        chars = len(turn[0]) + len(turn[1] or "")
        self._table.push_turn(row, turn, chars)
        row.next_turn += 1
        row.turn_count += 1
        row.chars += chars

    def _settle(self, row: R, now: int, removed: list[Removed]) -> None:
        """End a write: mark the session active and apply the bounds."""
        table = self._table
        while row.turn_count > 1 and (
            0 < self._max_turns < row.turn_count or 0 < self._max_chars < row.chars
        ):
            row.chars -= table.pop_turn(row)
            row.turn_count -= 1
        table.save(row, now if now > row.last_active else row.last_active)
        if 0 < self._ttl < now - table.earliest:
            self._remove_some(self._expired(None, now), EXPIRY_BATCH, Reason.EXPIRED, removed)
        owner = row.key[0]
        if owner and self._max_owned and (excess := table.owned(owner) - self._max_owned) > 0:
            self._make_room(owner, excess, row, now, removed)
        if 0 < self._max_sessions < table.sessions:
            self._make_room(None, table.sessions - self._max_sessions, row, now, removed)

    def _make_room(
        self, owner: str | None, excess: int, written: R, now: int, removed: list[Removed]
    ) -> None:
        excess -= self._remove_some(self._expired(owner, now), excess, Reason.EXPIRED, removed)
        oldest = self._table.by_recency(owner, newest_first=False)
        free = (row for row in oldest if row.uid != written.uid and not self._is_held(row))
        self._remove_some(free, excess, Reason.EVICTED, removed)

    def _remove_some(
        self, rows: Iterator[R], limit: int, reason: Reason, removed: list[Removed]
    ) -> int:
        chosen = list(islice(rows, limit))
        for row in chosen:
            self._remove(row, reason, removed)
        return len(chosen)

    def _remove(self, row: R, reason: Reason, removed: list[Removed]) -> None:
        removed.append(
            Removed(row.key, row.uid, self._table.origin, reason, self._table.state(row))
        )
        self._table.remove(row, reason, self._bounds.endings)
