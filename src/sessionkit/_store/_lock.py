"""A session's named lock."""

from .._errors import SessionError
from .._system._files import digest
from ..backends._interface import Claim, Key
from ._drivers import Driver, Scope
from ._holds import Hold, Holds


class NamedLock(Scope[None]):
    def __init__(self, holds: Holds, key: Key, uid: str, title: str, timeout: float) -> None:
        self._holds, self._key, self._uid, self._title, self._timeout = (
            holds,
            key,
            uid,
            title,
            timeout,
        )
        self._hold: Hold

    async def _enter(self, io: Driver) -> None:
        claim, name = Claim(self._key, uid=self._uid), f"l{digest(self._title)}"
        self._hold, _ = await self._holds.acquire(io, claim, name, self._timeout, self._title)

    async def _exit(self, io: Driver, error: BaseException | None) -> None:
        try:
            await self._holds.release(io, self._hold)
        except SessionError:
            if error is None:
                raise
