"""The only difference between blocking and async callers: how they wait.

The store's logic is written once, as coroutines that take a driver. The blocking driver never
suspends, so `run` finishes such a coroutine without an event loop.

A call of the backend cannot be interrupted: nobody would know whether it had taken a lock. So the
awaiting driver keeps a cancellation that arrives during one, and raises it at the next wait or at
the end.
"""

import asyncio
import math
import sys
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from contextvars import copy_context
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, Any, Generic, Protocol, Self, TypeVar

from .._errors import SessionError
from .._system._forking import forks

T = TypeVar("T")


def run(operation: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine that waits for nothing, such as one with the blocking driver."""
    try:
        operation.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    operation.close()
    raise RuntimeError("This needs an event loop.")


def iterate(items: AsyncIterator[T]) -> Iterator[T]:
    """Go through an async generator that was given the blocking driver."""

    async def take_next() -> T:
        return await anext(items)

    with suppress(StopAsyncIteration):
        while True:
            yield run(take_next())


class Signal(Protocol):
    def set(self) -> bool:
        """Wake the waiter, from any thread. Return False if it can never wake."""

    async def wait(self, timeout: float) -> None: ...


class ThreadSignal:
    def __init__(self) -> None:
        self._is_unset = threading.Lock()
        self._is_unset.acquire()

    def set(self) -> bool:
        with suppress(RuntimeError):  # It is set already.
            self._is_unset.release()
        return True

    async def wait(self, timeout: float) -> None:
        self._is_unset.acquire(timeout=max(timeout, 0) if timeout < threading.TIMEOUT_MAX else -1)


class LoopSignal:
    __slots__ = ("_future", "_is_set", "loop")

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._future: asyncio.Future[None] | None = None
        self._is_set = False

    def set(self) -> bool:
        try:
            self.loop.call_soon_threadsafe(self.fire)
        except RuntimeError:  # The loop is closed.
            return False
        return True

    def fire(self) -> None:
        """Wake the waiter, from its own loop."""
        self._is_set = True
        if self._future is not None and not self._future.done():
            self._future.set_result(None)

    async def wait(self, timeout: float) -> None:
        if self._is_set:
            return
        self._future = self.loop.create_future()
        timer = self.loop.call_later(timeout, self.fire) if timeout < math.inf else None
        try:
            await self._future
        finally:
            if timer is not None:
                timer.cancel()


def wake_all(signals: Sequence[LoopSignal]) -> None:
    """Set these signals, waking each of their loops only once."""
    by_loop: dict[asyncio.AbstractEventLoop, list[LoopSignal]] = {}
    for signal in signals:
        by_loop.setdefault(signal.loop, []).append(signal)
    for loop, own in by_loop.items():
        with suppress(RuntimeError):  # The loop is closed.
            loop.call_soon_threadsafe(_fire_all, own)


def wait_for_the_woken(loop: asyncio.AbstractEventLoop) -> None:
    """Block for a moment, until the tasks that `wake_all` has woken there have taken a step."""
    have_run = ThreadSignal()
    with suppress(RuntimeError):  # The loop is closed.
        loop.call_soon_threadsafe(loop.call_soon, have_run.set)
        run(have_run.wait(0.02))


def _fire_all(signals: Sequence[LoopSignal]) -> None:
    for signal in signals:
        signal.fire()


class Driver:
    """The blocking driver. As a context manager, a driver spans one operation."""

    blocks = True
    cancelled: asyncio.CancelledError | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        return None

    def signal(self) -> Signal:
        return ThreadSignal()

    async def wait(self, signal: Signal, timeout: float = math.inf) -> None:
        await signal.wait(timeout)

    async def outlast(self, signal: Signal, timeout: float = math.inf) -> None:
        """Wait, even if cancelled."""
        await signal.wait(timeout)

    async def pause(self) -> None:
        """Between two steps of long work, let other tasks run and a cancellation through."""

    async def call(
        self, function: Callable[..., T], *arguments: Any, threads: "Threads | None" = None
    ) -> T:
        """Run a function that may block, to its end. For an async caller it runs in a thread."""
        return function(*arguments)

    def firm(self) -> "Driver":
        """A driver for work that must finish. A cancellation meanwhile is kept for this one."""
        return self


class Threads:
    """A pool of threads that a forked child can use too."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self.submit = ThreadPoolExecutor(self._limit, "sessionkit-call").submit


# So many, because a function in one of them may wait for a function that needs another.
_THREADS = Threads(1024)


class Awaiting(Driver):
    blocks = False

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if self.cancelled is not None:
            raise self.cancelled

    def signal(self) -> Signal:
        return LoopSignal()

    async def wait(self, signal: Signal, timeout: float = math.inf) -> None:
        if self.cancelled is not None:
            raise self.cancelled
        await signal.wait(timeout)

    async def outlast(self, signal: Signal, timeout: float = math.inf) -> None:
        deadline = monotonic() + timeout
        try:
            return await signal.wait(timeout)
        except asyncio.CancelledError as cancelled:
            self.cancelled = cancelled
        anyio = sys.modules.get("anyio")
        while (timeout := deadline - monotonic()) > 0:
            # A cancelled anyio scope cancels every further wait, and this loop would spin.
            shield = anyio.CancelScope(shield=True) if anyio else nullcontext()
            with suppress(asyncio.CancelledError), shield:
                return await signal.wait(timeout)

    async def pause(self) -> None:
        if self.cancelled is not None:
            raise self.cancelled
        await asyncio.sleep(0)

    async def call(
        self, function: Callable[..., T], *arguments: Any, threads: Threads | None = None
    ) -> T:
        done = LoopSignal()
        try:
            future = (threads or _THREADS).submit(copy_context().run, function, *arguments)
        except RuntimeError:  # The interpreter is shutting down.
            return function(*arguments)
        future.add_done_callback(lambda _: done.set())
        await self.outlast(done)
        return future.result()

    def firm(self) -> Driver:
        return _Firm(self)


class _Firm(Awaiting):
    def __init__(self, caller: Awaiting) -> None:
        self.wait = self.outlast = caller.outlast  # type: ignore[method-assign]

    async def pause(self) -> None:
        soon = LoopSignal()
        soon.set()
        await self.outlast(soon)


BLOCKING = Driver()


def current_task() -> "asyncio.Task[Any] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


class _WatchedExit:
    """Makes `Scope.__exit__` notice a `with` statement that ends before it has done its work.

    A KeyboardInterrupt can arrive before the first line of `__exit__`, where no `try` can catch
    it. But the statement keeps the `__exit__` that it looked up until it ends, however it ends.
    """

    def __init__(self, method: Callable[..., None]) -> None:
        self._method = method

    def __get__(self, scope: "Scope[Any] | None", owner: type) -> Callable[..., None]:
        if scope is None:
            return self._method
        bound = partial(self._method, scope)
        if not scope.is_entered:
            scope.watch = weakref.ref(bound, lambda _: scope.abandon())
        return bound


class Scope(ABC, Generic[T]):
    """A context manager for both `with` and `async with`."""

    is_entered = False
    watch: object = None

    @abstractmethod
    async def enter(self, io: Driver) -> T: ...

    @abstractmethod
    async def exit(self, io: Driver, error: BaseException | None) -> None: ...

    def abandon(self) -> None:
        """Let go of all that an interrupted `enter` or `exit` still holds, if anything."""

    def __enter__(self) -> T:
        if self.is_entered:
            raise already_open()
        self.is_entered = True
        try:
            return run(self.enter(BLOCKING))
        except BaseException:
            self.abandon()
            self.is_entered = False
            self.watch = None
            raise

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            run(self.exit(BLOCKING, error))
        except BaseException:
            self.abandon()
            raise
        finally:
            self.is_entered = False
        self.watch = None

    if not TYPE_CHECKING:
        __exit__ = _WatchedExit(__exit__)

    async def __aenter__(self) -> T:
        if self.is_entered:
            raise already_open()
        io = Awaiting()
        self.is_entered = True
        try:
            entered = await self.enter(io)
            if io.cancelled is not None:
                await self.exit(io, io.cancelled)
                raise io.cancelled
        except BaseException as error:
            self.is_entered = False
            raise io.cancelled or error  # noqa: B904
        return entered

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        io = Awaiting()
        try:
            await self.exit(io, error)
        finally:
            self.is_entered = False
            if io.cancelled is not None:
                raise io.cancelled


def already_open() -> SessionError:
    return SessionError("This block is open already. Call open() again for each `with`.")
