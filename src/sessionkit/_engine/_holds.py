"""The callers of one store that hold a session's locks or wait for them, and whose claims count.

Callers wait in a local line, and only the first of them asks the backend. There its claim is its
place in the line of all processes, so neither a local nor a remote waiter is starved. Readers never
wait, and those of one store share a claim.

Another holder's claim counts while the backend says that it is alive. One of our own counts while a
hold wants it, so a claim that a failed release left behind goes with the next write.
"""

import asyncio
import math
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable
from contextvars import ContextVar
from time import monotonic
from typing import Any

from msgspec import Struct

from .._errors import SessionBusy, shorten, store_closed
from .._system._forking import forks
from .._system._ticker import Ticker
from ._database import Database
from ._drivers import BLOCKING, Driver, Signal, current_task, run
from ._head import READER, Claim, Head, Key, Removed, record_key

_NOBODY: "OrderedDict[Hold, None]" = OrderedDict()
_MOST_HOLDERS_KNOWN = 1000
_TRUST = 0.05  # For how many seconds the answer that a holder is alive is used again.


class Hold(Struct, eq=False):
    """One caller's share of a claim, from asking for it until letting go."""

    key: Key
    record_key: str
    name: str
    holder: str
    thread: int
    task: asyncio.Task[Any] | None

    create: bool = False  # Whether a missing session is started.
    parts: tuple[str, ...] = ()  # To read when the claim is taken.
    uid: str | None = None  # If set, only that very session will do. Set once it is held.
    is_upkeep: bool = False  # Upkeep marks nothing active, and applies no bounds.
    title: str | None = None  # A named lock's name, for messages.

    claims: tuple[Claim, ...] = ()  # Those that it wants. A reader has two while it moves on.
    is_stored: bool = False  # Whether the record may have a claim of this hold.
    passed_a_cap: bool = False  # Whether it has started a session for which another must go.
    removed: tuple[Removed, ...] = ()  # Endings to announce once it has let go.
    signal: Signal | None = None  # While it waits in line.

    @property
    def is_orphaned(self) -> bool:
        """Whether its event loop was closed, so that it can never let go."""
        return self.task is not None and self.task.get_loop().is_closed()

    def describe(self) -> str:
        session = shorten(self.key[1])
        if self.title is None:
            return f"Session {session}"
        return f"The lock {self.title!r} of session {session}"


# The hold of the call for which a thread runs a tool.
working_for: ContextVar[Hold | None] = ContextVar("sessionkit.working_for", default=None)


def busy(hold: Hold) -> SessionBusy:
    return SessionBusy(
        f"{hold.describe()} is in use by another call. Try again when that call has finished."
    )


def lost(hold: Hold) -> SessionBusy:
    return SessionBusy(
        f"{hold.describe()} was lost while this call was paused or cut off from the backend, "
        "so its changes were not saved. Try the call again."
    )


def _refuse_endless_wait(io: Driver, first: Hold, hold: Hold) -> None:
    is_same_thread = first.thread == hold.thread
    if is_same_thread and first.task not in (None, hold.task):
        if io.blocks:
            raise SessionBusy(
                f"{hold.describe()} is held by a task of this event loop, which a blocking call "
                "would stop. Use `async with` or `store.aio`."
            )
    elif is_same_thread or working_for.get() is first:
        advice = "Use the open Session (see current_session()), or open it with readonly=True."
        raise SessionBusy(
            f"{hold.describe()} is already held by this task or thread, which would wait for "
            f"itself. {advice if hold.title is None else 'Take the lock once.'}"
        )


