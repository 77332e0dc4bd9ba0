"""A backend's methods as coroutines, for blocking and async callers, riding out short failures.

A blocking caller makes its call itself. An async caller's is queued, and a thread sends all that
have gathered as one pipeline or transaction. So each call gets cheaper as there are more callers.
"""

import random
import threading
import weakref
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from math import inf
from queue import Empty, SimpleQueue
from time import monotonic
from typing import Any, TypeVar

from msgspec import Struct

from .._errors import BackendError, SessionError
from .._system._forking import forks
from ..backends._interface import Backend, Busy, Call, Order, Outcome, Record, Unavailable, Write
from ._drivers import Driver, LoopSignal, wait_for_the_woken, wake_all

T = TypeVar("T")
Answer = Coroutine[Any, Any, T]

BUSY_PATIENCE = 10.0  # Seconds for which others may keep the database, or a record, busy.
OUTAGE_PATIENCE = 2.0  # Seconds for which a call that got no answer is sent again.
_LONG_SILENCE = 0.5  # Seconds.
_LARGEST_BATCH = 256


class Resent(Outcome):
    """The outcome of a `put` that was sent again, because its first reply was lost."""


class _Job(Struct):
    send: Callable[[Sequence[Call], float], list[Any]]  # So idle threads keep no backend alive.
    calls: Sequence[Call]
    asked_at: float
    done: LoopSignal
    answers: list[Any] = []  # A Struct copies its empty defaults.


