"""Moving a namespace from format 1 to format 2, in place.

1. The meta record is written with a note of how far the copy has got. That write marks the
   namespace as format 2, after which version 1.0.0 is refused and the old data stands still.
2. Sessions, and then endings, are copied a page at a time. Each is written only if its key is
   free, so a page may be copied again after a kill, or by several workers at once.
3. The note is removed, in the write that adds the totals. Only now is the new data used.
4. The old data is removed.

Until step 3, reads go to the old data through `_old_view.py`.
"""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from .._errors import BackendError, Reason
from .._system._files import digest
from ..backends._format1 import (
    NOT_TEXT,
    READ_FORMAT_1,
    Contents,
    OldEnding,
    OldEntry,
    OldSession,
    Summary,
)
from ..backends._interface import Backend, Record, Write
from . import _logs
from ._encryption import Cipher
from ._head import ENDED, IDLE, STATE, Head, Key, group_of, new_uid, owner_tag, record_key, to_text
from ._namespace import COPIED, META, Namespace
from ._records import counted
from ._steps import Step, call, together

log = logging.getLogger("sessionkit")

_PAGE = 100
_PAGE_BYTES = 2**21
_BYTES_PER_TURN = 200  # Besides its text: a rough measure of the work that it takes.
_HAS_OLD_DATA = "has_format_1"  # In the meta record, until step 4 is done.


def _text(stored: bytes) -> str:
    try:
        return to_text(stored)
    except ValueError:
        return stored.decode(errors="replace")


def _key(old: OldSession | OldEnding) -> Key:
    return _text(old.owner), _text(old.name) or "?"


def _head(old: OldSession) -> Head:
    """Claims are left out: their holders can no longer commit."""
    key, uid = _key(old), old.uid
    if not (uid and uid.isalnum()):  # Workspaces go by it, so no two sessions may get the same.
        uid = digest(record_key(key), 24).encode()
    head = Head().successor(key, uid, old.created_at)
    head.last_active = max(old.created_at, old.last_active)
    head.has_state = old.state_size > 0
    head.is_blank = not (head.has_state or old.next_turn or old.clears)
    head.clears = old.clears
    head.next_turn = max(old.next_turn, old.turn_count, 0)
    head.first_turn = head.next_turn - max(old.turn_count, 0)
    return head


def _creation(old: OldSession, head: Head, parts: dict[str, bytes]) -> Write:
    """The record is filed by its last activity, as for a store without `max_age`."""
    key = record_key(head.key)
    groups = (IDLE, group_of(IDLE, owner_tag(head.key[0]))) if old.owner else (IDLE,)
    version = f"old{head.last_active:x}n{head.next_turn:x}"
    record = Record(key, version, head.encode(), groups, head.last_active, old.sequence)
    return Write(key, None, record, parts, counters=counted(key, None, record), flush=False)


def outline_of(old: OldSession) -> Write:
    """A write of just enough to list and count a session."""
    return _creation(old, _head(old), {})


def copy_of(old: Contents, cipher: Cipher) -> Write:
    """The write that creates a session of format 1 in format 2."""
    head = _head(old.session)
    parts = {} if old.state is None else {STATE: old.state}
    head.has_state = old.state is not None
    head.is_blank &= not (head.has_state or old.changes)

    turns = old.turns
    if len(turns) < old.session.turn_count:  # A history with a gap must not read as a shorter one.
        turns = [(NOT_TEXT, None, 0), *turns]
    head.next_turn = max(head.next_turn, len(turns))
    head.first_turn = head.next_turn - len(turns)
    for name, turn in zip(_logs.turn_names(head, len(turns)), turns, strict=True):
        parts[name], characters = _pack(turn, head.chars_end)
        head.chars_end += characters
    head.next_change = len(old.changes)
    for name, change in zip(_logs.change_names(head), old.changes, strict=True):
        parts[name], _ = _pack(change, 0)

    key = record_key(head.key)
    if old.tallies:
        head.tallies = cipher.seal(old.tallies, key, head.uid, "tallies")
    sealed = {name: cipher.seal(content, key, head.uid, name) for name, content in parts.items()}
    return _creation(old.session, head, sealed)


def _pack(old: OldEntry, chars_before: int) -> tuple[bytes, int]:
    """Return an entry as it is stored, and its characters. A damaged one keeps its bytes."""
    first, second, at = old
    try:
        entry = to_text(first), None if second is None else to_text(second), at
        return _logs.pack_entry(entry, chars_before), len(entry[0]) + len(entry[1] or "")
    except ValueError:
        return _logs.pack_entry(("", "", at), chars_before) + NOT_TEXT + first + (second or b""), 0


