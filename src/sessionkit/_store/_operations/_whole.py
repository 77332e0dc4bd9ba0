"""Reading all of a session, and storing a whole one. Fork, export and restore are made of these.

A session appears with one write. Its pieces of blobs are stored before that, where nobody sees
them: on a record that reads as ended, or uncommitted on the session that it replaces. An ARRIVING
claim keeps them and the new workspace, so the engine drops both if this process dies.
"""

from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial

from attrs import define, frozen
from msgspec.structs import replace

from ..._engine import _logs, _pieces, _rules, _tallies
from ..._engine._bounds import HUGE
from ..._engine._drivers import Driver
from ..._engine._engine import Engine
from ..._engine._head import (
    ARRIVING,
    FIXED_PARTS,
    READER,
    STATE,
    Claim,
    Draft,
    Ending,
    Files,
    Head,
    Key,
    Revision,
    damaged,
    new_uid,
    record_key,
    to_bytes,
)
from ..._engine._holds import Hold
from ..._engine._pieces import NO_FILES, FilesChange, piece_name
from ..._engine._reads import Contents
from ..._engine._revisions import state_name
from ..._errors import Reason, SessionBusy, SessionError, StateError
from ..._files._manifest import Blob, Manifest
from ..._files._stored import StoredFiles, add_blob
from .._shared import Shared
from .._transaction import title_of
from .._undo import read_revision


@define
class Copy(Contents):
    """A session without its files. Of its head, only the key, times and flags are copied."""

    title: str | None


@frozen
class Source:
    """A session whose files can be read for as long as it is held."""

    copy: Copy
    manifest: Manifest
    files: StoredFiles


class Overtaken(SessionBusy):
    """Another call has changed the record, so that these steps cannot go on."""

    def __init__(self) -> None:
        super().__init__("Another call came between the steps of copying a session. Try again.")


@asynccontextmanager
async def held(
    shared: Shared, io: Driver, key: Key, name: str
) -> AsyncIterator[tuple[Hold, Draft]]:
    """Hold a session without marking it active, or raise `SessionNotFound`."""
    engine = shared.engine
    hold = engine.holds.new(key, name)
    hold.is_upkeep = True
    draft = await engine.acquire(io, hold, shared.lock_timeout)
    try:
        yield hold, draft
    finally:
        with suppress(SessionError):  # The session has ended, or the release is tried again.
            await engine.release(io, hold, _rules.Commit())
        await engine.withdraw(io, hold)


async def read_copy(engine: Engine, io: Driver, key: str) -> Copy | None:
    """The last commit under a record key, or `None` if no session is there."""
    reads = await engine.reading(io)
    if (found := await reads.contents(io, key, HUGE, changes=True, state=True)) is None:
        return None
    if record_key(found.head.key) != key:  # No encryption vouches for the head's owner.
        raise damaged("record")
    if found.state == b"":
        raise damaged("state")
    title = title_of(engine.cipher, key, found.head)
    return Copy(found.head, found.turns, found.changes, found.tallies, found.state, title)


@asynccontextmanager
async def source_of(
    shared: Shared, io: Driver, key: Key, revision: int | None = None
) -> AsyncIterator[Source]:
    """The last commit, or a kept revision. It waits for no writer. Raises `SessionNotFound`."""
    while True:
        async with held(shared, io, key, READER) as (hold, claimed):
            try:
                source = await _read_source(shared, io, hold, claimed.head, revision)
            except Overtaken:
                await io.pause()
                continue
            yield source
            return


async def _read_source(
    shared: Shared, io: Driver, hold: Hold, claimed: Head, number: int | None
) -> Source:
    engine, files = shared.engine, StoredFiles(shared.engine, hold)
    copy = await read_copy(engine, io, hold.record_key)
    # If blobs were committed since the claim was taken, it does not keep them.
    if copy is None or (copy.head.uid, copy.head.manifest) != (claimed.uid, claimed.manifest):
        raise Overtaken
    if number is None or number == copy.head.revision.number:
        return Source(copy, await files.manifest(io, claimed.manifest), files)
    try:
        copy.state, manifest = await read_revision(shared, io, hold, copy.head, number)
    finally:  # A revision that has gone meanwhile must not pass for a damaged one.
        if revision := next((each for each in copy.head.kept if each.number == number), None):
            arguments = (hold, revision, copy.head.clears)
            await engine.records.update(io, hold.record_key, _claim_blobs, arguments)
    return Source(copy, manifest, files)


def _claim_blobs(draft: Draft, hold: Hold, revision: Revision, clears: int) -> None:
    # Between an undo and a redo, which both count in `clears`, its state was not there.
    if (draft.head.uid, draft.head.clears) != (hold.uid, clears) or revision not in draft.head.kept:
        raise Overtaken
    claim = replace(hold.claims[0], manifest=revision.manifest)
    _rules.add_claim(draft.head, hold, claim)
    draft.flush = False


async def committed_pieces(engine: Engine, io: Driver, draft: Draft) -> tuple[Head, list[str]]:
    """A head no older than the draft's, and the pieces that it keeps for any commit or reader."""
    while draft.head.manifest and piece_name(draft.head.manifest) not in draft.asked:
        draft = await engine.records.load(io, draft.key, [piece_name(draft.head.manifest)])
    files = draft.head.files or NO_FILES
    numbers = [number for run in files.replaced for number in range(run.first, run.stop)]
    if files.manifest:
        manifest = Manifest.decode(draft.opened_parts().get(piece_name(files.manifest), b""))
        numbers += [files.manifest, *manifest.pieces()]
    return draft.head, list(map(piece_name, numbers))


