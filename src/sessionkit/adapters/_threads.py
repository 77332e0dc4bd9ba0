"""A `def` tool never waits for a thread.

In a pool of fixed size, a tool that holds its session could wait for the threads of tools that wait
for that session. anyio waits for a thread even if it is cancelled, so none outlives its block.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from inspect import isawaitable
from typing import Any

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import checkpoint_if_cancelled

from .._store._for_adapters import open_hold, working_for


@cache
def _no_limit() -> CapacityLimiter:
    class NoLimit(type(CapacityLimiter(1))):  # type: ignore[misc]
        async def acquire_on_behalf_of(self, borrower: object) -> None:
            """Nobody waits here, so the call is spared a turn of the event loop."""
            self.acquire_on_behalf_of_nowait(borrower)

    return NoLimit(math.inf)


async def in_thread(function: Callable[..., Any], /, *args: Any, **arguments: Any) -> Any:
    """Call a function in a thread that is its own at once."""

    def work() -> Any:
        working_for.set(open_hold())
        return function(*args, **arguments)

    result = await to_thread.run_sync(work, limiter=_no_limit())
    await checkpoint_if_cancelled()  # Having waited, anyio returns as if nothing had happened.
    return await result if isawaitable(result) else result


@contextmanager
def extra_thread() -> Iterator[None]:
    """Do the same for a thread that the framework starts, by widening anyio's shared pool."""
    limiter, token = to_thread.current_default_thread_limiter(), working_for.set(open_hold())
    limiter.total_tokens += 1
    try:
        yield
    finally:
        limiter.total_tokens = max(1, limiter.total_tokens - 1)
        working_for.reset(token)
