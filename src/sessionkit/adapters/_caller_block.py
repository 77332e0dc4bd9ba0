"""What `open` returns: a call's block around the author's own code."""

from collections.abc import Callable
from typing import Generic, NoReturn

from .._errors import SessionError
from .._store._for_adapters import Session, without_loop
from .._values import S
from ._call import Call, Mode
from ._identity._caller import Caller
from ._messages import session_error_in, unmasked


class CallerBlock(Generic[S]):
    """Opens a caller's session under `with` or `async with`."""

    _call: Call | None = None

    def __init__(
        self, new_call: Callable[[], Call], mode: Mode, caller: Caller, given: object, unmasks: bool
    ) -> None:
        self._new_call = new_call
        self._opening = mode, caller, given
        self._unmasks = unmasks

    async def _enter(self, *, is_blocking: bool) -> Session[S]:
        if self._call is not None:
            raise SessionError("This block is open already. Call open() again for each `with`.")
        call = self._new_call()
        call.is_blocking = is_blocking
        try:
            await call.open(*self._opening)
        except SessionError as error:
            self._raise(call, error)
        assert call.session is not None
        self._call = call
        return call.session

    async def __aenter__(self) -> Session[S]:
        return await self._enter(is_blocking=False)

    async def __aexit__(self, kind: object, error: BaseException | None, _: object) -> None:
        call, self._call = self._call, None
        assert call is not None
        try:
            await call.close(error)
        except SessionError as failure:
            self._raise(call, failure)
        if self._unmasks and (cause := session_error_in(error)):
            self._raise(call, cause)

    def __enter__(self) -> Session[S]:
        return without_loop(self._enter(is_blocking=True))

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        without_loop(self.__aexit__(kind, error, None))

    def _raise(self, call: Call, error: SessionError) -> NoReturn:
        raise unmasked(error, call.make_error) if self._unmasks else error
