"""A background thread that exists only while it has work."""

import logging
import threading
import weakref
from collections.abc import Callable

from ._forking import forks

log = logging.getLogger("sessionkit")


class Ticker:
    """Calls a method every `interval` seconds, until it returns False or its object is gone."""

    def __init__(self, name: str, method: Callable[[], bool], interval: float) -> None:
        self.interval = interval
        self._name = f"sessionkit-{name}"
        self._method = weakref.WeakMethod(method)
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        # Entered directly: a KeyboardInterrupt can fall inside a Condition's own `with` methods.
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._running = self._wanted = self._stopped = False

    def start(self) -> None:
        """Make sure that at least one more call comes."""
        if self._wanted and self._running:
            return
        with self._lock:
            self._wanted = True
            if not (self._running or self._stopped):
                try:
                    threading.Thread(target=self._run, name=self._name, daemon=True).start()
                except RuntimeError:  # The interpreter is exiting.
                    return
                self._running = True

    def hurry(self, interval: float) -> None:
        """Shorten the interval, for the wait that is under way too."""
        with self._lock:
            self.interval = min(self.interval, interval)
            self._changed.notify()

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._changed.notify()

    def _run(self) -> None:
        more = True
        while True:
            with self._lock:
                self._running = (more or self._wanted) and not self._stopped
                if not self._running:
                    return
                self._changed.wait(self.interval)
                self._wanted = False
            more = not self._stopped and self._tick()

    def _tick(self) -> bool:
        method = self._method()
        try:
            return method is not None and method()
        except Exception as error:
            if not self._stopped:  # Else its store was closed under it.
                log.warning("%s failed and will try again: %s", self._name, error)
            return True
