"""Threads that run blocking work for event loops.

`ThreadPoolExecutor` would do, but its futures and semaphores cost as much as a SQLite write.
"""

import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue

Job = tuple[Callable[[], object], Callable[[], object]]


def _serve(jobs: "SimpleQueue[Job | None]", unfinished: list[None]) -> None:
    while job := jobs.get():
        work, announce = job
        work()
        unfinished.pop()  # Before the caller hears, so that its next job finds this thread free.
        announce()
        del job, work, announce
    jobs.put(None)


class Workers:
    """Up to `limit` threads, started when needed. They end with `stop`, or with this object."""

    def __init__(self, limit: int) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._unfinished: list[None] = []  # A counter that the threads can lower without a lock.
        self._threads, self._limit = 0, limit
        self._lock = threading.Lock()
        self._stop = weakref.finalize(self, self._jobs.put, None)
        self._stop.atexit = False

    def submit(self, work: Callable[[], object], announce: Callable[[], object]) -> None:
        """Call `work`, which must not raise, and then `announce`. Raises `RuntimeError` if no thread can."""
        with self._lock:
            if not self._stop.alive:
                raise RuntimeError("The workers have stopped.")
            if self._threads <= len(self._unfinished) and self._threads < self._limit:
                arguments = (self._jobs, self._unfinished)
                threading.Thread(
                    target=_serve, args=arguments, name="sessionkit", daemon=True
                ).start()
                self._threads += 1
            self._unfinished.append(None)
            self._jobs.put((work, announce))

    def stop(self) -> None:
        with self._lock:
            self._stop()
