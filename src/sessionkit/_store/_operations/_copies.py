"""Reading all of a session, and storing it as another. `fork` does both."""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from attrs import evolve, frozen

from ..._engine._arrivals import Arrival, Copy, PlaceTaken
from ..._engine._claims import READER
from ..._engine._cleanup import Removed
from ..._engine._drivers import Driver
from ..._engine._head import Head, Key
from ..._engine._locks import Hold
from ..._engine._pieces import manifest_of
from ..._engine._reads import Contents, Reads
from ..._engine._records import Draft
from ..._engine._writes import Commit
from ..._errors import SessionBusy, SessionError
from ..._files._manifest import Blob, Manifest
from ..._files._stored import StoredFiles, add_blob
from ..._files._workspaces import check_forkable
from .._ids import new_handle
from .._shared import Shared


def copy_of(found: Contents) -> Copy:
    head = found.head
    return Copy(
        key=head.key,
        created_at=head.created_at,
        aged_from=head.aged_from,
        last_active=head.last_active,
        ttl=head.ttl,
        is_blank=head.is_blank,
        state=found.state,
        first_turn=head.first_turn,
        turns=found.turns,
        changes=found.changes,
        tallies=found.tallies,
    )


@asynccontextmanager
async def held(
    shared: Shared, io: Driver, key: Key, claim: bytes
) -> AsyncIterator[tuple[Hold, Head]]:
    """Hold a session without marking it active, or raise `SessionNotFound`."""
    engine = shared.engine
    hold = Hold(key, claim)
    hold.is_upkeep = True
    try:
        draft, _ = await engine.acquire(io, hold, shared.lock_timeout)
        try:
            yield hold, draft.head
        finally:
            with suppress(SessionError):  # The session has ended, or the release is tried again.
                await engine.release(io, hold, Commit())
    finally:
        await engine.withdraw(io, hold)
        await shared.endings.announce(io, hold.removed)


@frozen
class Source:
    """A session's last commit, whose blobs can be read for as long as it is held."""

    contents: Contents
    manifest: Manifest
    files: StoredFiles


@asynccontextmanager
async def last_commit(shared: Shared, io: Driver, key: Key) -> AsyncIterator[Source]:
    """It waits for no writer. Raises `SessionNotFound`."""
    engine = shared.engine
    while True:
        async with held(shared, io, key, READER) as (hold, claimed):
            found = await engine.read(io, Reads.whole, hold.record_key)
            # If blobs were committed since the claim was taken, it does not keep them.
            if found and _blobs_of(found.head) == _blobs_of(claimed):
                files = StoredFiles(engine, hold)
                yield Source(found, await files.manifest(io, found.head), files)
                return
        await io.pause()


def _blobs_of(head: Head) -> tuple[bytes, int]:
    return head.uid, manifest_of(head)


class NewFiles:
    """Takes the files of a session that is about to be stored."""

    def __init__(self, shared: Shared, io: Driver, arrival: Arrival) -> None:
        self._shared = shared
        self._io = io
        self._arrival = arrival
        self.manifest = Manifest()

    async def add(self, chunks: AsyncIterable[bytes | memoryview]) -> Blob:
        """Store content. It is kept if the result is put in `manifest`."""
        return await add_blob(self._io, chunks, self._add_piece)

    async def _add_piece(self, piece: bytes) -> int:
        engine, arrival = self._shared.engine, self._arrival
        engine.check_open()
        return await engine.runner.run(self._io, arrival.add_piece, piece, key=arrival.record_key)

    def workspace(self) -> Path:
        shared, arrival = self._shared, self._arrival
        origin = shared.engine.namespace.origin
        path = shared.workspaces.make(origin, arrival.uid.decode(), arrival.record_key)
        shared.sweep_soon()
        return path


AddFiles = Callable[[NewFiles], Awaitable[None]]


async def store_copy(
    shared: Shared, io: Driver, copy: Copy, add_files: AddFiles | None, replacing: Hold | None
) -> Draft:
    """Store a session whole or not at all. Raises `PlaceTaken` if another is in the way."""
    engine = shared.engine
    arrival = engine.arrival(copy, replacing)
    key = arrival.record_key
    manifest = None
    old_pieces = None
    try:
        if add_files is not None:
            await engine.runner.run(io, arrival.prepare, key=key)
            files = NewFiles(shared, io, arrival)
            await add_files(files)
            manifest = files.manifest.encode() if files.manifest.contents() else None
        if manifest is not None and replacing is not None:
            old_pieces = await _pieces_in_manifest(shared, io, replacing)
        return await engine.runner.run(io, arrival.complete, manifest, old_pieces, key=key)
    except BaseException:
        if add_files is not None:
            await _undo(shared, io, arrival)
        raise
    finally:
        arrival.give_up()


async def _pieces_in_manifest(shared: Shared, io: Driver, hold: Hold) -> set[int] | None:
    """`None` if it cannot be read: a damaged session can be replaced too."""
    engine = shared.engine
    with suppress(SessionError):
        draft = await engine.runner.run(io, engine.records.load, hold.record_key)
        return (await StoredFiles(engine, hold).manifest(io, draft.head)).pieces()
    return None


async def _undo(shared: Shared, io: Driver, arrival: Arrival) -> None:
    with suppress(SessionError):  # What stays is never seen, and is removed later.
        if await shared.engine.runner.run(io, arrival.undo, key=arrival.record_key, firm=True):
            await shared.endings.drop_belongings(io, arrival.uid.decode())


def interrupted() -> SessionBusy:
    return SessionBusy("Another call came between the steps of storing a session. Try again.")


async def fork(shared: Shared, io: Driver, key: Key) -> str:
    engine, handle = shared.engine, new_handle()
    await shared.begin_writing(io)
    await engine.begin_storing(io)
    removed: list[Removed] = []
    async with last_commit(shared, io, key) as source:
        check_forkable(source.contents.head.uid, source.contents.state)

        async def add_files(new: NewFiles) -> None:
            for name, blob in source.manifest.blobs.items():
                new.manifest.blobs[name] = await new.add(source.files.chunks(io, blob))
            for name, blob in source.manifest.documents.items():
                new.manifest.documents[name] = await new.add(source.files.chunks(io, blob))

        now = engine.now()
        copy = copy_of(source.contents)
        copy = evolve(copy, key=(key[0], handle), created_at=now, last_active=now, tallies={})
        has_files = bool(source.manifest.contents())
        try:
            draft = await store_copy(shared, io, copy, add_files if has_files else None, None)
            await engine.keep_bounds(io, draft, removed)  # The source is held, so it stays.
        except PlaceTaken:
            raise interrupted() from None
        finally:
            await shared.endings.announce(io, removed)
    return handle
