"""Threads and tasks. A `def` tool never waits for another's thread, nor outlives its block."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any, TypeVar

import anyio
from anyio import to_thread
from anyio.lowlevel import checkpoint_if_cancelled

T = TypeVar("T")


async def in_thread(function: Callable[[], Any]) -> Any:
    """Call a function in a thread that is its own at once. If cancelled, wait for that thread.

    In a pool of fixed size, a tool that holds its session could wait for the threads of tools that
    wait for that session.
    """
    progress: Future[None] = Future()

    def work() -> Any:
        if not progress.set_running_or_notify_cancel():
            return None
        try:
            return function()
        finally:
            progress.set_result(None)

    try:
        result = await to_thread.run_sync(work, limiter=_no_limit())
    except asyncio.CancelledError:  # anyio waits under its own cancellation only.
        progress.cancel()
        await _outlast(asyncio.wrap_future(progress))
        raise
    await checkpoint_if_cancelled()  # Having waited, anyio returns as if nothing had happened.
    return await result if inspect.isawaitable(result) else result


@cache
def _no_limit() -> anyio.CapacityLimiter:
    return anyio.CapacityLimiter(math.inf)


async def outlasting_threads(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work`, in which the framework starts a thread, on the terms of `in_thread`."""
    scope = anyio.CancelScope()

    async def in_scope() -> Any:
        with scope, extra_thread():
            return await work()

    task: asyncio.Task[T] = asyncio.create_task(in_scope())
    try:
        await asyncio.wait([task])
    except asyncio.CancelledError:
        scope.cancel()
        await _outlast(task)
        raise
    return task.result()


async def _outlast(work: asyncio.Future[Any]) -> None:
    while not work.done():
        with anyio.CancelScope(shield=True), suppress(asyncio.CancelledError, Exception):
            await asyncio.shield(work)


@contextmanager
def extra_thread() -> Iterator[None]:
    """Widen anyio's shared pool by one, for a thread that the framework starts."""
    limiter = to_thread.current_default_thread_limiter()
    limiter.total_tokens += 1
    try:
        yield
    finally:
        limiter.total_tokens = max(1, limiter.total_tokens - 1)


def waits_for_this_code(task: Any) -> bool:
    """Whether a task awaits the current one, or is it. Another thread is taken to be awaited."""
    try:
        is_same_thread = asyncio.get_running_loop() is task.get_loop()
    except RuntimeError:
        return True
    return not is_same_thread or _leads_to(task, asyncio.current_task())


def _leads_to(waiter: object, task: object) -> bool:
    return waiter is task or any(_leads_to(each, task) for each in _awaited_by(waiter) if each)


def _awaited_by(waiter: Any) -> Iterator[object]:
    """asyncio has no public way to ask. If these names change, nothing is found."""
    yield getattr(waiter, "_fut_waiter", None)
    yield from getattr(waiter, "_children", ())  # Those of `gather`.
    coroutine: Any = waiter.get_coro() if isinstance(waiter, asyncio.Task) else None
    while frame := getattr(coroutine, "cr_frame", None):
        if frame.f_globals.get("__name__", "").startswith(("asyncio.", "anyio.")):
            yield frame.f_locals.get("fut")  # That of `wait_for`.
            yield from frame.f_locals.get("fs", ())  # Those of `wait`.
            yield from getattr(frame.f_locals.get("self"), "_tasks", ())  # A task group's.
        coroutine = coroutine.cr_await
