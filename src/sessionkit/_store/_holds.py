"""Taking and releasing claims: the writing lock, read-only pins and named locks.

Callers of one store wait in a local line, and only the first of them asks the backend. There its stored claim
is its place in the line of all processes, so neither a local nor a remote waiter is starved.
"""

import threading
from contextlib import suppress
from itertools import count
from time import monotonic

from attrs import Factory, define

from .._errors import (
    BackendError,
    Reason,
    SessionBusy,
    SessionError,
    not_found,
    shorten,
    store_closed,
)
from .._system._forking import ForkAware, forks
from .._system._resuming import run
from .._system._ticker import Ticker
from ..backends._interface import READER, WRITER, Claim, Commit, Key, Opened, Removed, Tallies
from ._drivers import BLOCKING, Driver, Signal, current_task
from ._steps import Steps
from ._upkeep import Upkeep

_NOTHING = Commit({})
_serials = count()


@define(eq=False)
class Hold:
    claim: Claim
    name: str
    title: str | None  # A named lock's name, for messages.
    line: tuple[Key, str, str | None]
    thread: int
    task: object
    guest: int | None = None  # A thread that works on behalf of `task`.
    may_be_stored: bool = False
    signal: Signal | None = None
    failure: SessionError | None = None
    removed: list[Removed] = Factory(list)

    def describe(self) -> str:
        session = shorten(self.claim.key[1])
        return (
            f"Session {session}"
            if self.title is None
            else f"The lock {self.title!r} of session {session}"
        )

    def blocks(self, waiter: "Hold", io: Driver) -> bool:
        """Whether this hold cannot be released while that caller waits."""
        if self.thread == waiter.thread:
            return io.blocks or self.task is None or self.task is waiter.task
        return self.guest == waiter.thread


def _busy(hold: Hold) -> SessionBusy:
    return SessionBusy(
        f"{hold.describe()} is in use by another call. Try again when that call has finished."
    )


def _hopeless(first: Hold, hold: Hold) -> SessionBusy:
    if first.thread == hold.thread and first.task not in (None, hold.task):
        return SessionBusy(
            f"{hold.describe()} is held by a task of this event loop, which a blocking call would stop. "
            "Use `async with` or `store.aio`."
        )
    advice = "Use the Session that is open (see current_session()), or open it with readonly=True."
    return SessionBusy(
        f"{hold.describe()} is already held by this task or thread, which would wait for itself. "
        + (advice if hold.title is None else "Take the lock once.")
    )


