"""What `open` returns: a caller's block around the author's own code."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from .._errors import SessionBusy, SessionError
from .._store._for_adapters import Driver, is_readonly
from .._store._session import Session
from .._values import S
from ._call import CallerBlock
from ._messages import ErrorMaker, session_error_in, unmasked

_GLANCE = 0.01  # Seconds between a task's looks at the tool that has its session.
_AWAITED_TASK = (
    "The tool that started this task still has the session. If that tool waits for the task, use "
    "current_session() in it instead of sessions.open()."
)


class OwnBlock(CallerBlock[S]):
    """With `make_error`, a `SessionError` that leaves it is also the framework's own error."""

    make_error: ErrorMaker | None = None

    async def enter(self, io: Driver) -> Session[S]:
        with self._unmasking():
            return await super().enter(io)

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        with self._unmasking():
            await super().exit(io, error)
            if self.make_error and (cause := session_error_in(error)):
                raise cause

    @contextmanager
    def _unmasking(self) -> Iterator[None]:
        try:
            yield
        except SessionError as error:
            if (make_error := self.make_error) is None:
                raise
            raise unmasked(error, lambda each: make_error(self.worded(each)))  # noqa: B904

    async def _may_borrow(self, io: Driver, lender: CallerBlock[Any]) -> bool:
        """A task that the tool awaits shares its block. Any other may outlive that.

        One that would have to wait for its own does so until the tool ends, or comes to await it.
        """
        session, deadline = lender.session, monotonic() + self.mode.timeout
        while session and lender.session and not _waits_for_this_code(lender.task):
            if io.blocks or self.mode.readonly or is_readonly(session):
                return False
            if monotonic() >= deadline:
                raise SessionBusy(_AWAITED_TASK)
            await asyncio.sleep(_GLANCE)
        return lender.session is not None


def _waits_for_this_code(task: Any) -> bool:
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
