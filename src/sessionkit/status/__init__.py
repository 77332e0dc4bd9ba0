"""Small files from which a status line reads its session's numbers. This package needs no store."""

from ._board import StatusBoard
from ._status import Status

__all__ = ["Status", "StatusBoard"]
