"""Encrypting all that is stored under the first key, beside running servers.

Content stays the same, so no lock is needed: each write goes through only if nobody else's has.
What is written after a session's parts were listed has the new key already.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from ..._engine import _rules
from ..._engine._drivers import Driver
from ..._engine._engine import Engine
from ..._engine._head import ARRIVING, SESSIONS, Draft, Head, NeedsParts, damaged, owner_tag
from ..._engine._pieces import NO_FILES, piece_name
from ..._errors import SessionError, StateError
from .._shared import Shared
from ._long_work import Progress
from ._parts import committed_pieces, other_parts

_PIECES_AT_ONCE = 8
_OTHERS_AT_ONCE = 256


class _UpToDate(SessionError):
    """There is nothing to write."""


async def rekey(shared: Shared, scope: str | None, progress: Progress, io: Driver) -> int:
    engine, tag = shared.engine, scope and owner_tag(scope)
    if not engine.cipher.is_on:
        raise SessionError("rekey() needs a key to write with. Pass encryption_keys.")
    await engine.prepare(io)
    reads = await engine.reading(io)
    total = (await reads.totals(io, tag, [SESSIONS]))[SESSIONS]
    done = rewritten = unreadable = 0
    cause = None
    async for page in reads.records(io, tag):
        for record in page:
            draft = engine.records.draft_of(record.key, record)
            is_session = not draft.head.ending
            try:
                if is_session or draft.head.uid:  # Then a session is being prepared there.
                    rewritten += await _rewrite(engine, io, draft) and is_session
            except StateError as error:
                cause = cause or error
                unreadable += 1
            done += is_session
            progress(done, max(total, done))
    if engine.cipher.allows_plain:  # The database may still have copies of what was plain.
        for shard in engine.namespace.shards_of(tag):
            await io.call(engine.backend.scrub, shard)
    if cause is not None:
        raise StateError(
            f"{rewritten:,} sessions were rewritten, and {unreadable:,} could not be. "
            f"The first of those: {cause}"
        ) from cause
    return rewritten


async def _rewrite(engine: Engine, io: Driver, listed: Draft) -> bool:
    """Return whether anything had to be written."""
    head, pieces = await committed_pieces(engine, io, listed)
    if head.is_damaged:
        raise damaged("record")
    has_written = False
    for names in (
        *_batches(other_parts(head), _OTHERS_AT_ONCE),
        *_batches(pieces, _PIECES_AT_ONCE),
        *_batches([piece_name(number) for number in _uncommitted(head)], _PIECES_AT_ONCE),
    ):
        await io.pause()
        engine.check_open()
        with suppress(_UpToDate):
            engine.holds.distrust()
            await engine.records.update(io, listed.key, _reseal, (names,))
            has_written = True
    return has_written


def _batches(names: list[str], size: int) -> Iterator[list[str]]:
    return (names[start : start + size] for start in range(0, len(names), size))


def _uncommitted(head: Head) -> range:
    files = head.files or NO_FILES
    return range(files.first_uncommitted, files.next_number)


def _reseal(draft: Draft, names: Sequence[str]) -> None:
    """Encrypt these parts and the head anew, and drop what dead workers have left."""
    if draft.asked != names:
        raise NeedsParts(names)
    _rules.finish(draft)
    head, cipher, dropped = draft.head, draft.cipher, set(draft.drop)
    arriving = [claim.name[1:] for claim in head.claims if claim.name[0] == ARRIVING]
    is_arriving = arriving and names[0] in map(piece_name, _uncommitted(head))
    draft.parts_uid = arriving[-1] if is_arriving else head.uid
    for name, stored in (draft.found or {}).items():
        if not (cipher.is_current(stored) or draft.drop_all or name in dropped):
            draft.parts[name] = cipher.unseal(stored, draft.key, draft.parts_uid, name)

    def resealed(stored: bytes, name: str) -> bytes:
        if not stored or cipher.is_current(stored):
            return stored
        place = (draft.key, head.uid, name)
        return cipher.seal(cipher.unseal(stored, *place), *place)

    head.title = resealed(head.title, "title")
    head.tallies = resealed(head.tallies, "tallies")
    head.revision = replace(head.revision, tool=resealed(head.revision.tool, "tool"))
    head.kept = tuple(replace(each, tool=resealed(each.tool, "tool")) for each in head.kept)
    if not draft.parts and head == draft.before:
        raise _UpToDate
