"""What the backends with a database share: each call is a batch of one."""

# mypy: disable-error-code="no-any-return"

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ._interface import Backend, Call, Order, Outcome, Record, Write

# The methods that can share a batch, and their arguments after the namespace.
METHODS = {
    "get": ("key", "read"),
    "put": ("write",),
    "scan": ("groups", "order", "after", "limit"),
    "count": ("group", "times", "limit"),
    "walk": ("after", "limit"),
    "counters": ("names",),
    "set_alive": ("holder", "alive"),
    "is_alive": ("holder",),
}


class BatchingBackend(Backend):
    """Has all of the methods that a backend must have, given `_run`."""

    @abstractmethod
    def _run(self, namespace: str, calls: Sequence[Call]) -> list[Any]:
        """Make the first of these calls in their order, as many as can go together.

        Return the result or the error of each call that was made. Return none if several were
        refused as a whole, and some may work alone. An error that is raised counts for all.
        """

    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        return self._call("get", namespace, key, parts)

    def put(self, namespace: str, write: Write) -> Outcome:
        return self._call("put", namespace, write)

    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        return self._call("scan", namespace, groups, order, after, limit)

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        return self._call("count", namespace, group, times, limit)

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        return self._call("walk", namespace, after, limit)

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        return self._call("counters", namespace, names)

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        self._call("set_alive", namespace, holder, alive)

    def is_alive(self, namespace: str, holder: str) -> bool:
        return self._call("is_alive", namespace, holder)

    def run_together(self, calls: Sequence[Call]) -> list[Any]:
        """Make each namespace's calls in their order, in as few batches as they fit."""
        batches: defaultdict[str, list[Call]] = defaultdict(list)
        for name, arguments in calls:
            if name not in METHODS:
                return super().run_together(calls)
            batches[arguments[0]].append((name, arguments))
        results = {namespace: self._run_all(namespace, own) for namespace, own in batches.items()}
        return [next(results[arguments[0]]) for _, arguments in calls]

    def _call(self, name: str, *arguments: Any) -> Any:
        [result] = self._run(arguments[0], [(name, arguments)])
        if isinstance(result, Exception):
            raise result
        return result

    def _run_all(self, namespace: str, calls: list[Call]) -> Iterator[Any]:
        results: list[Any] = []
        at_once = len(calls)
        while rest := calls[len(results) :]:
            try:
                made = self._run(namespace, rest[:at_once])
            except Exception as error:
                made = [error] * len(rest)
            results += made
            if not made:
                at_once = 1
        return iter(results)
