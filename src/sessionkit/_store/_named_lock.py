"""A session's named lock."""

from .._engine._claims import NAMED
from .._engine._drivers import BLOCKING, Driver, Scope, run
from .._engine._locks import Hold
from .._engine._writes import Commit
from .._errors import SessionError, SessionNotFound
from .._system._files import digest
from ._transaction import Transaction


class NamedLock(Scope[None]):
    _hold: Hold | None = None

    def __init__(self, transaction: Transaction, title: str, timeout: float) -> None:
        self._transaction = transaction
        self._engine = transaction.shared.engine
        self._endings = transaction.shared.endings
        self._title = title
        self._timeout = timeout

    async def enter(self, io: Driver) -> None:
        transaction = self._transaction
        await transaction.make_stored(io)
        # With the uid in its name, a later session with the same id has locks of its own.
        name = NAMED + digest(transaction.uid + self._title).encode()
        hold = self._hold = Hold(transaction.opening.key, name)
        hold.uid = transaction.head.uid
        hold.title = self._title
        try:
            await self._engine.acquire(io, hold, self._timeout)
        finally:
            await self._endings.announce(io, hold.removed)

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        assert self._hold is not None
        try:
            await self._engine.release(io, self._hold, Commit())
        except SessionError as failure:
            if error is None and not isinstance(failure, SessionNotFound):
                raise
        finally:
            await self._endings.announce(io, self._hold.removed)

    def abandon(self) -> None:
        if self._hold is not None:
            run(self._engine.withdraw(BLOCKING, self._hold))
