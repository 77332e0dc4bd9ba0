"""Runs a live object's generator up to its `yield`, and exactly once past it."""

import asyncio
import atexit
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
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


class GeneratorCloser(Closer):
    def open(self, generator: Generator[Any, Any, object]) -> Any:
        value = _yielded(self._name, next(generator, _NOTHING))
        self._generator = generator
        _unclosed[self] = None
        return value

    async def close(self, io: Driver) -> None:
        await io.call(self._finish)

    def _finish(self) -> None:
        if self._take_turn():
            try:
                next(self._generator, None)
                self._generator.close()
            except Exception:
                self._report()


class AsyncCloser(Closer):
    """Keeps the generator in a task of its own: task groups must be left by the task that entered them."""

    async def open(
        self, generator: AsyncGenerator[Any, Any], on_shutdown: Callable[[], object]
    ) -> Any:
        self._loop = asyncio.get_running_loop()
        self._wanted = asyncio.Event()
        self._lock = threading.Lock()
        self._waiters: list[Signal] | None = []
        ready: asyncio.Future[Any] = self._loop.create_future()
        self._task = self._loop.create_task(self._keep(generator, ready, on_shutdown))
        self._task.add_done_callback(lambda _: self._finished(ready))
        try:
            return await ready
        except asyncio.CancelledError:
            self._task.cancel()
            raise

    async def _keep(
        self,
        generator: AsyncGenerator[Any, None],
        ready: "asyncio.Future[Any]",
        on_shutdown: Callable[[], object],
    ) -> None:
        try:
            value = _yielded(self._name, await anext(generator, _NOTHING))
        except Exception as error:
            if not ready.done():
                ready.set_exception(error)
            return
        _unclosed[self] = None
        if not ready.done():
            ready.set_result(value)
            with suppress(
                asyncio.CancelledError
            ):  # `asyncio.run` cancels what is left when it ends.
                await self._wanted.wait()
        on_shutdown()
        self._take_turn()
        try:
            await anext(generator, None)
            await generator.aclose()
        except Exception:
            self._report()

    def _finished(self, ready: "asyncio.Future[Any]") -> None:
        ready.cancel()
        with self._lock:
            waiters, self._waiters = self._waiters or [], None
        for waiter in waiters:
            waiter.set()

    async def close(self, io: Driver) -> None:
        try:
            self._loop.call_soon_threadsafe(self._wanted.set)
        except RuntimeError:
            if self._take_turn():
                log.warning(
                    "The live object %s cannot be closed: the loop that built it is gone",
                    self._name,
                )
        task = current_task()
        would_stall = (
            task is not None and task.get_loop() is self._loop and (io.blocks or task is self._task)
        )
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
    """Make inherited generators immortal: collecting one would run its `finally` on the parent's browser."""
    for closer in _unclosed:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(closer))
    _unclosed.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
