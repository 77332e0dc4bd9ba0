"""Reading all of a stored session, as of one commit. Nothing here waits for a writer."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from msgspec.structs import replace

from ..._engine import _rules, _tallies
from ..._engine._bounds import HUGE
from ..._engine._drivers import Driver
from ..._engine._engine import Engine
from ..._engine._head import READER, STORE_TTL, Draft, Head, Key, Revision, damaged, record_key
from ..._engine._holds import Hold
from ..._errors import SessionBusy, SessionError
from ..._files._stored import StoredFiles
from ..._values import moment
from .._shared import Shared
from .._undo import read_revision
from ._whole import Change, Content, File, Turn, Whole


class Overtaken(SessionBusy):
    """Another call has changed the record, so that these steps cannot go on."""

    def __init__(self) -> None:
        super().__init__("Another call came between the steps of copying a session. Try again.")


@asynccontextmanager
async def held(shared: Shared, io: Driver, key: Key, name: str) -> AsyncIterator[tuple[Hold, Head]]:
    """Hold a session without marking it active, or raise `SessionNotFound`."""
    engine = shared.engine
    hold = engine.holds.new(key, name)
    hold.is_upkeep = True
    draft = await engine.acquire(io, hold, shared.lock_timeout)
    try:
        yield hold, draft.head
    finally:
        with suppress(SessionError):  # The session has ended, or the release is tried again.
            await engine.release(io, hold, _rules.Commit())
        await engine.withdraw(io, hold)


async def read_without_files(engine: Engine, io: Driver, key: str) -> tuple[Head, Whole] | None:
    """The last commit under a record key, or `None` if no session is there."""
    reads = await engine.reading(io)
    if (found := await reads.contents(io, key, HUGE, changes=True, state=True)) is None:
        return None
    head = found.head
    if record_key(head.key) != key:  # No encryption vouches for the head's owner.
        raise damaged("record")
    if found.state == b"":
        raise damaged("state")
    return head, Whole(
        session_id=head.key[1],
        owner=head.key[0] or None,
        title=engine.cipher.unseal_text(head.title, key, head.uid, "title") or None,
        created_at=moment(head.created_at),
        last_active=moment(head.last_active),
        aged_from=moment(head.aged_from),
        ttl=None if head.ttl == STORE_TTL else head.ttl / 1e6,
        is_blank=head.is_blank,
        state=found.state,
        first_turn=head.first_turn,
        turns=[Turn(question, answer or "", moment(at)) for question, answer, at in found.turns],
        changes=[
            Change(tool=tool, summary=text, at=moment(at)) for tool, text, at in found.changes
        ],
        counters=_tallies.of_kind(_tallies.COUNTER, found.tallies),
        alerts=_tallies.of_kind(_tallies.ALERT, found.tallies),
    )


@asynccontextmanager
async def reading(
    shared: Shared, io: Driver, key: Key, revision: int | None = None
) -> AsyncIterator[tuple[Head, Whole, Content]]:
    """The last commit or a kept revision, without the workspace. Raises `SessionNotFound`."""
    while True:
        async with held(shared, io, key, READER) as (hold, claimed):
            try:
                found = await _read_held(shared, io, hold, claimed, revision)
            except Overtaken:
                await io.pause()
                continue
            yield found
            return


async def _read_held(
    shared: Shared, io: Driver, hold: Hold, claimed: Head, number: int | None
) -> tuple[Head, Whole, Content]:
    engine, files = shared.engine, StoredFiles(shared.engine, hold)
    if (found := await read_without_files(engine, io, hold.record_key)) is None:
        raise Overtaken
    head, whole = found
    if (head.uid, head.manifest) != (claimed.uid, claimed.manifest):
        raise Overtaken  # The claim does not keep blobs that were committed after it.
    if number is None or number == head.revision.number:
        manifest = await files.manifest(io, head.manifest)
    else:
        try:
            whole.state, manifest = await read_revision(shared, io, hold, head, number)
        finally:  # A revision that has gone meanwhile must not pass for a damaged one.
            if kept := next((each for each in head.kept if each.number == number), None):
                await engine.records.update(io, hold.record_key, _claim_blobs, (hold, head, kept))
    whole.blobs = [File(name, b.version, b.size) for name, b in manifest.blobs.items()]
    whole.documents = [File(name, b.version, b.size) for name, b in manifest.documents.items()]
    by_version = {blob.version: blob for blob in manifest.contents()}
    return head, whole, lambda file: files.chunks(io, by_version[file.path])


def _claim_blobs(draft: Draft, hold: Hold, as_read: Head, revision: Revision) -> None:
    head = draft.head
    # Between an undo and a redo, which both count in `clears`, its state was not there.
    if (head.uid, head.clears) != (as_read.uid, as_read.clears) or revision not in head.kept:
        raise Overtaken
    _rules.add_claim(head, hold, replace(hold.claims[0], manifest=revision.manifest))
    draft.flush = False
