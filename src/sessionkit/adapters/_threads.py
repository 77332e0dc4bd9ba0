"""Runs `def` tools in threads. They never wait for one another's, and never outlive their block."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import anyio
from anyio import to_thread

T = TypeVar("T")


async def outlasting_threads(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work`. If cancelled, cancel it too, but wait for the threads that it has started.

    anyio does so under its own cancellation, and under `Task.cancel()` leaves them running.
    """
    scope = anyio.CancelScope()

    async def in_scope() -> Any:
        with scope:
            return await work()

    task: asyncio.Task[T] = asyncio.create_task(in_scope())
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        scope.cancel()
        while not task.done():
            with anyio.CancelScope(shield=True), suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise


async def in_thread(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function in a thread that is its own at once.

    In a pool of fixed size, a tool that holds its session could wait for the threads of tools that
    wait for that session.
    """
    return await to_thread.run_sync(function, *arguments, limiter=_no_limit())


@cache
def _no_limit() -> anyio.CapacityLimiter:
    return anyio.CapacityLimiter(math.inf)


@contextmanager
def extra_thread() -> Iterator[None]:
    """Widen anyio's shared pool by one, for a tool whose thread the framework starts."""
    limiter = to_thread.current_default_thread_limiter()
    limiter.total_tokens += 1
    try:
        yield
    finally:
        limiter.total_tokens = max(1, limiter.total_tokens - 1)


def without_loop(work: Coroutine[Any, Any, T]) -> T:
    """Finish a coroutine that waits for nothing."""
    try:
        work.send(None)
    except StopIteration as finished:
        result: T = finished.value
        return result
    work.close()
    raise RuntimeError("This needs an event loop.")
