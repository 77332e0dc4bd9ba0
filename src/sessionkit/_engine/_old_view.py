"""Shows a namespace of format 1 as records, so that it can be read without being migrated."""

from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Any

from attrs import define

from ..backends._format1 import READ_FORMAT_1, OldSession, Summary
from ..backends._interface import Backend, Order, Outcome, Record, Write
from ..backends._memory import MemoryBackend
from ._encryption import Cipher
from ._migration import copy_of, outline_of
from ._namespace import COPIED, META, Namespace

_PAGE = 1000


@define
class _Outline:
    """The sessions without their contents. Format 1 has no index in the order of record keys."""

    summary: Summary | None
    sessions: dict[str, OldSession]
    index: MemoryBackend
    kept_until: float  # It is used until then even if it is out of date.


class OldView(Backend):
    """Contents are always current. The outline is made again when version 1.0.0 has written."""

    def __init__(self, backend: Backend, namespace: Namespace, cipher: Cipher) -> None:
        self.location = backend.location
        self.concurrency = 1
        self._backend = backend
        self._namespace = namespace
        self._cipher = cipher
        self._outline = _Outline(None, {}, MemoryBackend(), 0)

    def get(
        self, namespace: str, key: str, parts: Sequence[str]
    ) -> tuple[Record | None, Mapping[str, bytes]]:
        old = self._outline.sessions.get(key) or self._current(exact=True).sessions.get(key)
        found = self._read("contents", [old]) if old else []
        if self._is_migrated():
            return self._backend.get(namespace, key, parts)
        if not found:
            return None, {}
        copy = copy_of(found[0], self._cipher)
        return copy.new, {name: copy.parts[name] for name in parts if name in copy.parts}

    def scan(
        self, namespace: str, groups: Sequence[str], order: Order, after: int | None, limit: int
    ) -> list[Record]:
        return self._index().scan(namespace, groups, order, after, limit)

    def count(self, namespace: str, group: str, times: range | None, limit: int) -> int:
        return self._index().count(namespace, group, times, limit)

    def walk(self, namespace: str, after: str, limit: int) -> list[Record]:
        return self._index().walk(namespace, after, limit)

    def counters(self, namespace: str, names: Sequence[str]) -> Mapping[str, int]:
        return self._index().counters(namespace, names)

    def is_alive(self, namespace: str, holder: str) -> bool:
        return self._backend.is_alive(namespace, holder)

    def put(self, namespace: str, write: Write) -> Outcome:
        raise TypeError("Format 1 is migrated before anything is written.")

    def set_alive(self, namespace: str, holder: str, alive: bool) -> None:
        raise TypeError("Format 1 is migrated before any lock is taken.")

    def _read(self, method: str, *arguments: object) -> Any:
        read = getattr(self._backend, READ_FORMAT_1)
        return read(self._namespace.stored_name, method, *arguments)

    def _is_migrated(self) -> bool:
        """Ask after reading the old data: once it is migrated, some may have been removed."""
        record, _ = self._backend.get(self._namespace.stored_name, META, ())
        return record is not None and COPIED not in self._namespace.decoded(record)

    def _index(self) -> Backend:
        outline = self._current(exact=False)
        return self._backend if self._is_migrated() else outline.index

    def _current(self, *, exact: bool) -> _Outline:
        if exact or monotonic() > self._outline.kept_until:
            summary = self._read("summary")
            if summary != self._outline.summary:
                self._outline = self._new_outline(summary)
        return self._outline

    def _new_outline(self, summary: Summary | None) -> _Outline:
        started = monotonic()
        sessions: dict[str, OldSession] = {}
        writes: dict[str, Write] = {}
        after = 0
        while True:
            page: list[OldSession] = self._read("sessions", after, _PAGE)
            for old in page:  # One that is written meanwhile comes again, further on.
                if old.uid is not None:
                    write = outline_of(old)
                    sessions[write.key] = old
                    writes[write.key] = write
            if len(page) < _PAGE or page[-1].sequence <= after:
                break
            after = page[-1].sequence

        index = MemoryBackend()
        for key, write in writes.items():
            index.put(self._namespace.shard_of(key), write)
        if summary is not None:
            index.put(self._namespace.stored_name, Write(META, None, None, counters=summary.totals))
        # Or else each page of a long listing would read all sessions of a busy namespace again.
        finished = monotonic()
        kept_for = 10 * (finished - started) if len(sessions) > _PAGE else 0
        return _Outline(summary, sessions, index, finished + kept_for)