def _endings(page: Iterable[OldEnding]) -> Iterator[Write]:
    for old in page:
        with suppress(ValueError):  # An ending without a reason tells nothing.
            head = Head().ended(Reason(old.reason.decode()))
            key = record_key(_key(old))
            record = Record(
                key, f"old{old.sequence:x}", head.encode(), (ENDED,), None, old.sequence
            )
            yield Write(key, None, record, counters=counted(key, None, record), flush=False)


def _within_budget(page: Sequence[OldSession]) -> Sequence[OldSession]:
    size = 0
    for count, old in enumerate(page, 1):
        size += old.state_size + old.chars + old.turn_count * _BYTES_PER_TURN
        if size > _PAGE_BYTES:
            return page[:count]
    return page


def _settings(summary: Summary | None) -> dict[str, Any]:
    """What the meta record takes over from format 1."""
    if summary is None:
        return {}
    try:
        bounds = {name: abs(int(bound)) for name, bound in json.loads(summary.bounds).items()}
    except (ValueError, TypeError, AttributeError):
        bounds = {}
    return {"origin": summary.origin, "bounds": bounds, "filing": "", _HAS_OLD_DATA: True}


class Migration:
    def __init__(self, backend: Backend, namespace: Namespace, cipher: Cipher) -> None:
        self._is_possible = hasattr(backend, READ_FORMAT_1)
        self._location = backend.location
        self._namespace = namespace
        self._cipher = cipher

    def look(self) -> Step[Record | None]:
        """Like `Namespace.look`, but it also finds a namespace that is still in format 1."""
        record = yield from self._namespace.look()
        if record is None and self._is_possible and (summary := (yield self._read("summary"))):
            self._namespace.adopt(self._first_meta() | _settings(summary))
        return record

    def advance(self) -> Step[bool]:
        """Do a bounded part of the migration, and say whether the namespace can be written."""
        namespace = self._namespace
        if namespace.is_writable or not self._is_possible:
            return True
        record = yield from self.look()
        if record is None:
            # Also when there is no old data, since version 1.0.0 could yet write some.
            yield from self._replace(None, self._first_meta() | (namespace.meta or {}))
            return False
        meta = namespace.decoded(record)
        if COPIED in meta:
            yield from self._copy_some(record, meta)
            return False
        if _HAS_OLD_DATA in meta:
            yield from self._remove_some(record, meta)
            return False
        return True

    def _first_meta(self) -> dict[str, Any]:
        progress = {"sessions": 0, "endings": 0}
        return self._namespace.new_meta() | {COPIED: progress}

    def _copy_some(self, record: Record, meta: dict[str, Any]) -> Step[None]:
        summary: Summary | None = yield self._read("summary")
        if summary is not None:
            self._namespace.check_keys()
            meta |= _settings(summary)
            progress = meta[COPIED]
            for kind, copy in (("sessions", self._copy_sessions), ("endings", self._copy_endings)):
                reached = yield from copy(progress[kind])
                if reached > progress[kind]:
                    yield from self._replace(record, meta | {COPIED: progress | {kind: reached}})
                    return
        del meta[COPIED]
        yield from self._replace(record, meta, summary.totals if summary else {})

    def _copy_sessions(self, after: int) -> Step[int]:
        page = _within_budget((yield self._read("sessions", after, _PAGE)))
        found: list[Contents] = yield self._read("contents", page)
        yield from self._put_all(copy_of(each, self._cipher) for each in found)
        return max((each.sequence for each in page), default=after)

    def _copy_endings(self, after: int) -> Step[int]:
        page: list[OldEnding] = yield self._read("endings", after, _PAGE)
        yield from self._put_all(_endings(page))
        return max((each.sequence for each in page), default=after)

    def _remove_some(self, record: Record, meta: dict[str, Any]) -> Step[None]:
        if not (yield self._read("remove_some", _PAGE)):
            return
        del meta[_HAS_OLD_DATA]
        if not (yield from self._replace(record, meta)):
            return
        name = self._namespace.name
        log.info("The namespace %r in %s is now in format 2.", name, self._location)
        if self._cipher.is_on:
            try:
                yield "scrub", (self._namespace.stored_name,)
            except BackendError as error:
                log.warning("Free space may still hold unencrypted data of %r: %s", name, error)

    def _read(self, method: str, *arguments: object) -> tuple[str, tuple[object, ...]]:
        return READ_FORMAT_1, (self._namespace.stored_name, method, *arguments)

    def _put_all(self, writes: Iterable[Write]) -> Step[None]:
        shard_of = self._namespace.shard_of
        yield from together(call("put", shard_of(write.key), write) for write in writes)

    def _replace(
        self, record: Record | None, meta: dict[str, Any], totals: dict[str, int] | None = None
    ) -> Step[bool]:
        """If another worker was first, the next step goes on from where that one has got to."""
        new = Record(META, new_uid().decode(), json.dumps(meta).encode())
        write = Write(META, record, new, counters=totals or {})
        outcome = yield "put", (self._namespace.stored_name, write)
        return bool(outcome.applied)
