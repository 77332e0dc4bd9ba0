"""Notices clients that connect anew for each call, and so never see their session again."""

import logging
import threading
from collections import OrderedDict

log = logging.getLogger("sessionkit")

_WATCHED = 50  # The latest connections.
_ENOUGH = 10  # Fewer may just be users who have only begun.
_SHARE = 0.8


class ConnectionWatch:
    """Warns once when nearly all recent connections have made a single call."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._lock = threading.Lock()
        self._called_once: OrderedDict[str, bool] = OrderedDict()
        self._has_warned = False

    def forget(self) -> None:
        with self._lock:
            self._called_once.clear()
            self._has_warned = False

    def note_call(self, connection: str) -> None:
        with self._lock:
            is_first_call = connection not in self._called_once
            self._called_once[connection] = is_first_call
            self._called_once.move_to_end(connection)
            if len(self._called_once) > _WATCHED:
                self._called_once.popitem(last=False)
            if is_first_call and not self._has_warned:
                self._warn_if_usual()

    def _warn_if_usual(self) -> None:
        single, total = sum(self._called_once.values()), len(self._called_once)
        if single < max(_ENOUGH, _SHARE * total):
            return
        self._has_warned = True
        log.warning(
            f"{single} of the last {total} connections made a single call. A client that connects "
            f"anew for each call gets an empty {self._noun} every time, because by_transport gives "
            "each connection its own. Have the client keep its connection open, or leave "
            "by_transport out of identify, so that callers use handles."
        )
