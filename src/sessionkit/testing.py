"""Help for testing tools and expiry without a server and without sleeping."""

import sys
from datetime import UTC, datetime
from typing import Any

from . import _arguments
from ._engine._drivers import BLOCKING, run
from ._store._store import SessionStore, shared_by

if pytest := sys.modules.get("pytest"):  # Then a failed check of the contract shows its values.
    pytest.register_assert_rewrite("sessionkit._contract")

from ._contract import BackendContract

__all__ = ["BackendContract", "ManualClock", "reset", "restart"]


class ManualClock:
    """A `clock=` that moves only when told to.

    `start` is an aware datetime, or seconds since the epoch.
    """

    def __init__(self, start: datetime | float = datetime(2026, 1, 1, tzinfo=UTC)) -> None:
        if isinstance(start, datetime):
            if start.utcoffset() is None:
                raise ValueError("start must be an aware datetime: give it tzinfo=UTC.")
            start = start.timestamp()
        self._microseconds = round(_arguments.seconds("start", start) * 1e6)

    def __call__(self) -> float:
        return self._microseconds / 1e6

    def advance(self, duration: _arguments.Duration) -> None:
        """Move the clock by a `timedelta` or by seconds. A negative duration steps it back."""
        amount = duration if isinstance(duration, int | float) else duration.total_seconds()
        self._microseconds += round(amount * 1e6)


def reset(store: SessionStore[Any]) -> None:
    """End every session, and forget all that the store and its adapters remember.

    Call it from a fixture, so that tests can share a server's store. It empties the whole
    namespace, also when it is given an owner's view.
    """
    from ._store._operations import _erase

    run(_erase.reset(shared_by(store), BLOCKING))


def restart(store: SessionStore[Any]) -> None:
    """Forget what a restart on a durable backend would: live objects, documents and caches.

    Sessions stay, so a test sees whether a tool relies on something that was never stored.
    """
    from ._store._operations import _erase

    run(_erase.restart(shared_by(store), BLOCKING))