def other_parts(head: Head) -> list[str]:
    """The names of all parts that a session may have, but for its pieces."""
    states = [state_name(revision.number) for revision in head.kept]
    return [
        *FIXED_PARTS,
        *states,
        *_logs.turn_names(head, head.next_turn),
        *_logs.change_names(head),
    ]


class Arrival:
    """Stores one session, whole or not at all. Raises `Overtaken` if another is in the way.

    `replacing` is a writer's hold on the session whose place it takes.
    """

    def __init__(self, shared: Shared, io: Driver, copy: Copy, replacing: Hold | None = None):
        self._engine = shared.engine
        self._io = io
        self._copy = copy
        self._replacing = replacing
        self.uid = new_uid()
        self._hold = shared.engine.holds.new(copy.head.key, ARRIVING + self.uid)
        self._claim = Claim(self._hold.holder, self._hold.name)
        self._old_pieces: Sequence[str] = ()
        self.record_key = self._hold.record_key

    async def store(
        self, add_files: Callable[["Arrival"], Awaitable[Manifest]] | None, *, may_evict: bool
    ) -> None:
        """`add_files` calls `add` for each blob and document, and may fill the workspace."""
        engine, io, hold = self._engine, self._io, self._hold
        try:
            engine.holds.join(io, hold)
            manifest = Manifest()
            if add_files is not None:
                await self._prepare()
                manifest = await add_files(self)
            holder = None if may_evict else hold  # No trimming follows a hold's writes.
            await engine.update(io, self.record_key, self._appear, manifest, hold=holder)
            hold.is_stored = False
        finally:
            hold.claims = ()  # So that only `is_stored` decides whether another write is needed.
            await engine.withdraw(io, hold)

    async def add(self, chunks: AsyncIterable[bytes | memoryview]) -> Blob:
        return await add_blob(self._io, chunks, self._add_piece)

    async def _prepare(self) -> None:
        engine, io, hold = self._engine, self._io, self._hold
        hold.claims = (self._claim,)
        draft = await engine.update(io, self.record_key, self._claim_place, hold=hold)
        hold.is_stored = self._replacing is None  # Else the claim goes with the writer's.
        try:
            _, self._old_pieces = await committed_pieces(engine, io, draft)
        except StateError:  # A damaged session can be replaced too.
            every_number = range((draft.head.files or NO_FILES).next_number)
            self._old_pieces = list(map(piece_name, every_number))

    async def _add_piece(self, content: bytes) -> int:
        rule = partial(self._take_piece, content=content)
        draft = await self._engine.update(self._io, self.record_key, rule, hold=self._hold)
        return (draft.head.files or NO_FILES).next_number - 1

    def _check_place(self, draft: Draft) -> None:
        head = draft.head
        if self._replacing is not None:
            if not set(self._replacing.claims) & set(head.claims):
                raise Overtaken
        elif not head.ending:
            if head.claims or not draft.is_overdue:
                raise Overtaken
            _rules.end(draft, head.expiry(draft.bounds))

    def _claim_place(self, draft: Draft) -> None:
        self._check_place(draft)
        head = draft.head
        if head.ending:  # What another has prepared here goes, since that one may be dead.
            head.uid, head.claims, head.files = self.uid, (), None
        draft.drop_all = bool(head.ending) or head.is_damaged  # Nobody could name these parts.
        head.claims += (self._claim,)

    def _take_piece(self, draft: Draft, content: bytes) -> None:
        if self._claim not in draft.head.claims:
            raise Overtaken
        _pieces.add(draft, content)
        draft.parts_uid = self.uid
        draft.flush = False  # The last write is flushed, and is refused if a piece was lost.

    def _appear(self, draft: Draft, manifest: Manifest) -> None:
        self._check_place(draft)
        old, copy, pieces = draft.head, self._copy, manifest.pieces()
        is_whole = self._claim in old.claims and _pieces.are_all_there(old.files, list(pieces))
        if self._hold.claims and not is_whole:
            raise Overtaken
        draft.drop_all = not pieces
        if pieces and not old.ending:
            draft.drop += [*other_parts(old), *self._old_pieces]
        old.ending = old.ending or Ending(Reason.DELETED, draft.now)
        head = draft.head = old.successor(copy.head.key, self.uid, copy.head.last_active)
        for name in ("created_at", "aged_from", "ttl", "is_blank", "has_content", "first_turn"):
            setattr(head, name, getattr(copy.head, name))
        head.next_turn = head.first_turn
        if manifest.contents():
            number = (old.files or NO_FILES).next_number
            head.files = Files(next_number=number, first_uncommitted=number)
            _pieces.commit(draft, FilesChange(manifest.encode(), manifest.size, pieces))
        _fill(draft, copy)


def _fill(draft: Draft, copy: Copy) -> None:
    head = draft.head
    if copy.state is not None:
        draft.parts[STATE] = copy.state
        head.state_size = len(copy.state)
    if copy.title:
        head.title = draft.cipher.seal(to_bytes(copy.title), draft.key, head.uid, "title")
    if copy.tallies:
        _tallies.write(head, draft.key, draft.cipher, copy.tallies)
    _logs.add_changes(draft, copy.changes)
    for turn in copy.turns:
        _logs.add_turn(draft, turn)
    draft.is_newest = True
