"""Notices clients that connect anew for each call, and so never see their session again."""

import logging
from collections import Counter, deque

log = logging.getLogger("sessionkit")

_WATCHED = 100  # The latest calls.
_ENOUGH = 10  # Fewer may just be users who have only begun.
_SHARE = 0.8


class ConnectionWatch:
    """Warns once when nearly all recent connections have made a single call."""

    def __init__(self, noun: str) -> None:
        self._noun = noun
        self._callers: deque[str] = deque(maxlen=_WATCHED)
        self._has_warned = False

    def forget(self) -> None:
        self._callers.clear()
        self._has_warned = False

    def note_call(self, connection: str) -> None:
        self._callers.append(connection)
        calls = list(Counter(self._callers.copy()).values())
        single, total = calls.count(1), len(calls)
        if self._has_warned or single < max(_ENOUGH, _SHARE * total):
            return
        self._has_warned = True
        log.warning(
            f"{single} of the last {total} connections made a single call. A client that connects "
            f"anew for each call gets an empty {self._noun} every time, because by_transport gives "
            "each connection its own. Have the client keep its connection open, or leave "
            "by_transport out of identify, so that callers use handles."
        )
