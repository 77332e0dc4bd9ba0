"""An open block: hold the session, gather the changes, then commit or roll back, and let go."""

import logging
from collections.abc import Sequence
from typing import Any

from attrs import define

from .._engine import _tallies
from .._engine._claims import READER, WRITER
from .._engine._drivers import BLOCKING, Driver, run
from .._engine._head import STATE, Head, Key
from .._engine._locks import Hold
from .._engine._logs import Entry
from .._engine._reads import Reads, state_in
from .._engine._tallies import Tallies
from .._engine._writes import Commit
from .._errors import SessionError, SessionNotFound, StateError
from .._files._block_files import BlockFiles
from .._live._table import Usage
from .._state._codec import NO_STATE, is_large
from ._shared import Shared
from ._state_work import loading, saving

log = logging.getLogger("sessionkit")

_READ_ONLY = (
    "This session was opened read-only, so nothing was changed. "
    "Change it inside `with session.edit() as s:`."
)


@define
class Opening:
    """How a block opens its session.

    Attributes:
        editing: The read-only block from which `edit()` was called.
        blank_if_missing: A read-only block sees a blank session instead of creating one. That is
            stored only if the block gives it something to keep.
        by_author: False for our own writing blocks, after which a session is still blank.
        ends_on_failure: Whether a block that fails deletes the session.
        failure_tally: Counted if an `Exception` keeps the block from committing.
        parts: The parts to read at once. They are in `Transaction.stored_parts`.
    """

    key: Key
    timeout: float
    create: bool = True
    readonly: bool = False
    editing: "Transaction | None" = None
    blank_if_missing: bool = False
    by_author: bool = True
    ends_on_failure: bool = False
    failure_tally: str | None = None
    parts: tuple[str, ...] = (STATE,)


