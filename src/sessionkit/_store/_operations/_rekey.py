"""Encrypting all that is stored under the first key, beside running servers.

Content stays the same, so no lock is needed: each write goes through only if nobody else's has.
"""

from collections.abc import Sequence

from ..._engine import _logs, _tallies
from ..._engine._drivers import Driver
from ..._engine._head import ENDED, FIXED_PARTS, Head, head_of, owner_tag
from ..._engine._pieces import NO_MANIFEST, manifest_of, piece_name
from ..._engine._records import Records
from ..._engine._rules import HUGE
from ..._engine._steps import Step, together
from ..._errors import SessionError, StateError
from ..._files._manifest import Manifest
from .._shared import Shared
from ._long_work import Progress

_SESSIONS_AT_ONCE = 16
_ENTRIES_AT_ONCE = 256


async def rekey(shared: Shared, scope: str | None, progress: Progress, io: Driver) -> int:
    engine, tag = shared.engine, scope and owner_tag(scope)
    if not engine.cipher.is_on:
        raise SessionError("rekey() needs a key to write with. Pass encryption_keys.")
    await shared.begin_writing(io)
    await engine.begin_storing(io)
    queries = await engine.for_reading(io)
    total = (await queries.census(io, tag)).stored
    done = rewritten = unreadable = 0
    cause = None
    async for page in queries.records(io, tag, size=_SESSIONS_AT_ONCE):
        sessions = [
            _Rewrite(engine.records, record.key, head_of(record))
            for record in page
            if ENDED not in record.groups
        ]
        while unfinished := [each for each in sessions if each.batches]:
            engine.check_open()
            await engine.runner.run(io, _advance_all, unfinished)
            await io.pause()
        errors = [each.error for each in sessions if each.error is not None]
        cause = cause or next(iter(errors), None)
        unreadable += len(errors)
        rewritten += sum(each.is_rewritten for each in sessions)
        done += len(sessions)
        progress(done, max(total, done))
    if engine.cipher.allows_plain:  # The database may still have copies of what was plain.
        for shard in queries.shards(tag):
            await io.call(engine.backend.scrub, shard)
    if cause is not None:
        raise StateError(
            f"{rewritten:,} sessions were rewritten, and {unreadable:,} could not be. "
            f"The first of those: {cause}"
        ) from cause
    return rewritten


def _advance_all(sessions: Sequence["_Rewrite"]) -> Step[object]:
    return together(each.advance() for each in sessions if each.batches)


class _Rewrite:
    """One session's parts, in batches. What is written after it was listed has the new key."""

    def __init__(self, records: Records, key: str, head: Head) -> None:
        self._records = records
        self._key = key
        self.is_rewritten = False
        self.error: StateError | None = None
        names = list(FIXED_PARTS)
        names += _logs.turn_names(head, HUGE) + _logs.change_names(head)
        starts = range(0, len(names), _ENTRIES_AT_ONCE)
        self.batches = [names[start : start + _ENTRIES_AT_ONCE] for start in reversed(starts)]
        self._needs_pieces = manifest_of(head) != NO_MANIFEST

    def advance(self) -> Step[None]:
        try:
            if self._needs_pieces:
                self.batches[:0] = [[piece_name(each)] for each in (yield from self._pieces())]
                self._needs_pieces = False
            yield from self._rewrite(self.batches[-1])
            self.batches.pop()
        except StateError as error:
            self.error = error
            self.batches.clear()

    def _pieces(self) -> Step[list[int]]:
        """Those of the last commit. Older ones go when their readers have finished."""
        number = NO_MANIFEST
        while True:
            draft = yield from self._records.load(self._key, [piece_name(number)])
            if draft.head.ending or manifest_of(draft.head) == NO_MANIFEST:
                return []
            if number == manifest_of(draft.head):
                stored = self._records.opened_parts(draft).get(piece_name(number), b"")
                return [number, *Manifest.decode(stored).pieces()]
            number = manifest_of(draft.head)

    def _rewrite(self, names: Sequence[str]) -> Step[None]:
        records, cipher = self._records, self._records.cipher
        conflicts = 0
        while True:
            draft = yield from records.load(self._key, names)
            head = draft.head
            draft.conflicts = conflicts  # After several, the others are asked to let it through.
            for name, stored in (draft.found or {}).items():
                if not cipher.is_current(stored):
                    draft.parts[name] = cipher.unseal(stored, self._key, head.uid, name)
            has_old_tallies = bool(head.tallies) and not cipher.is_current(head.tallies)
            if head.ending or not (draft.parts or has_old_tallies):
                return
            if has_old_tallies:
                _tallies.write(head, self._key, cipher, _tallies.read(head, self._key, cipher))
            if (yield from records.save(draft, as_upkeep=True)):
                self.is_rewritten = True
                return
            conflicts += 1
