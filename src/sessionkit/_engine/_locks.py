"""The callers of one store that hold a session's locks, or wait for them.

They wait in a local line, and only the first of them asks the backend. There its claim is its
place in the line of all processes, so neither a local nor a remote waiter is starved.
"""

import threading
from contextvars import ContextVar

from .._errors import BackendError, SessionBusy, SessionError, shorten, store_closed
from .._system._forking import forks
from ._claims import READER
from ._cleanup import Removed
from ._drivers import Driver, Signal, current_task
from ._head import Key, record_key


class Hold:
    """One caller's share of a claim, from asking for it until letting go."""

    create = False  # Whether a missing session is started.
    uid: bytes | None = None  # If set, only that very session will do. Set once it is held.
    parts: tuple[str, ...] = ()  # To read when the claim is taken.
    is_upkeep = False  # Upkeep marks nothing active, and applies no bounds.
    title: str | None = None  # A named lock's name, for messages.
    created: bytes | None = None  # The uid of the session that it has started.
    has_asked = False
    is_stored = False
    signal: Signal | None = None
    failure: SessionError | None = None

    def __init__(self, key: Key, name: bytes) -> None:
        self.key = key
        self.record_key = record_key(key)
        self.name = name
        self.thread = threading.get_ident()
        self.task = current_task()
        self.removed: list[Removed] = []  # The sessions that its writes have ended.

    def describe(self) -> str:
        session = shorten(self.key[1])
        if self.title is None:
            return f"Session {session}"
        return f"The lock {self.title!r} of session {session}"

    def stalls(self, waiter: "Hold", io: Driver) -> bool:
        """Whether this hold cannot be released while that caller waits."""
        if self.thread == waiter.thread:
            return io.blocks or self.task is None or self.task is waiter.task
        return working_for.get() is self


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


def _hopeless(first: Hold, hold: Hold) -> SessionBusy:
    if first.thread == hold.thread and first.task not in (None, hold.task):
        return SessionBusy(
            f"{hold.describe()} is held by a task of this event loop, which a blocking call would "
            "stop. Use `async with` or `store.aio`."
        )
    advice = "Use the Session that is open (see current_session()), or open it with readonly=True."
    return SessionBusy(
        f"{hold.describe()} is already held by this task or thread, which would wait for itself. "
        + (advice if hold.title is None else "Take the lock once.")
    )


class Lines:
    def __init__(self) -> None:
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._lines: dict[tuple[str, bytes], list[Hold]] = {}
        self.holds: set[Hold] = set()

    def join(self, io: Driver, hold: Hold, timeout: float) -> Signal | None:
        """Get in line. Return what to wait for, unless it is this caller's turn."""
        with self._lock:
            self.holds.add(hold)
            if hold.name == READER:
                return None
            line = self._lines.setdefault((hold.record_key, hold.name), [])
            if not line:
                line.append(hold)
                return None
            if line[0].stalls(hold, io):
                raise _hopeless(line[0], hold)
            if not timeout:
                raise busy(hold)
            hold.signal = io.signal()
            place = len(line)
            if io.blocks:  # It goes before its own loop's tasks, which could not take their turn.
                stopped = (at for at, other in enumerate(line) if other.thread == hold.thread)
                place = next(stopped, place)
            line.insert(place, hold)
            return hold.signal

    def check_turn(self, hold: Hold) -> None:
        with self._lock:
            if hold.failure is not None:
                raise type(hold.failure)(*hold.failure.args)
            if self._lines[hold.record_key, hold.name][0] is not hold:
                raise busy(hold)
            hold.signal = None  # It needs no more waking.

    def leave(self, hold: Hold, outage: BackendError | None = None) -> None:
        """Step out of line, and wake the next. A second call only finishes the first one's work.

        With an `outage`, those behind the first in line fail with it, not one after another.
        """
        with self._lock:
            line = self._lines.get((hold.record_key, hold.name), [])
            is_first = not line or line[0] is hold
            if hold in line:
                line.remove(hold)
            while line and line[0].signal is not None:
                line[0].failure = outage if is_first else None
                if line[0].signal.set() and line[0].failure is None:
                    break
                self.holds.discard(line.pop(0))
            if not line:
                self._lines.pop((hold.record_key, hold.name), None)
            self.holds.discard(hold)

    def close(self) -> set[Hold]:
        """Turn the waiters away, and return all holds."""
        with self._lock:
            holds = self.holds
            self.holds = set()
            self._lines = {}
            for hold in holds:
                hold.failure = store_closed()
                if hold.signal is not None:
                    hold.signal.set()
        return holds