class _Senders:
    """Up to `limit` threads, started when all others are busy."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._busy: set[int] = set()
        self._is_stopped = False

    def submit(self, job: _Job) -> None:
        """Raises `RuntimeError` if the store or the interpreter is shutting down."""
        with self._lock:
            if self._is_stopped:
                raise RuntimeError("The threads have stopped.")
            if len(self._busy) == self._threads < self._limit:
                threading.Thread(target=self._serve, name="sessionkit", daemon=True).start()
                self._threads += 1
            self._jobs.put(job)

    def stop(self) -> None:
        """End the threads once they have done what was submitted."""
        with self._lock:
            self._is_stopped = True
            self._jobs.put(None)

    def _serve(self) -> None:
        while self._send_batch():
            pass
        self._jobs.put(None)  # For the next thread.

    def _send_batch(self) -> bool:
        jobs: list[_Job] = []
        job = self._jobs.get()
        with suppress(Empty):
            while job is not None:
                jobs.append(job)
                if len(jobs) == _LARGEST_BATCH:
                    break
                job = self._jobs.get_nowait()
        if jobs:
            self._busy.add(threading.get_ident())
            calls = [call for each in jobs for call in each.calls]
            answers = iter(jobs[0].send(calls, jobs[-1].asked_at))
            for each in jobs:
                each.answers = [next(answers) for _ in each.calls]
            # Before the callers hear, so that their next calls need no further thread.
            self._busy.discard(threading.get_ident())
            wake_all([each.done for each in jobs])
            # Else callers fall into two crowds, and the one thread commits twice as often.
            if len(jobs) > 1 and self._limit == 1:
                wait_for_the_woken(jobs[-1].done.loop)
        return job is not None


class Database:
    """One for each backend object, however many stores share it. See `connect`."""

    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.stores = 0
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._senders = _Senders(self.backend.concurrency)
        self.stop = weakref.finalize(self, self._senders.stop)
        self.stop.atexit = False
        self.outage: tuple[float, str] | None = None  # Its time and message, until an answer comes.
        self._silent_since: float | None = None  # When the first call since the last answer began.

    def get(
        self, io: Driver, namespace: str, key: str, parts: Sequence[str] = ()
    ) -> Answer[tuple[Record | None, Mapping[str, bytes]]]:
        return self.call(io, "get", (namespace, key, parts))

    def put(self, io: Driver, namespace: str, write: Write) -> Answer[Outcome]:
        return self.call(io, "put", (namespace, write))

    def scan(
        self,
        io: Driver,
        namespace: str,
        groups: Sequence[str],
        order: Order,
        after: int | None,
        limit: int,
    ) -> Answer[list[Record]]:
        return self.call(io, "scan", (namespace, groups, order, after, limit))

    def walk(self, io: Driver, namespace: str, after: str, limit: int) -> Answer[list[Record]]:
        return self.call(io, "walk", (namespace, after, limit))

    def counters(
        self, io: Driver, namespace: str, names: Sequence[str]
    ) -> Answer[Mapping[str, int]]:
        return self.call(io, "counters", (namespace, names))

    def set_alive(self, io: Driver, namespace: str, holder: str, alive: bool) -> Answer[None]:
        return self.call(io, "set_alive", (namespace, holder, alive))

    async def call(
        self,
        io: Driver,
        name: str,
        arguments: tuple[Any, ...],
        deadline: float = inf,
        warning: str = "",
    ) -> Any:
        """Call a method of the backend. Once it is sent, not even a cancellation interrupts it.

        A busy database is tried until `deadline`, or else for `BUSY_PATIENCE`. The error of a call
        that may have run ends with `warning`.
        """
        asked_at = monotonic()
        if self.backend.blocks and not io.blocks:
            (answer,) = await self._exchange(io, [(name, arguments)], asked_at)
        else:
            self._silent_since = self._silent_since or asked_at
            try:
                answer = getattr(self.backend, name)(*arguments)
                self.outage = self._silent_since = None
            except Exception as error:
                answer = error
        if isinstance(answer, Exception):
            calls = [(name, arguments)]
            (answer,) = await self._mend(io, calls, [answer], asked_at, deadline, warning)
        return answer

    async def together(
        self, io: Driver, calls: Sequence[Call], deadline: float = inf, warning: str = ""
    ) -> list[Any]:
        """Make several calls in one round trip, in their order."""
        asked_at = monotonic()
        answers = await self._exchange(io, calls, asked_at) if calls else []
        for answer in answers:
            if isinstance(answer, Exception):
                return await self._mend(io, calls, answers, asked_at, deadline, warning)
        return answers

    def check_outage(self, since: float) -> None:
        """Callers who have waited behind an outage fail with it, not one timeout after another."""
        if (outage := self.outage) is not None and outage[0] > since:
            raise BackendError(outage[1])

    def check_silence(self) -> None:
        """For a caller whose time has run out: raise if the database is the likely cause."""
        if (since := self._silent_since) and (silence := monotonic() - since) > _LONG_SILENCE:
            raise BackendError(
                f"No answer has come from {self.backend.location} for {silence:.1f} seconds. "
                "Nothing was changed. Try again."
            )

    async def _exchange(self, io: Driver, calls: Sequence[Call], asked_at: float) -> list[Any]:
        self._silent_since = self._silent_since or asked_at
        if self.backend.blocks and not io.blocks:
            job = _Job(self._send, calls, asked_at, LoopSignal())
            try:
                self._senders.submit(job)
            except RuntimeError:
                return self._send(calls, asked_at)
            await io.outlast(job.done)
            return job.answers
        return self._send(calls, asked_at)

    def _send(self, calls: Sequence[Call], asked_at: float) -> list[Any]:
        """The result of each call, or its error as a value."""
        try:
            if self.outage:
                self.check_outage(asked_at)
            if len(calls) > 1:
                answers = list(self.backend.run_together(calls))
            else:
                answers = [getattr(self.backend, calls[0][0])(*calls[0][1])]
        except Exception as error:
            return [error] * len(calls)
        if not isinstance(answers[0], Exception):
            self.outage = self._silent_since = None
        return answers

    async def _mend(
        self,
        io: Driver,
        calls: Sequence[Call],
        answers: list[Any],
        asked_at: float,
        deadline: float,
        warning: str,
    ) -> list[Any]:
        """Send again what got no answer or found the database busy. Raise what still fails."""
        deadline = min(deadline, asked_at + BUSY_PATIENCE)
        in_doubt: set[int] = set()  # The calls that may have run, whatever a later answer says.
        while again := [
            at for at, each in enumerate(answers) if isinstance(each, Unavailable | Busy)
        ]:
            unanswered = [at for at in again if isinstance(answers[at], Unavailable)]
            now = monotonic()
            if unanswered and not in_doubt:  # In a known outage, one timeout is enough.
                deadline = (asked_at if self.outage else now) + OUTAGE_PATIENCE
            in_doubt.update(unanswered)
            if now > deadline:
                if unanswered:
                    self.outage = now, str(answers[unanswered[0]])
                break
            pause = min(0.0015 + (now - asked_at) / 10, 0.25 if in_doubt else 0.01)
            await (io.outlast if in_doubt else io.wait)(io.signal(), random.uniform(0.0005, pause))
            later = await self._exchange(io, [calls[at] for at in again], asked_at)
            for at, answer in zip(again, later, strict=True):
                answers[at] = answer
        if not self.outage:  # A refusal is an answer too.
            self._silent_since = None
        for at, answer in enumerate(answers):
            if isinstance(answer, Exception):
                if at in in_doubt:
                    raise BackendError(f"{answer}{warning}") from answer.__cause__
                if isinstance(answer, SessionError):
                    raise answer
                place = self.backend.location
                raise BackendError(f"A call to {place} failed: {answer!r}.") from answer
            if at in in_doubt and isinstance(answer, Outcome):
                answers[at] = Resent(answer.applied, answer.record, answer.parts, answer.counters)
        return answers


class _Connected:
    """Opens a backend for its first store, and closes it after its last."""

    def __init__(self) -> None:
        self._by_backend: weakref.WeakValueDictionary[int, Database] = weakref.WeakValueDictionary()
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self._lock = threading.Lock()

    def connect(self, backend: Backend) -> Database:
        with self._lock:
            database = self._by_backend.get(id(backend))
            if database is None:
                backend.open()
                database = self._by_backend[id(backend)] = Database(backend)
            database.stores += 1
            return database

    def disconnect(self, database: Database) -> None:
        with self._lock:
            database.stores -= 1
            if not database.stores:
                del self._by_backend[id(database.backend)]
                database.stop()
                database.backend.close()


_connected = _Connected()
connect = _connected.connect
disconnect = _connected.disconnect