class Holds:
    """All holds of one store, from its opening until it closes or the process forks."""

    def __init__(self, database: Database, namespace: str) -> None:
        self._database = database
        self._namespace = namespace
        self._is_closed = False
        self._lease = database.backend.lease or math.inf
        # A thread, so that the lease outlasts a blocked event loop.
        self._renewals = Ticker("lease", self._renew, self._lease / 4)
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self.holder = os.urandom(8).hex()
        self.announce_at = -math.inf
        self._lock = threading.Lock()
        # By record key and the lock's name. The first has its turn, and so has every reader.
        self._lines: dict[tuple[str, str], OrderedDict[Hold, None]] = {}
        self._seen_alive: dict[str, float] = {}

    def new(self, key: Key, name: str) -> Hold:
        """A hold of the calling thread and task, which is not yet in line."""
        return Hold(key, record_key(key), name, self.holder, threading.get_ident(), current_task())

    def __contains__(self, hold: Hold) -> bool:
        return hold in self._lines.get((hold.record_key, hold.name), ())

    def all(self) -> list[Hold]:
        with self._lock:
            return [hold for line in self._lines.values() for hold in line]

    def join(self, io: Driver, hold: Hold) -> Hold | None:
        """Get in line. Unless it is this caller's turn, return the hold whose turn it is."""
        if self._lease < math.inf:
            self._renewals.start()
        with self._lock:
            line = self._lines.setdefault((hold.record_key, hold.name), OrderedDict())
            if not line or hold.name == READER:
                line[hold] = None
                return None
            first = next(iter(line))
            if not first.is_orphaned:
                _refuse_endless_wait(io, first, hold)
            hold.signal = io.signal()
            line[hold] = None
            if io.blocks and hold.task:  # It has stopped its loop's tasks, so it goes before them.
                line.move_to_end(hold, last=False)
                line.move_to_end(first, last=False)
            return first

    def has_turn(self, hold: Hold) -> bool:
        with self._lock:
            return hold.signal is None

    def leave(self, hold: Hold) -> None:
        """Step out of line, and wake the next. A second call only finishes the first one's work."""
        place = (hold.record_key, hold.name)
        with self._lock:
            line = self._lines.get(place, _NOBODY)
            line.pop(hold, None)
            while line:
                first = next(iter(line))
                if first.signal is None or first.signal.set():
                    first.signal = None
                    return
                del line[first]  # Its loop is closed.
            self._lines.pop(place, None)

    def wants(self, key: str, claim: Claim) -> bool:
        """Whether a hold of this store needs that claim."""
        name = READER if claim.name[0] == READER else claim.name
        with self._lock:
            for hold in self._lines.get((key, name), ()):
                if claim in hold.claims:
                    return True
        return False

    async def drop_stale(
        self, io: Driver, heads: Iterable[tuple[str, Head]], trust: float = _TRUST
    ) -> None:
        """Take the claims that no longer count out of these heads, which come with their keys.

        A holder that was alive `trust` seconds ago is taken to be alive still.
        """
        others = {claim.holder for _, head in heads for claim in head.claims} - {self.holder}
        alive = await self._alive_among(io, others, trust)
        for key, head in heads:
            head.claims = tuple(
                claim for claim in head.claims if claim.holder in alive or self.wants(key, claim)
            )

    async def _alive_among(self, io: Driver, holders: set[str], trust: float) -> set[str]:
        if len(self._seen_alive) > _MOST_HOLDERS_KNOWN:
            self.distrust()
        now, seen = monotonic(), self._seen_alive
        unknown = [each for each in holders if now - seen.get(each, -math.inf) >= trust]
        calls = [("is_alive", (self._namespace, holder)) for holder in unknown]
        answers = await self._database.together(io, calls)
        dead = {holder for holder, is_alive in zip(unknown, answers, strict=True) if not is_alive}
        seen |= {holder: -math.inf if holder in dead else now for holder in unknown}
        return holders - dead

    def distrust(self) -> None:
        """Have the next update ask again whether the holders that it meets are alive."""
        self._seen_alive = {}

    async def announce(self, io: Driver) -> None:
        """Say that this holder is alive. No claim may be stored once `announce_at` has passed."""
        sent_at = monotonic()
        await self._database.set_alive(io, self._namespace, self.holder, True)
        self.announce_at = sent_at + self._lease / 2
        if self._is_closed:  # `close` may have come before this arrived.
            await self._database.set_alive(io, self._namespace, self.holder, False)
            raise store_closed()

    def _renew(self) -> bool:
        if self._lines and self.announce_at > -math.inf:
            run(self.announce(BLOCKING))
        return bool(self._lines)

    def close(self) -> list[Hold]:
        """Turn the waiters away, and return all holds."""
        self._is_closed = True
        self._renewals.stop()
        holds, self._lines = self.all(), {}
        for hold in holds:
            if signal := hold.signal:
                signal.set()
        return holds

    def free_claims(self) -> None:
        """Free all of this store's claims at once, by no longer being alive. This may block."""
        if self.announce_at > -math.inf:
            run(self._database.set_alive(BLOCKING, self._namespace, self.holder, False))