class Holds(ForkAware):
    def __init__(self, steps: Steps, upkeep: Upkeep) -> None:
        self._steps = steps
        self._upkeep = upkeep
        self._retries = Ticker("releases", self._retry_releases, 0.25)
        self._after_fork_in_child()
        forks.add(self)

    def _after_fork_in_child(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[tuple[Key, str, str | None], list[Hold]] = {}
        self._holds: set[Hold] = set()
        self._abandoned: set[Claim] = set()  # Still stored, perhaps, because the backend failed.

    async def acquire(
        self, io: Driver, claim: Claim, name: str, timeout: float, title: str | None = None
    ) -> tuple[Hold, Opened]:
        """Hold a session under `name`, or raise and leave nothing behind."""
        claim.text = f"{name}/{self._steps.backend._holder}/{next(_serials)}"
        line = (claim.key, name, None if title is None else claim.uid)
        hold = Hold(claim, name, title, line, threading.get_ident(), current_task())
        deadline = monotonic() + timeout
        try:
            if signal := self._join(io, hold, timeout):
                await io.wait(signal, timeout)
                self._check_turn(hold)
            opened = await self._ask(io, hold, deadline)
            claim.uid = opened.uid
            if hold.removed and name == WRITER:  # `on_end` must wait until the lock is free.
                await self._upkeep.close_live_objects(io, hold.removed)
            elif hold.removed:
                await self._announce(io, hold)
        except BaseException as error:
            await self._withdraw(io, hold, error)
            raise
        return hold, opened

    async def release(self, io: Driver, hold: Hold, commit: Commit = _NOTHING) -> Tallies | Reason:
        """Commit and let go. Return the session's tallies if the commit added to them, or why it is gone."""
        if hold not in self._holds:
            self._steps.check_open()
            raise SessionError(
                "This block was opened before a fork and belongs to the parent. Open the session again."
            )
        steps = self._steps
        try:
            outcome, removed = await steps.run(
                io, steps.namespace.release, hold.claim, commit, firm=True
            )
        except BaseException as error:
            await self._withdraw(io, hold, error)
            raise
        self._leave(hold)
        if removed or hold.removed:
            hold.removed += removed
            await self._announce(io, hold)
        if outcome is None:
            raise SessionBusy(
                f"{hold.describe()} was lost while this call was paused or cut off from the backend, "
                "so its changes were not saved. Try the call again."
            )
        return outcome

    def _join(self, io: Driver, hold: Hold, timeout: float) -> Signal | None:
        """Get in line. Return what to wait for, unless it is this caller's turn."""
        with self._lock:
            self._holds.add(hold)
            if hold.name == READER:
                return None
            line = self._lines.setdefault(hold.line, [hold])
            if line[0] is hold:
                return None
            if line[0].blocks(hold, io):
                raise _hopeless(line[0], hold)
            if not timeout:
                raise _busy(hold)
            hold.signal = io.signal()
            # A caller that blocks its event loop goes before that loop's tasks, which could not take their turn.
            stalled = (place for place, other in enumerate(line) if other.thread == hold.thread)
            line.insert(next(stalled, len(line)) if io.blocks else len(line), hold)
            return hold.signal

    def _check_turn(self, hold: Hold) -> None:
        with self._lock:
            if hold.failure is not None:
                raise type(hold.failure)(*hold.failure.args)
            if self._lines[hold.line][0] is not hold:
                raise _busy(hold)

    async def _ask(self, io: Driver, hold: Hold, deadline: float) -> Opened:
        steps, claim = self._steps, hold.claim
        if self._abandoned:
            await self._release_abandoned(io, claim.key)
        started = now = monotonic()
        probe_at = started + 0.005
        while True:
            is_last = now >= deadline
            if probe := is_last or now >= probe_at:
                probe_at = now + 0.05
            hold.may_be_stored = True
            outcome, removed = await steps.run(
                io, steps.namespace.acquire, claim, not is_last, probe
            )
            hold.removed += removed
            if type(outcome) is Opened:
                return outcome
            if outcome is not None or is_last:
                hold.may_be_stored = False
                raise (
                    not_found(claim.key[1], outcome) if isinstance(outcome, Reason) else _busy(hold)
                )
            # The delay grows with the wait, so a hand-over is never late by more than a tenth of it.
            await io.wait(
                io.signal(), min(max((now - started) / 10, 0.0005), 0.025, deadline - now)
            )
            now = monotonic()

    async def _withdraw(self, io: Driver, hold: Hold, error: BaseException) -> None:
        outage = error if isinstance(error, BackendError) else None
        try:
            if hold.may_be_stored and not self._steps.is_closed:
                self._abandon(hold.claim, is_held=hold.claim.uid is not None)
                if outage is None:
                    with suppress(SessionError):
                        hold.removed += await self._release_claim(io, hold.claim)
                if self._abandoned:
                    self._retries.start()
        finally:
            self._leave(hold, outage)
        await self._announce(io, hold)

    def _leave(self, hold: Hold, outage: BackendError | None = None) -> None:
        with self._lock:
            self._holds.discard(hold)
            line = self._lines.get(hold.line)
            if line is None or hold not in line:
                return
            was_first = line[0] is hold
            line.remove(hold)
            while was_first and line:
                # Those who waited for a backend that is down fail together, not one timeout after another.
                line[0].failure = outage if hold.claim.uid is None else None
                if line[0].signal and line[0].signal.set() and line[0].failure is None:
                    break
                self._holds.discard(line.pop(0))
            if not line:
                del self._lines[hold.line]

    async def _announce(self, io: Driver, hold: Hold) -> None:
        removed, hold.removed = hold.removed, []
        await self._upkeep.after_removal(io, removed)

    def _abandon(self, claim: Claim, *, is_held: bool) -> None:
        # A long outage must not fill the memory. A failed first try leaves at most a lease, which lapses.
        if is_held or len(self._abandoned) < 1000:
            self._abandoned.add(claim)

    async def _release_claim(self, io: Driver, claim: Claim) -> list[Removed]:
        _, removed = await self._steps.run(
            io, self._steps.namespace.release, claim, _NOTHING, firm=True
        )
        self._abandoned.discard(claim)
        return removed

    async def _release_abandoned(self, io: Driver, key: Key | None) -> None:
        for claim in self._abandoned.copy():
            if key in (None, claim.key):
                await self._upkeep.after_removal(io, await self._release_claim(io, claim))

    def _retry_releases(self) -> bool:
        with suppress(SessionError):  # The call that failed has reported the cause.
            run(self._release_abandoned(BLOCKING, None))
        return bool(self._abandoned)

    def close(self) -> list[Removed]:
        """Turn the waiters away and free what is held. The store is closed already, so nothing is committed."""
        self._retries.stop()
        with self._lock:
            holds, self._holds, self._lines = self._holds, set(), {}
            for hold in holds:
                hold.failure = store_closed()
                if hold.signal:
                    hold.signal.set()
        removed = [hold.removed.pop() for hold in holds for _ in hold.removed[:]]
        with suppress(
            SessionError
        ):  # What cannot be freed now lapses with the connection or the lease.
            for claim in (*(hold.claim for hold in holds if hold.may_be_stored), *self._abandoned):
                removed += self._steps.namespace.release(claim, _NOTHING, self._steps.now())[1]
        return removed
