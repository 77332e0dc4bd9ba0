"""Runs a tool inside its block, and decides from its result whether the block commits."""

import asyncio
import inspect
import sys
import threading
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from .._store._drivers import Awaiting
from .._store._holds import Hold


class RollBack(BaseException):
    """Leaves a block without a commit. It is no `Exception`, so it is not counted as an error."""


class FailedResult(RollBack, Exception):
    """The tool returned an error instead of raising one."""


@lru_cache(maxsize=256)
def _class_names(kind: type) -> frozenset[str]:
    return frozenset(base.__name__ for base in kind.__mro__)


def check_result(result: object) -> None:
    """Results are told by class name, because each framework version keeps these classes somewhere else."""
    names = _class_names(type(result))  # type: ignore[arg-type]
    if "InputRequiredResult" in names or "InputRequiredToolResult" in names:
        raise RollBack  # The tool runs again from the top once the client has answered.
    if ("CallToolResult" in names or "ToolResult" in names) and any(
        getattr(result, flag, False) for flag in ("is_error", "isError")
    ):
        raise FailedResult


async def notice_cancellation() -> None:
    """A wait that outlasted anyio's cancellation returns normally, and some frameworks would then answer twice."""
    if anyio := sys.modules.get("anyio"):
        await anyio.lowlevel.checkpoint_if_cancelled()


async def run_in_thread(tool: Callable[..., Any], arguments: dict[str, Any], hold: Hold) -> Any:
    """Run a `def` tool. If cancelled, wait for its thread first: it could change the state after the release."""
    running = threading.Lock()

    def work() -> Any:
        if not running.acquire(blocking=False):  # Cancelled before it began.
            return None
        hold.guest = threading.get_ident()
        try:
            return tool(**arguments)
        except StopIteration as error:  # A future cannot carry it, and the call would hang.
            raise RuntimeError("The tool raised StopIteration.") from error
        finally:
            hold.guest = None
            running.release()

    # In anyio's threads the tool can use `anyio.from_thread`, as it could without us.
    anyio = sys.modules.get("anyio")
    try:
        result = await (anyio.to_thread.run_sync(work) if anyio else asyncio.to_thread(work))
    except asyncio.CancelledError:
        await Awaiting().call(None, running.acquire)
        raise
    await notice_cancellation()
    return await result if inspect.isawaitable(result) else result
