"""Tells a status board about a session after each call."""

import json
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

from .._store._for_adapters import Key, has_ended, totals
from .._store._ids import HANDLE
from .._store._session import Session
from .._system import _processes
from .._system._files import digest
from ..status import Status, StatusBoard
from ..status._status import Withdrawal
from ._identity._caller import Caller

_REMEMBERED = 1000


class _Window(NamedTuple):
    """Where a local caller works: the project, and the agent that started this server."""

    root: str | None = None
    host_pid: int | None = None
    host_started: float | None = None


class Publisher:
    def __init__(self, board: StatusBoard) -> None:
        if not isinstance(board, StatusBoard):
            raise TypeError(f"status must be a StatusBoard, not {type(board).__name__}.")
        self._board = board
        self._lock = threading.Lock()
        # The last `tool_calls` that was published, by session uid.
        self._calls: OrderedDict[str, float] = OrderedDict()

    def publish(self, caller: Caller, key: Key, session: Session[Any]) -> None:
        if has_ended(session):
            return self.withdraw(caller, key)
        if (found := totals(session)) is None:
            return
        window = self._window_of(caller)
        status = Status(
            session_id=_name(key, window),
            project_root=window.root,
            started_at=session.created_at,
            counters=found.counters,
            alerts=found.alerts,
            host_pid=window.host_pid,
            host_started=window.host_started,
        )
        with self._lock:
            if self._is_latest(found.uid, found.counters.get("tool_calls", 0)):
                self._board.publish(status)

    def withdraw(self, caller: Caller, key: Key) -> None:
        """Say that a session has ended."""
        window = self._window_of(caller)
        self._board.publish(Withdrawal(session_id=_name(key, window), project_root=window.root))

    def erase(self, key: Key) -> None:
        """Remove a session's status files before returning."""
        for window in (_Window(), self._own_window):
            withdrawal = Withdrawal(session_id=_name(key, window), project_root=window.root)
            self._board.publish(withdrawal)
            self._board.load(withdrawal.session_id)  # Reading writes all that is due.

    def _window_of(self, caller: Caller) -> _Window:
        return self._own_window if caller.local else _Window()

    @cached_property
    def _own_window(self) -> _Window:
        root = None
        with suppress(OSError):  # The directory has been removed.
            root = os.path.realpath(os.getcwd())  # Windows keeps the case that it was typed in.
        host = _processes.host()
        return _Window(root, host.pid, host.started) if host else _Window(root)

    def _is_latest(self, uid: str, calls: float) -> bool:
        """Parallel calls do not always return in the order of their commits."""
        self._calls[uid] = max(calls, self._calls.pop(uid, 0))
        if len(self._calls) > _REMEMBERED:
            self._calls.popitem(last=False)
        return calls == self._calls[uid]


def _name(key: Key, window: _Window) -> str:
    """Only a handle is unique everywhere. Two windows that both use "default" need a file each."""
    if HANDLE.fullmatch(key[1]):
        return digest(key[1])
    return digest(json.dumps([*key, window.root, window.host_pid]))
