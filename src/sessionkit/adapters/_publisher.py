"""Tells a status board about a session after each call."""

import json
import os
import threading
from collections import OrderedDict
from contextlib import suppress
from functools import cached_property
from typing import Any

from .._store._for_adapters import Key, has_ended, totals
from .._store._ids import HANDLE
from .._store._session import Session
from .._system import _processes
from .._system._files import digest
from ..status import Status, StatusBoard
from ..status._status import Withdrawal

_REMEMBERED = 1000


class Publisher:
    """`is_local` is that of the session's caller."""

    def __init__(self, board: StatusBoard) -> None:
        if not isinstance(board, StatusBoard):
            raise TypeError(f"status must be a StatusBoard, not {type(board).__name__}.")
        self._board = board
        self._lock = threading.Lock()
        # The last `tool_calls` that was published, by session uid.
        self._calls: OrderedDict[str, float] = OrderedDict()

    def publish(self, key: Key, is_local: bool, session: Session[Any]) -> None:
        if has_ended(session):
            return self.withdraw(key, is_local)
        if (found := totals(session)) is None:
            return
        uid, counters, alerts = found
        place, calls = self._place(key, is_local), counters.get("tool_calls", 0)
        status = Status(**place, started_at=session.created_at, counters=counters, alerts=alerts)
        with self._lock:  # Parallel calls do not always return in the order of their commits.
            self._calls[uid] = max(calls, self._calls.pop(uid, 0))
            if calls == self._calls[uid]:
                self._board.publish(status)
            if len(self._calls) > _REMEMBERED:
                self._calls.popitem(last=False)

    def withdraw(self, key: Key, is_local: bool) -> None:
        """Say that a session has ended."""
        self._board.publish(Withdrawal(**self._place(key, is_local)))

    def erase(self, key: Key) -> None:
        """Remove a session's status files before returning."""
        for is_local in (False, True):
            self.withdraw(key, is_local)
            self._board.load()  # Reading writes all that is due.

    def _place(self, key: Key, is_local: bool) -> dict[str, Any]:
        """Only a handle is unique everywhere. Two windows that use "default" need a file each."""
        window = self._window if is_local else {}
        name = json.dumps([*key, window.get("project_root"), window.get("host_pid")])
        return window | {"session_id": digest(key[1] if HANDLE.fullmatch(key[1]) else name)}

    @cached_property
    def _window(self) -> dict[str, Any]:
        """Where a local caller works: the project, and the agent that started this server."""
        window: dict[str, Any] = {}
        with suppress(OSError):  # The directory has been removed.
            # Windows keeps the case that it was typed in.
            window["project_root"] = os.path.realpath(os.getcwd())
        if host := _processes.host():
            window.update(host_pid=host.pid, host_started=host.started)
        return window
