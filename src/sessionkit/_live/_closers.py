"""Closes a value exactly once, at the interpreter's exit at the latest, and never in a fork.

For a live object, closing is running its generator past the `yield`.
"""

import asyncio
import atexit
import logging
import os
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any

from .._engine._drivers import BLOCKING, Driver, current_task, run

log = logging.getLogger("sessionkit")

_PATIENCE = 30.0  # Seconds that a caller waits for a closer on an event loop.
_FAILED = "Closing the live object %s failed"

# Each closer that has yet to run, with what to call at the exit. Whoever removes it runs it.
_unclosed: dict[object, Callable[[], None]] = {}


class Closer:
    """Calls a function that may block."""

    def __init__(self, name: str, function: Callable[[], object]) -> None:
        self._name = name
        self._function = function
        _unclosed[self] = self._finish

    async def close(self, io: Driver) -> None:
        if self in _unclosed:
            await io.call(self._finish)

    def _finish(self) -> None:
        if _unclosed.pop(self, None):
            try:
                self._function()
            except Exception:
                log.exception(_FAILED, self._name)


class AsyncCloser:
    """Keeps a context open in a task of its own: a task group must be left where it was entered.

    `on_shutdown` is called if that task is cancelled, as `asyncio.run` does when it ends.
    """

    def __init__(
        self,
        name: str,
        context: AbstractAsyncContextManager[Any],
        on_shutdown: Callable[[], object],
    ) -> None:
        self._name = name
        self._loop = asyncio.get_running_loop()
        self._should_close = asyncio.Event()
        self._ready: asyncio.Future[Any] = self._loop.create_future()
        self._has_yielded = False
        self._closed: Future[None] = Future()  # Any thread can wait for this one.
        self._task = self._loop.create_task(self._keep(context, on_shutdown))
        self._task.add_done_callback(lambda _: self._ready.cancel())
        self._task.add_done_callback(lambda _: self._closed.set_result(None))

    async def value(self) -> Any:
        """Wait for the `yield`. If the caller is cancelled, so is the code before it."""
        try:
            return await self._ready
        except asyncio.CancelledError:
            if not self._has_yielded:
                self._task.cancel()
            raise

    async def _keep(
        self, context: AbstractAsyncContextManager[Any], on_shutdown: Callable[[], object]
    ) -> None:
        try:
            async with context as value:
                self._has_yielded = True
                if not self._ready.done():
                    self._ready.set_result(value)
                    await self._until_closed(on_shutdown)
        except Exception as error:
            if self._ready.done():
                log.exception(_FAILED, self._name)
            else:
                self._ready.set_exception(error)

    async def _until_closed(self, on_shutdown: Callable[[], object]) -> None:
        _unclosed[self] = self._close_at_exit
        try:
            await self._should_close.wait()
        except asyncio.CancelledError:  # It must not reach the code after `yield`.
            on_shutdown()
        _unclosed.pop(self, None)

    async def close(self, io: Driver) -> None:
        try:
            self._loop.call_soon_threadsafe(self._should_close.set)
        except RuntimeError:
            if _unclosed.pop(self, None):
                log.warning("The live object %s cannot be closed: its loop is gone", self._name)
        task = current_task()
        would_stall = task and task.get_loop() is self._loop and (io.blocks or task is self._task)
        if self._loop.is_running() and not would_stall:
            closed = io.signal()
            self._closed.add_done_callback(lambda _: closed.set())
            await io.outlast(closed, _PATIENCE)

    def _close_at_exit(self) -> None:
        run(self.close(BLOCKING))
        if not (self._loop.is_running() or self._loop.is_closed()):
            self._loop.run_until_complete(self._task)


@atexit.register
def _close_all() -> None:
    for close in reversed(list(_unclosed.values())):
        close()


def _disown() -> None:
    """Make inherited generators immortal: collecting one would close the parent's browser."""
    for closer in _unclosed:
        import ctypes

        ctypes.pythonapi.Py_IncRef(ctypes.py_object(closer))
    _unclosed.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown)
