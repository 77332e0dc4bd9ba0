"""A session's named lock."""

from .._engine._drivers import BLOCKING, Driver, Scope, run
from .._engine._head import NAMED
from .._engine._holds import Hold
from .._engine._rules import Commit
from .._errors import SessionError, SessionNotFound
from .._system._files import digest
from ._transaction import Transaction


class NamedLock(Scope[None]):
    _hold: Hold | None = None

    def __init__(self, transaction: Transaction, title: str, timeout: float) -> None:
        self._transaction = transaction
        self._engine = transaction.shared.engine
        self._title = title
        self._timeout = timeout

    async def enter(self, io: Driver) -> None:
        transaction = self._transaction
        await transaction.make_stored(io)
        # With the uid in its name, a later session with the same id has locks of its own.
        name = NAMED + digest(transaction.head.uid + self._title)
        hold = self._hold = self._engine.holds.new(transaction.opening.key, name)
        hold.uid = transaction.head.uid
        hold.title = self._title
        await self._engine.acquire(io, hold, self._timeout)

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        assert self._hold is not None
        try:
            await self._engine.release(io, self._hold, Commit(is_rollback=error is not None))
        except SessionError as failure:
            if error is None and not isinstance(failure, SessionNotFound):
                raise

    def abandon(self) -> None:
        if self._hold is not None:
            run(self._engine.withdraw(BLOCKING, self._hold))
