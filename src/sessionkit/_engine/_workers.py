"""The threads that run async callers' steps. Each takes all that is queued as one batch."""

import threading
from collections import deque
from collections.abc import Callable, Sequence
from queue import SimpleQueue
from typing import Any

from ..backends._interface import Call
from ._drivers import LoopSignal, wake_all
from ._steps import Running, Step, calls_of, resume_all

Perform = Callable[[Sequence[Call]], list[Any]]

_LARGEST_BATCH = 256


class _Thread(threading.local):
    kind = "t"  # "w" in a worker. Each kind takes turns on a key, but not with the other.


this_thread = _Thread()


class Job(Running):
    """A step for a worker. It brings `perform`, so that idle threads keep no backend alive."""

    __slots__ = ("done", "key", "perform")

    def __init__(self, step: Step[Any], key: str | None, perform: Perform) -> None:
        super().__init__(step)
        self.key = key
        self.perform = perform
        self.done = LoopSignal()


class Workers:
    """Up to `limit` threads, started when needed. Jobs with the same key run one after another."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self._ready: deque[Job] = deque()
        self._behind: dict[str, deque[Job] | None] = {}  # The jobs that wait for one of their key.
        self._wake_ups: SimpleQueue[bool] = SimpleQueue()
        self._threads = 0
        self._idle = 0
        self._is_waking = False  # Whether a thread is on its way to what is ready.
        self._is_stopped = False

    def submit(self, job: Job) -> None:
        """Raises `RuntimeError` if the workers have stopped, or a thread cannot be started."""
        with self._lock:
            if self._is_stopped:
                raise RuntimeError("The workers have stopped.")
            if job.key in self._behind:
                line = self._behind[job.key] = self._behind[job.key] or deque()
                line.append(job)
                return
            if not self._is_waking:
                self._wake_one()
            if job.key is not None:
                self._behind[job.key] = None
            self._ready.append(job)

    def stop(self) -> None:
        """End the threads once they have done what was submitted."""
        self._is_stopped = True
        for _ in range(self._limit):
            self._wake_ups.put(False)

    def _wake_one(self) -> None:
        if self._idle:
            self._idle -= 1
            self._wake_ups.put(True)
        elif self._threads < self._limit:
            threading.Thread(target=self._serve, name="sessionkit", daemon=True).start()
            self._threads += 1
        else:
            return
        self._is_waking = True

    def _serve(self) -> None:
        this_thread.kind = "w"
        self._work()
        while self._wake_ups.get():
            self._work()
        self._work()  # A job may have come in just as the workers were stopped.

    def _work(self) -> None:
        """Make one round trip after another, until nothing is left to do."""
        with self._lock:
            self._is_waking = False
        batch: list[Job] = []
        while True:
            finished = [job for job in batch if not job.call]
            batch = [job for job in batch if job.call]
            started = self._exchange(finished, len(batch))
            if finished:
                wake_all([job.done for job in finished])
            for job in started:
                job.resume()
            batch += started
            if not batch:
                return
            if waiting := [job for job in batch if job.call]:
                resume_all(waiting, waiting[0].perform(calls_of(waiting)))

    def _exchange(self, finished: list[Job], under_way: int) -> list[Job]:
        """Let the next job of each finished one's key go ahead, and take what is ready."""
        with self._lock:
            for job in finished:
                if job.key is None:
                    continue
                if line := self._behind[job.key]:
                    self._ready.append(line.popleft())
                else:
                    del self._behind[job.key]
            count = min(len(self._ready), _LARGEST_BATCH - under_way)
            # Counted before the callers hear, so that their next jobs need no further thread.
            self._idle += not (count or under_way)
            return [self._ready.popleft() for _ in range(count)]