class Transaction:
    """Nothing here is stored until `close`."""

    # As the session was when it was opened, or after an `edit()`.
    head: Head
    uid: str
    is_new: bool
    stored_parts: dict[str, bytes]
    stored_state: bytes | None
    stored_tallies: Tallies
    is_stored = False  # False for a blank session that only this block sees.

    # What the block has made of it.
    state: Any
    clears: int
    new_ttl: int | None = None
    is_deleted = False
    # Made on first use, so that other blocks pay nothing for them.
    usage: Usage | None = None
    _files: BlockFiles | None = None

    is_open = False
    _foreign_fields: Any = None  # Stored fields that the state class lacks.
    _state_as_read: object = None  # A read-only block's state before it was handed out.
    _is_handed_out = False
    _was_tampered = False
    _latest_edit: "Transaction | None" = None

    def __init__(self, shared: Shared, opening: Opening) -> None:
        self.shared = shared
        self.opening = opening
        self.hold = self._new_hold(opening.create and not opening.blank_if_missing)
        self.record_key = self.hold.record_key
        self.turns: list[Entry] = []
        self.changes: list[Entry] = []
        self.tallies: Tallies = {}
        self.new_parts: dict[str, bytes] = {}  # Besides the state.

    def _new_hold(self, create: bool) -> Hold:
        opening = self.opening
        hold = Hold(opening.key, READER if opening.readonly else WRITER)
        hold.create = create
        hold.parts = opening.parts
        return hold

    async def open(self, io: Driver) -> None:
        shared, opening = self.shared, self.opening
        if opening.editing is not None:
            opening.editing.check()
            await opening.editing.make_stored(io)
            self.hold.uid = opening.editing.head.uid
        if not shared.has_written:
            await shared.begin_writing(io)
        try:
            await self._acquire(io, self.hold)
        except SessionNotFound as missing:
            if not opening.blank_if_missing:
                raise
            self._see_blank(missing)
        try:
            loaded = await self._load(io, self.stored_state)
            self.state, self._foreign_fields, self._state_as_read = loaded
        except BaseException as error:
            await self._withdraw(io, self.hold, error)
            raise
        self.is_open = True

    async def _load(self, io: Driver, stored: bytes | None) -> tuple[Any, Any, object]:
        """The state, its foreign fields, and what a large state in a read-only block is like."""
        codec = self.shared.codec
        state, foreign = await loading(io, codec.load, stored)
        # `session.state` cannot wait for a thread, so it is too late to look when it is handed out.
        if self.opening.readonly and not io.blocks and is_large(stored):
            return state, foreign, await io.call(codec.to_json, state)
        return state, foreign, None

    async def _acquire(self, io: Driver, hold: Hold) -> None:
        engine, endings = self.shared.engine, self.shared.endings
        try:
            draft, is_new = await engine.acquire(io, hold, self.opening.timeout)
            if self.is_stored:  # Another task of this block has stored its blank session meanwhile.
                return await self._withdraw(io, hold, None)
            self.hold = hold
            self.is_new = is_new
            self._adopt(draft.head)
            self.stored_parts = engine.records.opened_parts(draft)
            self.stored_state = state_in(draft.head, self.stored_parts)
            self.stored_tallies = _tallies.read(draft.head, self.record_key, engine.cipher)
            self.is_stored = True
            if hold.removed and self.opening.readonly:
                await endings.announce(io, hold.removed)
            elif hold.removed:  # `on_end` may want this session, so it waits until the block ends.
                await endings.close_live_objects(io, hold.removed)
        except BaseException as error:
            await self._withdraw(io, hold, error)
            raise

    def _adopt(self, head: Head) -> None:
        self.head = head
        self.uid = head.uid.decode()
        self.clears = head.clears

    def _see_blank(self, missing: SessionNotFound) -> None:
        now = self.shared.engine.now()
        self._adopt(Head().ended(missing.reason).successor(self.opening.key, b"", now))
        self.is_new = True
        self.stored_parts = {}
        self.stored_state = None
        self.stored_tallies = {}

    async def make_stored(self, io: Driver) -> None:
        """Create the session that this block has seen as blank, because it gets something."""
        if not self.is_stored:
            await self._acquire(io, self._new_hold(create=True))

    async def read_parts(self, io: Driver, names: Sequence[str]) -> dict[str, bytes]:
        """Those of these stored parts that exist. Raises if the session has ended."""
        return await self.shared.engine.read(io, Reads.parts, self.hold, names)

    def check(self) -> None:
        if not self.is_open:
            raise SessionError(
                "This Session's block has ended. Open the session again, and use the new Session."
            )
        self.shared.engine.check_open()

    def check_writable(self) -> None:
        self.check()
        if self.opening.readonly:
            raise StateError(_READ_ONLY)

    def live_usage(self) -> Usage:
        """The block as the live cache knows it, brought up to date."""
        usage: Usage = self.usage or vars(self).setdefault("usage", Usage())
        self.check()  # Only now, so that `close` sees the usage of any call that gets past this.
        usage.uid = self.uid
        usage.record_key = self.record_key
        usage.clears = self.clears
        usage.commit = self.head.commits + (0 if self.is_readonly else 1)
        usage.editing = self.opening.editing.usage if self.opening.editing else None
        return usage

    def files(self) -> BlockFiles:
        if self._files is None:
            vars(self).setdefault("_files", BlockFiles(self.shared.files, self))
        self.check()
        assert self._files is not None
        return self._files

    def hand_out_state(self) -> Any:
        self.check()
        if self.state is NO_STATE:
            raise self.shared.codec.missing()
        if self.opening.readonly and self._state_as_read is None:
            self._state_as_read = self.shared.codec.to_json(self.state)
        self._is_handed_out = True
        return self.state

    @property
    def is_readonly(self) -> bool:
        return self.opening.readonly

    @property
    def is_cleared(self) -> bool:
        return self.clears != self.head.clears

    def clear(self) -> None:
        self.check_writable()
        self.state = self.shared.codec.fresh()
        self._foreign_fields = None
        self.turns = []
        self.changes = []
        self.new_parts = {}
        self.clears = self.head.clears + 1
        if self.head.pieces or self._files is not None:
            self.files().clear_documents()
        self.live_usage().displaced += self.shared.live.retire_sessions([self.uid])

    def add_tallies(self, amounts: Tallies) -> None:
        """Add all of `amounts`, or none."""
        self.check()
        if _tallies.without_room(self.stored_tallies | self.tallies, amounts):
            raise _tallies.too_many()
        self.tallies = _tallies.added(self.tallies, amounts)

    async def close(self, io: Driver, error: BaseException | None) -> None:
        """Commit, or with an error roll back."""
        self.is_open = False
        try:
            await (self._commit(io) if error is None else self._roll_back(io, error))
        finally:
            if self.usage is not None:
                await self._close_live_objects(io, self.usage)

    async def _close_live_objects(self, io: Driver, usage: Usage) -> None:
        usage.commit = self.head.commits  # A writer's own commit may not have come about.
        await self.shared.live.close_after(io, usage)

    async def _commit(self, io: Driver) -> None:
        try:
            prepare = self._reader_commit if self.opening.readonly else self._writer_commit
            commit = await saving(io, prepare)
            if self._files is not None and not (self.is_readonly or self.is_deleted):
                with io.firmly() as firm:
                    commit.files = await self._files.prepare_commit(firm)
        except BaseException as error:
            await self._roll_back(io, error)
            raise
        try:
            await self._release(io, commit)
        except SessionNotFound:
            # Only a read-only block with nothing to add can lose its session without harm.
            if commit.turns or commit.changes or not self.opening.readonly:
                raise
        if self.opening.editing is not None:
            await self.opening.editing.catch_up(io, self)

    def _reader_commit(self, brief: bool) -> Commit:
        if self._is_tampered(brief):
            raise StateError(_READ_ONLY)
        return Commit(self.tallies, {}, self.turns, self.changes)

    def _writer_commit(self, brief: bool) -> Commit:
        # A clear drops the stored state, so then even the same state must be written.
        unchanged = None if self.is_cleared else self.stored_state
        try:
            state = self.shared.codec.encode(self.state, unchanged, self._foreign_fields, brief)
        except SessionError:
            if not self.is_deleted:
                raise
            state = None
        if state is not None:
            self.stored_state = self.new_parts[STATE] = state
        commit = Commit(self.tallies, self.new_parts, self.turns, self.changes)
        commit.fills = self.opening.by_author
        commit.ttl = self.new_ttl
        commit.clear = self.is_cleared
        commit.delete = self.is_deleted
        commit.reader = self.opening.editing.hold if self.opening.editing else None
        return commit

    def _is_tampered(self, brief: bool) -> bool:
        if not self._is_handed_out:
            return self._was_tampered
        try:
            as_it_is = self.shared.codec.to_json(self.state, brief)
        except StateError:
            return True
        return self._was_tampered or as_it_is != self._state_as_read

    async def catch_up(self, io: Driver, edit: "Transaction") -> None:
        """Show what an `edit()` of this read-only block has committed."""
        self._latest_edit = edit
        loaded = await self._load(io, edit.stored_state)
        self._was_tampered = await saving(io, self._is_tampered)
        if self._latest_edit is not edit:  # Another task's has overtaken it meanwhile.
            return
        self.state, _, self._state_as_read = loaded
        self._is_handed_out = False
        if edit.is_deleted:
            self.turns = []
            self.changes = []
        else:
            self._adopt(edit.head)

    async def _roll_back(self, io: Driver, error: BaseException) -> None:
        """Keep only the tallies, which say what happened."""
        opening = self.opening
        if opening.failure_tally and isinstance(error, Exception):
            self.tallies = _tallies.added(self.tallies, {opening.failure_tally: 1})
        if self.usage is not None and self.is_cleared:  # What was built since is out of date.
            self.usage.displaced += self.shared.live.retire_sessions([self.uid])
        if self._files is not None:
            self._files.roll_back()
        self.turns = []
        self.changes = []
        self.is_deleted = opening.ends_on_failure
        try:
            await self._release(io, Commit(self.tallies, delete=self.is_deleted))
        except SessionError as failure:  # The caller gets the first error.
            log.info(
                "Releasing session %s after a failed block did not succeed: %s",
                self.shared.engine.namespace.digest(opening.key),
                type(failure).__name__,  # Its message may quote the id.
            )

    async def _release(self, io: Driver, commit: Commit) -> None:
        if self.usage is not None:
            self.shared.live.leave(self.usage)  # First, so that the next writer finds them free.
            if commit.delete:  # Their closers may need the workspace.
                await self._close_live_objects(io, self.usage)
        if not self.is_stored:
            if not (
                commit.turns or commit.changes or commit.tallies.keys() - _tallies.ADAPTERS_OWN
            ):
                return
            await self.make_stored(io)
        try:
            released = await self.shared.engine.release(io, self.hold, commit)
        except SessionNotFound:
            self.is_deleted = True
            raise
        finally:
            if self.hold.removed:
                await self.shared.endings.announce(io, self.hold.removed)
        if not commit.delete:
            self.head = released.draft.head
        if released.tallies is not None:
            self.stored_tallies = (self.opening.editing or self).stored_tallies = released.tallies
        if released.refusal is not None:
            raise released.refusal

    async def _withdraw(self, io: Driver, hold: Hold, error: BaseException | None) -> None:
        await self.shared.engine.withdraw(io, hold, error)
        if hold.removed:
            await self.shared.endings.announce(io, hold.removed)

    def abandon(self) -> None:
        """Let go from any point at which a KeyboardInterrupt may have stopped `open` or `close`."""
        self.is_open = False
        if self.usage is not None:
            self.shared.live.leave(self.usage)
        run(self._withdraw(BLOCKING, self.hold, None))
        if self.usage is not None:
            run(self._close_live_objects(BLOCKING, self.usage))
