"""Closes a value exactly once, at the interpreter's exit at the latest, and never in a fork.

For a live object, closing is running its generator past the `yield`.
"""

import asyncio
import atexit
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from .._engine._drivers import BLOCKING, Driver, Signal, current_task, run

log = logging.getLogger("sessionkit")

_PATIENCE = 30.0  # Seconds that a caller waits for a closer on an event loop.
_NOTHING = object()
_unclosed: dict["Closer", None] = {}


def _yielded(name: str, value: object) -> Any:
    if value is _NOTHING:
        raise TypeError(f"The live object {name} must yield its value once, and it yielded none.")
    return value


class Closer(ABC):
    def __init__(self, name: str) -> None:
        self._name = name

    def _take_turn(self) -> bool:
        """True for the first caller only."""
        return _unclosed.pop(self, _NOTHING) is None

    def _report(self) -> None:
        log.exception("Closing the live object %s failed", self._name)

    @abstractmethod
    async def close(self, io: Driver) -> None: ...

    def close_at_exit(self) -> None:
        run(self.close(BLOCKING))


class FunctionCloser(Closer):
    """Calls a function that may block."""

    def __init__(self, name: str, function: Callable[[], object]) -> None:
        super().__init__(name)
        self._function = function
        _unclosed[self] = None

    async def close(self, io: Driver) -> None:
        if self in _unclosed:
            await io.call(self._finish)

    def _finish(self) -> None:
        if self._take_turn():
            try:
                self._function()
            except Exception:
                self._report()


def start_generator(name: str, generator: Generator[Any, Any, object]) -> tuple[Any, Closer]:
    """Return the value that it yields, and what runs the rest."""

    def finish() -> None:
        next(generator, None)
        generator.close()

    value = _yielded(name, next(generator, _NOTHING))
    return value, FunctionCloser(name, finish)


class AsyncCloser(Closer):
    """Keeps a generator in a task of its own: a task group must be left where it was entered.

    `on_shutdown` is called if that task is cancelled, as `asyncio.run` does when it ends.
    """

    def __init__(
        self, name: str, generator: AsyncGenerator[Any, Any], on_shutdown: Callable[[], object]
    ) -> None:
        super().__init__(name)
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._waiters: list[Signal] | None = []  # None once the task has finished.
        self._has_yielded = False
        self._should_close = asyncio.Event()
        self._ready: asyncio.Future[Any] = self._loop.create_future()
        self._task = self._loop.create_task(self._keep(generator, on_shutdown))
        self._task.add_done_callback(self._finished)

    async def value(self) -> Any:
        """Wait for the `yield`. If the caller is cancelled, so is the code before it."""
        try:
            return await self._ready
        except asyncio.CancelledError:
            if not self._has_yielded:
                self._task.cancel()
            raise

    async def _keep(
        self, generator: AsyncGenerator[Any, None], on_shutdown: Callable[[], object]
    ) -> None:
        try:
            value = _yielded(self._name, await anext(generator, _NOTHING))
        except Exception as error:
            if not self._ready.done():
                self._ready.set_exception(error)
            return
        self._has_yielded = True
        _unclosed[self] = None
        if not self._ready.done():
            self._ready.set_result(value)
            try:
                await self._should_close.wait()
            except asyncio.CancelledError:
                on_shutdown()
        self._take_turn()
        try:
            await anext(generator, None)
            await generator.aclose()
        except Exception:
            self._report()

    def _finished(self, _: object) -> None:
        self._ready.cancel()
        with self._lock:
            waiters = self._waiters or []
            self._waiters = None
        for waiter in waiters:
            waiter.set()

    async def close(self, io: Driver) -> None:
        try:
            self._loop.call_soon_threadsafe(self._should_close.set)
        except RuntimeError:
            if self._take_turn():
                log.warning(
                    "The live object %s cannot be closed: the loop that built it is gone",
                    self._name,
                )
        task = current_task()
        is_on_its_loop = task is not None and task.get_loop() is self._loop
        would_stall = is_on_its_loop and (io.blocks or task is self._task)
        done = io.signal()
        with self._lock:
            if would_stall or self._waiters is None or not self._loop.is_running():
                return
            self._waiters.append(done)
        await io.outlast(done, _PATIENCE)

    def close_at_exit(self) -> None:
        super().close_at_exit()
        if not (self._loop.is_running() or self._loop.is_closed()):
            self._loop.run_until_complete(self._task)


@atexit.register
def _close_all() -> None:
    for closer in reversed(list(_unclosed)):
        closer.close_at_exit()


def _disown() -> None:
    """Make inherited generators immortal: collecting one would close the parent's browser."""
    for closer in _unclosed:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(closer))
    _unclosed.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
