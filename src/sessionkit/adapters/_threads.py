"""A `def` tool never waits for another's thread, nor outlives its block."""

import asyncio
import inspect
import math
import threading
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import anyio
from anyio import to_thread
from anyio.lowlevel import checkpoint_if_cancelled

from .._store._for_adapters import Awaiting, work_for_open_block


async def in_thread(function: Callable[..., Any], /, *args: Any, **arguments: Any) -> Any:
    """Call a function in a thread that is its own at once. If cancelled, wait for that thread.

    In a pool of fixed size, a tool that holds its session could wait for the threads of tools that
    wait for that session.
    """
    running = threading.Lock()

    def work() -> Any:
        if not running.acquire(blocking=False):  # It was cancelled before it began.
            return None
        try:
            work_for_open_block()
            return function(*args, **arguments)
        finally:
            running.release()

    try:
        result = await to_thread.run_sync(work, limiter=_no_limit())
    except asyncio.CancelledError:  # anyio waits under its own cancellation only.
        with Awaiting() as io:
            await io.call(running.acquire)
        raise
    await checkpoint_if_cancelled()  # Having waited, anyio returns as if nothing had happened.
    return await result if inspect.isawaitable(result) else result


async def on_the_loop(function: Callable[..., Any], /, **arguments: Any) -> Any:
    result = function(**arguments)
    return await result if inspect.isawaitable(result) else result


@cache
def _no_limit() -> anyio.CapacityLimiter:
    return anyio.CapacityLimiter(math.inf)


async def outlasting_threads(work: Callable[..., Awaitable[Any]], *args: Any) -> Any:
    """Await `work`, in which the framework starts a thread, on the terms of `in_thread`."""
    scope = anyio.CancelScope()

    async def in_scope() -> Any:
        work_for_open_block()
        with scope, extra_thread():
            return await work(*args)

    task = asyncio.create_task(in_scope())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        scope.cancel()
        while not task.done():
            with anyio.CancelScope(shield=True), suppress(asyncio.CancelledError, Exception):
                await asyncio.shield(task)
        raise
    return task.result()


@contextmanager
def extra_thread() -> Iterator[None]:
    """Widen anyio's shared pool by one, for a thread that the framework starts."""
    limiter = to_thread.current_default_thread_limiter()
    limiter.total_tokens += 1
    try:
        yield
    finally:
        limiter.total_tokens = max(1, limiter.total_tokens - 1)
