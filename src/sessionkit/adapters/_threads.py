"""Runs `def` tools in threads, without letting them wait for one another's."""

import asyncio
import math
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from .._engine._drivers import Awaiting


async def notice_cancellation() -> None:
    """Raise anyio's cancellation, if a wait has outlasted it.

    Such a wait returns normally, and some frameworks would then answer the request twice.
    """
    if anyio := sys.modules.get("anyio"):
        await anyio.lowlevel.checkpoint_if_cancelled()


async def run_in_thread(tool: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """Run a `def` tool in a thread that is its own at once.

    In a pool of fixed size, a tool that holds its session could wait for the threads of tools that
    wait for that session. If cancelled, this waits for the thread, which can still change state.
    """
    running = threading.Lock()

    def work() -> Any:
        if not running.acquire(blocking=False):  # Cancelled before it began.
            return None
        try:
            return tool(**arguments)
        except StopIteration as error:  # A future cannot carry it, and the call would hang.
            raise RuntimeError("The tool raised StopIteration.") from error
        finally:
            running.release()

    try:
        # In anyio's threads the tool can use `anyio.from_thread`, as it could without us.
        if anyio := sys.modules.get("anyio"):
            result = await anyio.to_thread.run_sync(work, limiter=_no_limit())
        else:
            result = await _in_new_thread(work)
    except asyncio.CancelledError:
        await Awaiting().call(running.acquire)
        raise
    return result


@cache
def _no_limit() -> Any:
    return sys.modules["anyio"].CapacityLimiter(math.inf)


async def _in_new_thread(work: Callable[[], Any]) -> Any:
    with Awaiting() as io:
        return await io.call(work)


@contextmanager
def extra_thread() -> Iterator[None]:
    """Widen anyio's shared pool by one, for a tool whose thread the framework starts."""
    limiter = sys.modules["anyio"].to_thread.current_default_thread_limiter()
    limiter.total_tokens += 1
    try:
        yield
    finally:
        limiter.total_tokens = max(1, limiter.total_tokens - 1)
