"""Runs steps on a backend for blocking and async callers, and rides out short failures."""

import math
import random
import threading
import weakref
from collections.abc import Callable, Sequence
from time import monotonic, sleep
from typing import Any

from .._errors import BackendError, SessionError
from .._system._forking import forks
from ..backends._interface import Backend, Busy, Call, Outcome, Unavailable
from ._drivers import Driver
from ._steps import TOGETHER, Resent, Step, T
from ._workers import Job, Workers

BUSY_PATIENCE = 10.0  # Seconds for which another process may keep the database busy.
OUTAGE_PATIENCE = 2.0  # Seconds for which a call that got no answer is sent again.


class Runner:
    """One for each backend object, however many stores share it."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.stores = 0
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._workers = Workers(self.backend.concurrency)
        self._stop_workers = weakref.finalize(self, self._workers.stop)
        self._stop_workers.atexit = False
        self._key_locks: dict[str, threading.Lock] = {}
        self._failed_at = -math.inf
        self._failure = ""

    def stop(self) -> None:
        self._stop_workers()

    async def run(
        self,
        io: Driver,
        start: Callable[..., Step[T]],
        *arguments: Any,
        key: str | None = None,
        firm: bool = False,
    ) -> T:
        """Run the step `start(*arguments)` to its end, even if the caller is cancelled.

        Steps with the same `key` take turns instead of spoiling each other's conditional writes.
        A `firm` step also keeps trying a busy database when cancelled.
        """
        busy_since = None
        while True:
            try:
                step = start(*arguments)
                if not self.backend.blocks:
                    return self.drive(step)
                if io.blocks:
                    return self._drive_in_turn(self._unless_failed(step, monotonic()), key)
                return await self._hand_over(io, self._unless_failed(step, monotonic()), key)
            except Busy:
                busy_since = busy_since or monotonic()
                if (waited := monotonic() - busy_since) > BUSY_PATIENCE:
                    raise
            # Long enough for the other process to get some work done, without a turn each time.
            pause = random.uniform(0.0005, min(0.0015 + waited / 10, 0.01))
            await (io.outlast if firm else io.wait)(io.signal(), pause)

    def drive(self, step: Step[T]) -> T:
        """Run a step in this thread."""
        try:
            name, arguments = next(step)
            answer: Any
            while True:
                try:
                    if name == TOGETHER:
                        answer = self._answers(*arguments)
                    else:
                        answer = getattr(self.backend, name)(*arguments)
                except Exception as error:
                    answer = self._mend([(name, arguments)], [error])[0]
                if isinstance(answer, Exception):
                    name, arguments = step.throw(answer)
                else:
                    name, arguments = step.send(answer)
        except StopIteration as finished:
            result: T = finished.value
            return result

    def _drive_in_turn(self, step: Step[T], key: str | None) -> T:
        if key is None:
            return self.drive(step)
        locks = self._key_locks
        while True:
            lock = locks.setdefault(key, threading.Lock())
            with lock:
                if locks.setdefault(key, lock) is lock:  # Else a newcomer has taken the turn.
                    try:
                        return self.drive(step)
                    finally:
                        del locks[key]

    async def _hand_over(self, io: Driver, step: Step[T], key: str | None) -> T:
        job = Job(step, key, self._answers)
        try:
            self._workers.submit(job)
        except RuntimeError:  # The store or the interpreter is shutting down.
            return self._drive_in_turn(step, key)
        await io.outlast(job.done)
        if job.error is not None:
            raise job.error
        result: T = job.result
        return result

    def _unless_failed(self, step: Step[T], asked_at: float) -> Step[T]:
        """Steps that queued behind an outage fail with it, not one timeout after another."""
        if self._failed_at > asked_at:
            raise BackendError(self._failure)
        return (yield from step)

    def _answers(self, calls: Sequence[Call]) -> list[Any]:
        """The result of each call, or its error as a value."""
        answers = self._send(calls)
        for answer in answers:
            if isinstance(answer, Exception):
                return self._mend(calls, answers)
        return answers

    def _send(self, calls: Sequence[Call]) -> list[Any]:
        try:
            if len(calls) > 1:
                return list(self.backend.run_together(calls))
            name, arguments = calls[0]
            return [getattr(self.backend, name)(*arguments)]
        except Exception as error:
            return [error] * len(calls)

    def _mend(self, calls: Sequence[Call], answers: list[Any]) -> list[Any]:
        """Send again what got no answer, and make every error one of ours."""
        in_doubt = [place for place, each in enumerate(answers) if isinstance(each, Unavailable)]
        unanswered = in_doubt
        started, pause = monotonic(), 0.0
        while unanswered and monotonic() - started < OUTAGE_PATIENCE:
            sleep(pause)
            pause = min(0.01 + 2 * pause, 0.25)
            again = self._send([calls[place] for place in unanswered])
            for place, answer in zip(unanswered, again, strict=True):
                answers[place] = answer
            unanswered = [
                place for place in unanswered if isinstance(answers[place], Unavailable | Busy)
            ]
        if unanswered:
            self._failure = str(answers[unanswered[0]])
            self._failed_at = monotonic()
        for place in in_doubt:
            answers[place] = _after_doubt(answers[place])
        return [self._as_ours(answer) for answer in answers]

    def _as_ours(self, answer: Any) -> Any:
        if isinstance(answer, SessionError) or not isinstance(answer, Exception):
            return answer
        error = BackendError(f"A call to {self.backend.location} failed: {answer!r}.")
        error.__cause__ = answer
        return error


def _after_doubt(answer: Any) -> Any:
    """A call that was sent twice may have run the first time, whatever the second answer says."""
    if isinstance(answer, Outcome):
        return Resent(answer.applied, answer.record, answer.parts, answer.counters)
    if isinstance(answer, BackendError):
        error = BackendError(*answer.args)
        error.__cause__ = answer.__cause__
        return error
    return answer


class _Runners:
    """Opens a backend for its first store, and closes it after its last."""

    def __init__(self) -> None:
        self._by_backend: weakref.WeakValueDictionary[int, Runner] = weakref.WeakValueDictionary()
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()

    def take(self, backend: Backend) -> Runner:
        with self._lock:
            runner = self._by_backend.get(id(backend))
            if runner is None:
                backend.open()
                runner = self._by_backend[id(backend)] = Runner(backend)
            runner.stores += 1
            return runner

    def give_back(self, runner: Runner) -> None:
        with self._lock:
            runner.stores -= 1
            if not runner.stores:
                del self._by_backend[id(runner.backend)]
                runner.stop()
                runner.backend.close()


_runners = _Runners()
take_runner = _runners.take
return_runner = _runners.give_back
