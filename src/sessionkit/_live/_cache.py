"""The live objects of one store: which are in use, and when each is due to be closed.

A resource is *retired* when it leaves its shelf, and closed once no open block uses it. Methods that retire
return what can be closed now, for the caller to close outside the lock.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from attrs import Factory, define

from .._engine._drivers import Driver, Signal
from .._errors import LimitExceeded
from .._system._forking import forks
from ._closers import Closer


@define(eq=False)
class Resource:
    value: Any
    arguments: dict[str, Any]
    clears: int
    record_key: str
    closer: Closer | None = None
    serial: int = 0  # In the order in which builds finished.
    last_used: int = 0
    users: int = 0
    is_retired: bool = False


@define(eq=False)
class Build:
    builder: object
    waiters: list[Signal] = Factory(list)


@define(eq=False)
class Shelf:
    """One function's values by session uid, least recently used first."""

    name: str
    max_live: int
    idle: float  # In microseconds.
    resources: OrderedDict[str, Resource] = Factory(OrderedDict)
    builds: dict[str, Build] = Factory(dict)

    def is_idle(self, resource: Resource, now: int) -> bool:
        return not resource.users and 0 < self.idle < now - resource.last_used

    def retire(self, uids: Iterable[str]) -> list[Resource]:
        retired = [self.resources.pop(uid) for uid in list(uids) if uid in self.resources]
        for resource in retired:
            resource.is_retired = True
        return [resource for resource in retired if not resource.users]

    def make_room(self, uid: str) -> list[Resource]:
        if not self.max_live or uid in self.resources:
            return []
        newcomers = sum(other not in self.resources for other in self.builds.keys() | {uid})
        if len(self.resources) + newcomers <= self.max_live:
            return []
        for other, resource in self.resources.items():
            if not resource.users and other not in self.builds:
                return self.retire([other])
        raise LimitExceeded(
            f"All {self.max_live} live objects of {self.name} are in use. Try again in a moment."
        )


class LiveCache:
    def __init__(self, now: Callable[[], int]) -> None:
        self.now = now
        self.lock = threading.RLock()
        self.shelves: list[Shelf] = []
        self.is_closed = False
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        self.lock = threading.RLock()
        for shelf in self.shelves:
            shelf.resources, shelf.builds = OrderedDict(), {}

    def exist(self) -> bool:
        return bool(self.shelves) and any(shelf.resources for shelf in self.shelves)

    def sessions(self) -> dict[str, str]:
        """The record key of each session that has a value here, by uid."""
        with self.lock:
            kept = (each for shelf in self.shelves for each in shelf.resources.items())
            return {uid: resource.record_key for uid, resource in kept}

    def _retire(self, choose: Callable[[Shelf], Iterable[str]]) -> list[Resource]:
        with self.lock:
            return [resource for shelf in self.shelves for resource in shelf.retire(choose(shelf))]

    def retire_sessions(self, uids: Collection[str]) -> list[Resource]:
        return self._retire(lambda _: uids)

    def retire_all(self) -> list[Resource]:
        return self._retire(lambda shelf: shelf.resources)

    def retire_idle(self) -> list[Resource]:
        now = self.now()
        return self._retire(
            lambda shelf: (uid for uid, each in shelf.resources.items() if shelf.is_idle(each, now))
        )

    def retire_stale(self, uids: Collection[str], clears: Mapping[str, int]) -> list[Resource]:
        """Retire what these sessions had before they ended or were cleared. `clears` lacks the ended ones."""

        def is_stale(uid: str, resource: Resource | None) -> bool:
            return resource is not None and (uid not in clears or resource.clears < clears[uid])

        return self._retire(
            lambda shelf: (uid for uid in uids if is_stale(uid, shelf.resources.get(uid)))
        )

    def leave(self, used: Mapping[Resource, Shelf], uid: str) -> list[Resource]:
        """A block has ended. Idle time counts from here."""
        with self.lock:
            for resource, shelf in used.items():
                resource.users -= 1
                resource.last_used = self.now()
                if shelf.resources.get(uid) is resource:
                    shelf.resources.move_to_end(uid)
            return [resource for resource in used if resource.is_retired and not resource.users]

    async def close(self, io: Driver, resources: Iterable[Resource]) -> None:
        # The latest first: one that was built from another may need it to close.
        for resource in sorted(resources, key=lambda each: -each.serial):
            if resource.closer is not None:
                await resource.closer.close(io)
