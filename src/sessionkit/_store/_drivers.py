"""The only difference between blocking and async callers: how they wait.

The store's logic is written once, as coroutines that take a driver. The blocking driver never suspends, so `run`
finishes such a coroutine without an event loop.

A backend step cannot be interrupted: nobody would know whether it had taken a lock. So the awaiting driver keeps
a cancellation that arrives during one, and raises it at the next wait or when the operation ends.
"""

import asyncio
import math
import sys
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from time import monotonic
from typing import Any, Generic, Protocol, Self, TypeVar

from .._system._resuming import run
from .._system._workers import Workers

T = TypeVar("T")


class Signal(Protocol):
    def set(self) -> bool:
        """Wake the waiter, from any thread. Return False if it can never wake."""

    async def wait(self, timeout: float) -> None: ...


class _ThreadSignal:
    def __init__(self) -> None:
        self._event = threading.Event()

    def set(self) -> bool:
        self._event.set()
        return True

    async def wait(self, timeout: float) -> None:
        self._event.wait(timeout if timeout < threading.TIMEOUT_MAX else None)


class _LoopSignal:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._future: asyncio.Future[None] | None = None
        self._is_set = False

    def set(self) -> bool:
        try:
            self._loop.call_soon_threadsafe(self._fire)
        except RuntimeError:  # The loop is closed.
            return False
        return True

    def _fire(self) -> None:
        self._is_set = True
        if self._future is not None and not self._future.done():
            self._future.set_result(None)

    async def wait(self, timeout: float) -> None:
        if self._is_set:
            return
        self._future = self._loop.create_future()
        timer = self._loop.call_later(timeout, self._fire) if timeout < math.inf else None
        try:
            await self._future
        finally:
            if timer is not None:
                timer.cancel()


class Driver:
    """The blocking driver. As a context manager, a driver spans one operation."""

    blocks = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def signal(self) -> Signal:
        return _ThreadSignal()

    async def wait(self, signal: Signal, timeout: float = math.inf) -> None:
        await signal.wait(timeout)

    async def outlast(self, signal: Signal, timeout: float = math.inf) -> None:
        """Wait, even if cancelled."""
        await signal.wait(timeout)

    async def call(self, workers: Workers | None, function: Callable[..., T], *arguments: Any) -> T:
        """Run a function that may block, to its end. Without `workers`, an async caller gets it a new thread."""
        return function(*arguments)


class Awaiting(Driver):
    blocks = False
    cancelled: asyncio.CancelledError | None = None

    def __exit__(self, *_: object) -> None:
        if self.cancelled is not None:
            raise self.cancelled

    def signal(self) -> Signal:
        return _LoopSignal()

    async def wait(self, signal: Signal, timeout: float = math.inf) -> None:
        if self.cancelled is not None:
            raise self.cancelled
        await signal.wait(timeout)

    async def outlast(self, signal: Signal, timeout: float = math.inf) -> None:
        anyio, deadline = None, monotonic() + timeout
        while timeout > 0:
            try:
                # A cancelled anyio scope cancels every further wait, and this loop would spin.
                with anyio.CancelScope(shield=True) if anyio else nullcontext():
                    return await signal.wait(timeout)
            except asyncio.CancelledError as cancelled:
                self.cancelled, anyio = cancelled, sys.modules.get("anyio")
            timeout = deadline - monotonic()

    async def readable(self, descriptor: int, timeout: float) -> bool:
        """Wait for a socket, even if cancelled. Return False if that took too long, or this loop cannot do it."""
        signal, seen = _LoopSignal(), []

        def notice() -> None:
            seen.append(signal._loop.remove_reader(descriptor))
            signal._fire()

        try:
            signal._loop.add_reader(descriptor, notice)
        except NotImplementedError:  # The default loop on Windows.
            return False
        await self.outlast(signal, timeout)
        if not seen:
            signal._loop.remove_reader(descriptor)
        return bool(seen)

    async def call(self, workers: Workers | None, function: Callable[..., T], *arguments: Any) -> T:
        done = _LoopSignal()
        results: list[T] = []
        errors: list[BaseException] = []

        def work() -> None:
            try:
                results.append(function(*arguments))
            except BaseException as error:
                errors.append(error)

        def work_alone() -> None:
            work()
            done.set()

        try:
            if workers:
                workers.submit(work, done.set)
            else:
                threading.Thread(target=work_alone, name="sessionkit-call").start()
        except RuntimeError:  # The store or the interpreter is shutting down.
            work()
        else:
            await self.outlast(done)
        if errors:
            raise errors.pop()
        return results[0]


BLOCKING = Driver()


def current_task() -> "asyncio.Task[Any] | None":
    try:
        return asyncio.current_task()
    except RuntimeError:
        return None


class Scope(ABC, Generic[T]):
    """A context manager for both `with` and `async with`."""

    @abstractmethod
    async def _enter(self, io: Driver) -> T: ...

    @abstractmethod
    async def _exit(self, io: Driver, error: BaseException | None) -> None: ...

    def __enter__(self) -> T:
        return run(self._enter(BLOCKING))

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        run(self._exit(BLOCKING, error))

    async def __aenter__(self) -> T:
        with Awaiting() as io:
            entered = await self._enter(io)
            if io.cancelled is not None:
                await self._exit(io, io.cancelled)
            return entered

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with Awaiting() as io:
            await self._exit(io, error)
