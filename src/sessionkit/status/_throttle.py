"""Writes published statuses from a thread, so that no tool waits for a disk."""

import atexit
import logging
import threading
from collections.abc import Callable

from .._system._forking import forks
from .._system._ticker import Ticker
from ._status import Status, Withdrawal, stamped

log = logging.getLogger("sessionkit")

_TICK = 0.05  # Seconds. That is at once, for whoever watches a status line.
_with_work: set["Throttle"] = set()  # They must outlive their boards, until all is written.
_exiting = threading.Event()


class Throttle:
    def __init__(
        self, write: Callable[[Status], None], interval: float, clock: Callable[[], float]
    ) -> None:
        self._write, self._interval, self._clock = write, interval, clock
        self._is_failing = False
        self._ticker = Ticker("status", self.flush, _TICK)
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()
        self._writing = threading.Lock()  # Keeps an older value from landing after a newer one.
        self._waiting: dict[str, Status] = {}
        self._written: dict[str, tuple[float, Status]] = {}  # Within the last interval, and when.

    def offer(self, status: Status) -> None:
        try:
            with self._lock:
                self._waiting[status.session_id] = stamped(status, self._clock())
                _with_work.add(self)
            (self.flush if _exiting.is_set() else self._ticker.start)()
        except Exception as error:
            self._report(error)

    def flush(self) -> bool:
        """Write what is due, and say whether to look again."""
        with self._writing:
            for status in sorted(self._take_due(), key=lambda each: each.updated_at or 0):
                try:
                    self._write(status)
                    self._is_failing = False
                except Exception as error:
                    self._report(error)
        with self._lock:
            if not (self._waiting or self._written):
                _with_work.discard(self)
            return self in _with_work

    def _take_due(self) -> list[Status]:
        with self._lock:
            now = self._clock()
            for name, (at, _) in list(self._written.items()):
                if not 0 <= now - at < self._interval or _exiting.is_set():
                    del self._written[name]
            due = list(filter(self._is_due, self._waiting.values()))
            for status in due:
                self._written[status.session_id] = now, self._waiting.pop(status.session_id)
            return due

    def _is_due(self, status: Status) -> bool:
        _, last = self._written.get(status.session_id, (None, None))
        return last is None or last.alerts != status.alerts or isinstance(status, Withdrawal)

    def _report(self, error: Exception) -> None:
        if not self._is_failing:  # Once, not after every call.
            log.warning("Cannot write the status files: %s", error)
        self._is_failing = True


@atexit.register
def _flush_all() -> None:
    _exiting.set()
    for throttle in list(_with_work):
        throttle.flush()
