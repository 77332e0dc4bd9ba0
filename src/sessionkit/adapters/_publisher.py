"""Tells a status board about a session after each call."""

import json
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from functools import cached_property

from .._store import _tallies
from .._store._ids import HANDLE
from .._system import _processes
from .._system._files import digest
from .._values import moment
from ..backends._interface import Key, Opened
from ..status import Status, StatusBoard
from ..status._status import Withdrawal
from ._caller import Caller

_REMEMBERED = 1000


class Publisher:
    def __init__(self, board: StatusBoard) -> None:
        if not isinstance(board, StatusBoard):
            raise TypeError(f"status must be a StatusBoard, not {type(board).__name__}.")
        self._board = board
        self._lock = threading.Lock()
        self._calls: OrderedDict[str, float] = (
            OrderedDict()
        )  # The last `tool_calls` published, by session uid.

    @cached_property
    def _place(self) -> tuple[str | None, int | None, float | None]:
        """The project, and the host's pid and start time."""
        host, root = _processes.host(), None
        with suppress(OSError):  # The directory has been removed.
            root = os.getcwd()
        return (root, host.pid, host.started) if host else (root, None, None)

    def publish(self, caller: Caller, key: Key, opened: Opened | None) -> None:
        """Publish a session's tallies, or with `None` that it has ended."""
        root, host_pid, host_started = self._place if caller.local else (None, None, None)
        # Only a handle is unique everywhere. Two windows that both use the name "default" need a file each.
        name = digest(key[1] if HANDLE.fullmatch(key[1]) else json.dumps([*key, root, host_pid]))
        if opened is None:
            self._board.publish(Withdrawal(session_id=name, project_root=root))
            return
        status = Status(
            session_id=name,
            project_root=root,
            started_at=moment(opened.created_at),
            counters=_tallies.of_kind(_tallies.COUNTER, opened.tallies),
            alerts=_tallies.of_kind(_tallies.ALERT, opened.tallies),
            host_pid=host_pid,
            host_started=host_started,
        )
        with self._lock:
            if self._is_latest(opened.uid, opened.tallies.get(_tallies.TOOL_CALLS, 0)):
                self._board.publish(status)

    def _is_latest(self, uid: str, calls: float) -> bool:
        """Parallel calls do not always return in the order of their commits."""
        self._calls[uid] = max(calls, self._calls.pop(uid, 0))
        if len(self._calls) > _REMEMBERED:
            self._calls.popitem(last=False)
        return calls == self._calls[uid]
