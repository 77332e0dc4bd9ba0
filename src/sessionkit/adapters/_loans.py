"""A writing block that an inner call shares with the call that opened it."""

from typing import Any

from .._store._for_adapters import Driver, progress
from .._store._session import BorrowedBlock, Session

HALF_DONE = (
    "Nothing was saved: an inner call or block changed this session, and then failed or had not "
    "finished. The tool must wait for it, and let its error through."
)


class Loan(BorrowedBlock[Any]):
    """It cannot be rolled back alone, so it stays among `unsettled` if it fails after a change."""

    def __init__(self, session: Session[Any], unsettled: set["Loan"]) -> None:
        super().__init__(session)
        self._before = progress(session)
        self._unsettled = unsettled
        unsettled.add(self)

    def has_changed(self) -> bool:
        return progress(self._session) != self._before

    async def exit(self, io: Driver, error: BaseException | None) -> None:
        if error is None or not self.has_changed():
            self._unsettled.discard(self)
        await super().exit(io, error)
