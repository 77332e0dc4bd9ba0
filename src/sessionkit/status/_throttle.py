"""Writes published statuses from a thread, so that no tool waits for a disk."""

import atexit
import logging
import math
import threading
from collections.abc import Callable
from contextlib import suppress

from .._system._forking import forks
from ._status import Status, Withdrawal, stamped

log = logging.getLogger("sessionkit")

_LONGEST_WAIT = (
    1.0  # Seconds. The clock may be a manual one, or be set, so the thread looks again this often.
)
_running: set["Throttle"] = set()


class _Slot:
    """A session that was published within the last interval."""

    def __init__(self) -> None:
        self.pending: Status | None = None
        self.alerts: dict[str, float] = {}
        self.written_at = -math.inf


class Throttle:
    def __init__(
        self, write: Callable[[Status], None], interval: float, clock: Callable[[], float]
    ) -> None:
        self._write, self._interval, self._clock = write, interval, clock
        self._is_failing = False
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()  # Entered directly, for the same reason as in `Ticker`.
        self._changed = threading.Condition(self._lock)
        self._writing = threading.Lock()  # Keeps an older value from landing after a newer one.
        self._slots: dict[str, _Slot] = {}
        self._due: dict[str, Status] = {}
        self._has_thread = False

    def offer(self, status: Status) -> None:
        try:
            now = self._clock()
            status = stamped(status, now)
            with self._lock:
                slot = self._slots.setdefault(status.session_id, _Slot())
                slot.pending = status
                if (
                    status.alerts != slot.alerts
                    or isinstance(status, Withdrawal)
                    or self._is_over(slot, now)
                ):
                    self._make_due(slot, status, now)
                    self._changed.notify()
                if not self._has_thread:
                    _running.add(self)
                    with suppress(RuntimeError):  # The interpreter is exiting.
                        threading.Thread(
                            target=self._run, name="sessionkit-status", daemon=True
                        ).start()
                        self._has_thread = True
            if not self._has_thread or _is_exiting:
                self.flush(everything=True)
        except Exception as error:
            self._report(error)

    def _is_over(self, slot: _Slot, now: float) -> bool:
        return not 0 <= now - slot.written_at < self._interval

    def _make_due(self, slot: _Slot, status: Status, now: float) -> None:
        self._due[status.session_id] = status
        slot.pending, slot.alerts, slot.written_at = None, status.alerts, now

    def flush(self, *, everything: bool = False) -> None:
        with self._writing:
            with self._lock:
                now = self._clock()
                for session_id, slot in list(self._slots.items()):
                    if everything or self._is_over(slot, now):
                        if slot.pending is None:
                            del self._slots[session_id]
                        else:
                            self._make_due(slot, slot.pending, now)
                due, self._due = self._due, {}
            for status in sorted(due.values(), key=lambda each: each.updated_at or 0):
                try:
                    self._write(status)
                    self._is_failing = False
                except Exception as error:
                    self._report(error)

    def _report(self, error: Exception) -> None:
        if not self._is_failing:  # Once, not after every call.
            log.warning("Cannot write the status files: %s", error)
        self._is_failing = True

    def _run(self) -> None:
        while True:
            self.flush()
            with self._lock:
                if not (self._slots or self._due):
                    self._has_thread = False
                    _running.discard(self)
                    return
                if not self._due:
                    next_at = min(slot.written_at for slot in self._slots.values()) + self._interval
                    self._changed.wait(min(max(next_at - self._clock(), 0.02), _LONGEST_WAIT))


_is_exiting = False


@atexit.register
def _flush_all() -> None:
    global _is_exiting
    _is_exiting = True
    for throttle in list(_running):
        throttle.flush(everything=True)
