"""Sessions in this process's memory."""

import math
import threading
from bisect import bisect_left, insort
from collections import Counter, OrderedDict, deque
from collections.abc import Iterator, Sequence
from heapq import merge
from itertools import islice, takewhile
from operator import attrgetter

from attrs import define

from .._errors import Reason
from .._system._forking import forks
from ._interface import Backend, Bounds, Entry, Key, Namespace, Tallies, new_uid
from ._rules import Rules
from ._table import Row, Table

_age = attrgetter("last_active", "uid")


@define(eq=False)
class _Row(Row):
    # Containers are made on first use: an empty deque alone is over 600 bytes.
    state: bytes | None = None
    tallies: Tallies | None = None
    turns: deque[Entry] | None = None
    changes: deque[Entry] | None = None


class _MemoryTable(Table[_Row]):
    def __init__(self, backend: "MemoryBackend") -> None:
        self.reading = self.writing = backend._lock
        self.origin = new_uid()
        self.sessions = 0
        self.earliest = math.inf
        self._backend = backend
        self._recent: OrderedDict[Key, _Row] = OrderedDict()
        self._owned: dict[str, OrderedDict[Key, _Row]] = {}
        # Sessions by uid in the order of `last_active`, except for those written while the clock was
        # behind `_latest`. Those few stand in `_behind`, so that both stay sorted.
        self._on_time: OrderedDict[str, _Row] = OrderedDict()
        self._behind: list[_Row] = []
        self._latest = -math.inf
        self._endings: OrderedDict[Key, Reason] = OrderedDict()
        self._totals: Counter[Reason] = Counter()

    def is_alive(self, holder: str) -> bool:
        return holder == self._backend._holder  # Any other is the parent of a fork.

    def get(self, key: Key) -> _Row | None:
        return self._recent.get(key)

    def insert(self, key: Key, now: int) -> _Row:
        row = _Row(key, new_uid(), now, now)
        self._recent[key] = self._on_time[row.uid] = self._owned.setdefault(key[0], OrderedDict())[
            key
        ] = row
        self.sessions += 1
        self.earliest = min(self.earliest, now)
        return row

    def save(self, row: _Row, active_at: int | None) -> None:
        if active_at is None:
            return
        key = row.key
        self._recent.move_to_end(key)
        self._owned[key[0]].move_to_end(key)
        if active_at >= self._latest and row.uid in self._on_time:
            self._on_time.move_to_end(row.uid)
            self._latest = row.last_active = active_at
            return
        self._unlist(row)
        row.last_active = active_at
        if active_at >= self._latest:
            self._on_time[row.uid], self._latest = row, active_at
        else:
            insort(self._behind, row, key=_age)

    def _unlist(self, row: _Row) -> None:
        if self._on_time.pop(row.uid, None) is None:
            del self._behind[bisect_left(self._behind, _age(row), key=_age)]

    def remove(self, row: _Row, reason: Reason, endings: int) -> None:
        key, owned = row.key, self._owned[row.key[0]]
        del self._recent[key], owned[key]
        if not owned:
            del self._owned[key[0]]
        self._unlist(row)
        self.sessions -= 1
        self._totals[reason] += 1
        self._endings[key] = reason
        self._endings.move_to_end(key)
        while len(self._endings) > endings:
            self._endings.popitem(last=False)

    def ending(self, key: Key) -> Reason:
        return self._endings.get(key, Reason.UNKNOWN)

    def by_recency(self, owner: str | None, *, newest_first: bool) -> Iterator[_Row]:
        rows = (self._recent if owner is None else self._owned.get(owner, OrderedDict())).values()
        return reversed(rows) if newest_first else iter(rows)

    def idle_since(self, cutoff: int) -> Iterator[_Row]:
        oldest = [*islice(self._on_time.values(), 1), *self._behind[:1]]
        self.earliest = min((row.last_active for row in oldest), default=math.inf)
        if self.earliest >= cutoff:
            return iter(())
        return takewhile(
            lambda row: row.last_active < cutoff,
            merge(self._on_time.values(), self._behind, key=_age),
        )

    def owned(self, owner: str) -> int:
        return len(self._owned.get(owner, ()))

    def totals(self) -> tuple[int, int, int]:
        return (
            self._totals[Reason.EXPIRED],
            self._totals[Reason.EVICTED],
            self._totals[Reason.DELETED],
        )

    def stored(self, uids: Sequence[str]) -> dict[str, int]:
        behind = {row.uid: row for row in self._behind}
        return {
            uid: row.clears for uid in uids if (row := self._on_time.get(uid) or behind.get(uid))
        }

    def recorded_bounds(self) -> None:
        return None  # No other program can look at this data.

    def state(self, row: _Row) -> bytes | None:
        return row.state

    def set_state(self, row: _Row, state: bytes) -> None:
        row.state = state

    def tallies(self, row: _Row) -> Tallies:
        return row.tallies.copy() if row.tallies else {}

    def set_tallies(self, row: _Row, tallies: Tallies) -> None:
        row.tallies = tallies

    def turns(self, row: _Row, last: int) -> list[Entry]:
        return list(islice(reversed(row.turns or ()), last))[::-1]

    def push_turn(self, row: _Row, turn: Entry, chars: int) -> None:
        if row.turns is None:
            row.turns = deque()
        row.turns.append(turn)

    def pop_turn(self, row: _Row) -> int:
        assert row.turns
        question, answer, _ = row.turns.popleft()
        return len(question) + len(answer or "")

    def changes(self, row: _Row) -> list[Entry]:
        return list(row.changes or ())

    def push_changes(self, row: _Row, changes: Sequence[Entry], keep: int) -> None:
        if row.changes is None or row.changes.maxlen != (keep or None):
            row.changes = deque(row.changes or (), keep or None)
        row.changes.extend(changes)

    def clear_logs(self, row: _Row) -> None:
        row.turns = row.changes = None


class MemoryBackend(Backend):
    """Sessions that last as long as this object. Stores that are given the same object share them."""

    def __init__(self) -> None:
        super().__init__()
        self._lock = threading.Lock()
        self._tables: dict[str, _MemoryTable] = {}
        forks.add(self)

    def _before_fork(self) -> None:
        self._lock.acquire()

    def _after_fork_in_parent(self) -> None:
        self._lock.release()

    def _after_fork_in_child(self) -> None:
        super()._after_fork_in_child()
        self._lock.release()

    def _namespace(self, name: str, bounds: Bounds) -> Namespace:
        return Rules(self._tables.setdefault(name, _MemoryTable(self)), bounds)

    def _disconnect(self) -> None:
        """There is no connection, and the sessions stay for the next store."""
