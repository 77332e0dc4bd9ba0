"""The callers of one store that hold a session's locks or wait for them, and whose claims count.

Callers wait in a local line, and only the first of them asks the backend. There its claim is its
place in the line of all processes, so neither a local nor a remote waiter is starved. Readers never
wait, and those of one store share a claim.

Another holder's claim counts while the backend says that it is alive. One of our own counts while a
hold wants it, so a claim that a failed release left behind goes with the next write.
"""

import math
import os
import threading
from collections import OrderedDict
from collections.abc import Iterable
from contextvars import ContextVar
from time import monotonic

from .._errors import SessionBusy, shorten, store_closed
from .._system._forking import forks
from .._system._ticker import Ticker
from ._database import Database
from ._draft import Removed
from ._drivers import BLOCKING, Driver, Signal, current_task, run
from ._head import READER, Claim, Head, Key, record_key

_MOST_HOLDERS_KNOWN = 1000
_TRUST = 0.05  # For how many seconds the answer that a holder is alive is used again.


class Hold:
    """One caller's share of a claim, from asking for it until letting go."""

    create = False  # Whether a missing session is started.
    uid: str | None = None  # If set, only that very session will do. Set once it is held.
    parts: tuple[str, ...] = ()  # To read when the claim is taken.
    is_upkeep = False  # Upkeep marks nothing active, and applies no bounds.
    title: str | None = None  # A named lock's name, for messages.

    claims: tuple[Claim, ...] = ()  # Those that it wants. A reader has two while it moves on.
    is_stored = False  # Whether the record may have a claim of this hold.
    passed_a_cap = False  # Whether it has started a session for which another must go.
    removed: tuple[Removed, ...] = ()  # Endings to announce once it has let go.
    signal: Signal | None = None

    def __init__(self, holds: "Holds", key: Key, name: str) -> None:
        self.key = key
        self.record_key = record_key(key)
        self.name = name
        self.holder = holds.holder
        self.thread = threading.get_ident()
        self.task = current_task()
        self._lock = holds.lock
        self._wanted = holds.wanted

    def want(self, claim: Claim) -> None:
        """It becomes the last of `claims`."""
        with self._lock:
            self.claims = (*filter(claim.__ne__, self.claims), claim)
            self._wanted.setdefault((self.record_key, claim), set()).add(self)

    def give_up(self, keep: int = 0) -> None:
        """Want no claim any more, but the last `keep`."""
        with self._lock:
            count = len(self.claims) - keep
            for claim in self.claims[:count]:
                place = (self.record_key, claim)
                sharing = self._wanted.get(place, set())
                sharing.discard(self)
                if not sharing:
                    self._wanted.pop(place, None)
            self.claims = self.claims[count:]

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
        self.lock = threading.Lock()
        self.all: set[Hold] = set()
        self.wanted: dict[tuple[str, Claim], set[Hold]] = {}  # By record key and claim.
        self.announce_at = -math.inf
        # By record key and the lock's name.
        self._first: dict[tuple[str, str], Hold] = {}
        self._waiting: dict[tuple[str, str], OrderedDict[Hold, None]] = {}
        self._seen_alive: dict[str, float] = {}

    def join(self, io: Driver, hold: Hold) -> Hold | None:
        """Get in line. Unless it is this caller's turn, return the hold whose turn it is."""
        if self._lease < math.inf:
            self._renewals.start()
        place = (hold.record_key, hold.name)
        with self.lock:
            self.all.add(hold)
            if hold.name == READER or (first := self._first.setdefault(place, hold)) is hold:
                return None
            if not first.is_orphaned:
                _refuse_endless_wait(io, first, hold)
            hold.signal = io.signal()
            waiting = self._waiting.setdefault(place, OrderedDict())
            waiting[hold] = None
            if io.blocks and hold.task:  # It has stopped its loop's tasks, so it goes before them.
                waiting.move_to_end(hold, last=False)
            return first

    def has_turn(self, hold: Hold) -> bool:
        with self.lock:
            return self._first.get((hold.record_key, hold.name)) is hold

    def leave(self, hold: Hold) -> None:
        """Step out of line, and wake the next. A second call only finishes the first one's work."""
        hold.give_up()
        place = (hold.record_key, hold.name)
        with self.lock:
            if (waiting := self._waiting.get(place)) is not None:
                waiting.pop(hold, None)
                while waiting and self._first.get(place) is hold:
                    following = next(iter(waiting))
                    if following.signal and following.signal.set():
                        self._first[place] = following
                    del waiting[following]
                if not waiting:
                    del self._waiting[place]
            if self._first.get(place) is hold:
                del self._first[place]
            self.all.discard(hold)

    async def drop_stale(
        self, io: Driver, heads: Iterable[tuple[str, Head]], trust: float = _TRUST
    ) -> None:
        """Take the claims that no longer count out of these heads, which come with their keys.

        A holder that was alive `trust` seconds ago is taken to be alive still.
        """
        others = {claim.holder for _, head in heads for claim in head.claims} - {self.holder}
        dead = await self._dead_among(io, others, trust) if others else others
        for key, head in heads:
            head.claims = tuple(
                claim
                for claim in head.claims
                if claim.holder not in dead
                and (claim.holder != self.holder or (key, claim) in self.wanted)
            )

    async def _dead_among(self, io: Driver, holders: set[str], trust: float) -> set[str]:
        now = monotonic()
        unknown = [each for each in holders if now - self._seen_alive.get(each, -math.inf) >= trust]
        calls = [("is_alive", (self._namespace, holder)) for holder in unknown]
        answers = await self._database.together(io, calls)
        if len(self._seen_alive) > _MOST_HOLDERS_KNOWN:
            self.distrust()
        dead = {holder for holder, is_alive in zip(unknown, answers, strict=True) if not is_alive}
        self._seen_alive |= {holder: -math.inf if holder in dead else now for holder in unknown}
        return dead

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
        if self.wanted:
            run(self.announce(BLOCKING))
        return bool(self.all)

    def close(self) -> set[Hold]:
        """Turn the waiters away, and return all holds."""
        self._is_closed = True
        self._renewals.stop()
        with self.lock:
            holds, self.all = self.all, set()
            self.wanted.clear()
            self._first.clear()
            self._waiting.clear()
        for hold in holds:
            if hold.signal is not None:
                hold.signal.set()
        return holds

    def free_claims(self) -> None:
        """Free all of this store's claims at once, by no longer being alive. This may block."""
        if self.announce_at > -math.inf:
            run(self._database.set_alive(BLOCKING, self._namespace, self.holder, False))
