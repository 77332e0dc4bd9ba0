"""Storing a whole session, or nothing of it.

A session appears with one write. Its pieces of blobs are stored before that, where nobody sees
them: on a record that reads as ended, or uncommitted on the session that it replaces. An ARRIVING
claim keeps them and the new workspace, so the engine drops both if this process dies.
"""

import os
from functools import partial
from pathlib import Path

from ..._engine import _logs, _pieces, _rules, _tallies
from ..._engine._drivers import Driver
from ..._engine._head import ARRIVING, STATE, Claim, Draft, Ending, Files, new_uid
from ..._engine._holds import Hold
from ..._engine._pieces import NO_FILES, FilesChange, piece_name
from ..._errors import Reason, StateError
from ..._files._manifest import Blob, Manifest
from ..._files._stored import add_blob
from ..._state import _json
from ..._system._files import make_private_directory
from .._shared import Shared
from ._parts import committed_pieces, other_parts
from ._reading import Overtaken
from ._whole import Content, File, Whole, since_epoch


class Arrival:
    """`replacing` is a writer's hold on the session whose place this one takes."""

    def __init__(
        self, shared: Shared, whole: Whole, content: Content, replacing: Hold | None = None
    ) -> None:
        self._shared = shared
        self._whole = whole
        self._content = content
        self._replacing = replacing
        self._uid = new_uid()
        self._hold = shared.engine.holds.new(whole.key, ARRIVING + self._uid)
        self._claim = Claim(self._hold.holder, self._hold.name)
        self._state = whole.state
        self._manifest = Manifest()
        self._old_pieces: list[str] = []

    async def store(self, io: Driver, *, may_evict: bool) -> None:
        """Raises `Overtaken` if another session is in the way."""
        engine, hold, whole = self._shared.engine, self._hold, self._whole
        try:
            engine.holds.join(io, hold)
            if whole.files or whole.has_workspace:
                await self._prepare(io)
                self._manifest.blobs = await self._add_blobs(io, whole.blobs)
                self._manifest.documents = await self._add_blobs(io, whole.documents)
            if whole.has_workspace:
                await self._add_workspace(io)
            # No trimming follows a hold's writes.
            await engine.update(io, hold.record_key, self._appear, hold=None if may_evict else hold)
            hold.is_stored = False
        finally:
            hold.claims = ()  # So that only `is_stored` decides whether another write is needed.
            await engine.withdraw(io, hold)

    async def _prepare(self, io: Driver) -> None:
        engine, hold = self._shared.engine, self._hold
        hold.claims = (self._claim,)
        draft = await engine.update(io, hold.record_key, self._claim_place, hold=hold)
        hold.is_stored = self._replacing is None  # Else the claim goes with the writer's.
        try:
            _, self._old_pieces = await committed_pieces(engine, io, draft)
        except StateError:  # A damaged session can be replaced too.
            every_number = range((draft.head.files or NO_FILES).next_number)
            self._old_pieces = list(map(piece_name, every_number))

    async def _add_blobs(self, io: Driver, files: list[File]) -> dict[str, Blob]:
        engine, hold = self._shared.engine, self._hold

        async def add_piece(piece: bytes) -> int:
            draft = await engine.update(io, hold.record_key, self._take_piece, piece, hold=hold)
            return (draft.head.files or NO_FILES).next_number - 1

        return {file.name: await add_blob(io, self._content(file), add_piece) for file in files}

    async def _add_workspace(self, io: Driver) -> None:
        shared, whole = self._shared, self._whole
        workspace = shared.workspaces.make(self._uid, self._hold.record_key)
        shared.sweep_soon()
        for name in whole.directories:
            make_private_directory(workspace / name)
        for file in whole.workspace:
            path = workspace / file.name
            make_private_directory(path.parent)
            opener = partial(os.open, mode=0o700 if file.executable else 0o600)
            with open(path, "xb", opener=opener) as target:
                async for chunk in self._content(file):
                    target.write(chunk)
                    await io.pause()
        if self._state and whole.workspace_path:  # Else the copy would use its original's files.
            self._state = self._state.replace(_in_json(whole.workspace_path), _in_json(workspace))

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
            head.uid, head.claims, head.files = self._uid, (), None
        draft.drop_all = bool(head.ending) or head.is_damaged  # Nobody could name these parts.
        head.claims += (self._claim,)

    def _take_piece(self, draft: Draft, piece: bytes) -> None:
        if self._claim not in draft.head.claims:
            raise Overtaken
        _pieces.add(draft, piece)
        draft.parts_uid = self._uid
        draft.flush = False  # The last write is flushed, and is refused if a piece was lost.

    def _appear(self, draft: Draft) -> None:
        self._check_place(draft)
        old, manifest, pieces = draft.head, self._manifest, self._manifest.pieces()
        is_whole = self._claim in old.claims and _pieces.are_all_there(old.files, list(pieces))
        if self._hold.claims and not is_whole:
            raise Overtaken
        draft.drop_all = not pieces
        if pieces and not old.ending:
            draft.drop += [*other_parts(old), *self._old_pieces]
        old.ending = old.ending or Ending(Reason.DELETED, draft.now)
        draft.head = self._whole.head_after(old, self._uid)
        if manifest.contents():
            number = (old.files or NO_FILES).next_number
            draft.head.files = Files(next_number=number, first_uncommitted=number)
            _pieces.commit(draft, FilesChange(manifest.encode(), manifest.size, pieces))
        _fill(draft, self._whole, self._state)


def _in_json(path: str | Path) -> bytes:
    return _json.to_bytes(str(path))[1:-1]


def _fill(draft: Draft, whole: Whole, state: bytes | None) -> None:
    head = draft.head
    if state is not None:
        draft.parts[STATE] = state
        head.state_size = len(state)
    head.title = draft.seal("title", whole.title or "")
    if tallies := whole.tallies:
        _tallies.write(head, draft.key, draft.cipher, tallies)
    _logs.add_changes(draft, [(c.tool, c.summary, since_epoch(c.at)) for c in whole.changes])
    for turn in whole.turns:
        _logs.add_turn(draft, (turn.question, turn.answer, since_epoch(turn.at)))
    draft.is_newest = True
