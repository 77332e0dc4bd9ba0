"""An open block: hold the session, gather the changes, then commit or roll back, and let go."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from .._engine import _tallies
from .._engine._drivers import BLOCKING, Driver, T, run
from .._engine._encryption import Cipher
from .._engine._head import READER, RESULT_INDEX, STATE, WRITER, Head, Key
from .._engine._holds import Hold
from .._engine._rules import Commit
from .._engine._tallies import Tallies
from .._errors import LimitExceeded, SessionError, SessionNotFound, StateError
from .._files._block_files import BlockFiles
from .._files._manifest import Manifest
from .._live._table import Usage
from .._state._codec import NO_STATE, NotBrief, is_large
from ._shared import Shared

log = logging.getLogger("sessionkit")

_READ_ONLY = (
    "This session was opened read-only, so nothing was changed. "
    "Change it inside `with session.edit() as s:`."
)


async def loading(io: Driver, load: Callable[[bytes | None], T], stored: bytes | None) -> T:
    """Return `load(stored)`. The work on a large state stays off an async caller's event loop."""
    return await io.call(load, stored) if is_large(stored) else load(stored)


async def saving(io: Driver, save: Callable[[bool], T]) -> T:
    """Return `save(brief)`. Only saving shows a state's size, so a brief try comes first."""
    try:
        return save(not io.blocks)
    except NotBrief:
        pass
    return await io.call(save, False)


def title_of(cipher: Cipher, key: str, head: Head) -> str | None:
    return cipher.unseal_text(head.title, key, head.uid, "title") or None


class Opening(Struct):
    """How a block opens its session.

    Attributes:
        editing: The read-only block from which `edit()` was called.
        blank_if_missing: A read-only block sees a blank session instead of creating one. That is
            stored only if the block gives it something to keep.
        stays_blank: The commit leaves `is_blank` true, as our own writing blocks do.
        ends_on_failure: Whether a block that fails deletes the session.
        tool: The tool that runs in it. An `Exception` then counts in `tool_errors`.
        with_results: The part `RESULT_INDEX` is read together with the state.
    """

    key: Key
    timeout: float
    create: bool = True
    readonly: bool = False
    editing: "Transaction | None" = None
    blank_if_missing: bool = False
    stays_blank: bool = False
    ends_on_failure: bool = False
    tool: str | None = None
    with_results: bool = False


class Rewound(NamedTuple):
    """The revision to which a block has gone."""

    number: int
    state: bytes | None
    manifest: Manifest


class Transaction:
    """Nothing here is stored until `close`."""

    # As the session was when it was opened, or after a commit.
    head: Head
    is_new: bool
    stored_parts: dict[str, bytes]
    stored_state: bytes | None
    is_stored = False  # False for a blank session that only this block sees.

    # What the block has made of it, besides `pending`.
    state: Any
    is_handed_out = False  # Until the author has had the state, it cannot have changed.
    has_started_anew = False  # By `clear` or an undo, so that its live objects are out of date.
    is_deleted = False
    rewound: Rewound | None = None
    # Made on first use, so that other blocks pay nothing for them.
    usage: Usage | None = None
    used_files: BlockFiles | None = None

    is_open = False
    on_edit: Callable[["Transaction"], None] | None = None
    _foreign_fields: Any = None  # Stored fields that the state class lacks.
    _state_as_read: object = None  # A read-only block's state before it was handed out.
    _was_tampered = False
    latest_edit: "Transaction | None" = None

    def __init__(self, shared: Shared, opening: Opening) -> None:
        self.shared = shared
        self.opening = opening
        self.is_readonly = opening.readonly
        self.hold = self._new_hold(opening.create and not opening.blank_if_missing)
        self.record_key = self.hold.record_key
        self.pending = Commit(tool=opening.tool)  # The state and the files are added at the end.

    def _new_hold(self, create: bool) -> Hold:
        opening = self.opening
        hold = self.shared.engine.holds.new(opening.key, READER if opening.readonly else WRITER)
        hold.create = create
        hold.parts = (STATE, RESULT_INDEX) if opening.with_results else (STATE,)
        return hold

    async def open(self, io: Driver) -> None:
        opening = self.opening
        if opening.editing is not None:
            opening.editing.check()
            await opening.editing.make_stored(io)
            self.hold.uid = opening.editing.head.uid
        try:
            await self._acquire(io, self.hold)
        except SessionNotFound:
            if not opening.blank_if_missing:
                raise
            self._see_blank()
        try:
            loaded = await self._load(io, self.stored_state)
            self.state, self._foreign_fields, self._state_as_read = loaded
        except BaseException as error:
            await self.shared.engine.withdraw(io, self.hold, error)
            raise
        self.is_open = True

    async def _load(self, io: Driver, stored: bytes | None) -> tuple[Any, Any, object]:
        """The state, its foreign fields, and what a large state in a read-only block is like."""
        codec = self.shared.codec
        if io.blocks or not is_large(stored):
            return *codec.load(stored), None
        state, foreign = await loading(io, codec.load, stored)
        # `session.state` cannot wait for a thread, so it is too late to look when it is handed out.
        return state, foreign, await io.call(codec.to_json, state) if self.is_readonly else None

    async def _acquire(self, io: Driver, hold: Hold) -> None:
        engine = self.shared.engine
        draft = await engine.acquire(io, hold, self.opening.timeout)
        try:
            if self.is_stored:  # Another task of this block has stored its blank session meanwhile.
                return await engine.withdraw(io, hold)
            self.hold = hold
            self.head = head = draft.head
            self.is_new = head.uid != draft.before.uid
            self.stored_parts = engine.cipher.unseal_all(draft.found or {}, draft.key, head.uid)
            self.stored_state = head.state_in(self.stored_parts)
            self.is_stored = True
            if hold.removed:  # `on_end` may want this session, so only that waits for the block.
                await self.shared.endings.close_live_objects(io, hold.removed)
        except BaseException as error:
            await engine.withdraw(io, hold, error)
            raise

    def _see_blank(self) -> None:
        engine = self.shared.engine
        last_seen = engine.records.guess(self.record_key, 0).head
        self.head = last_seen.successor(self.opening.key, "", engine.now())
        self.is_new = True
        self.stored_parts = {}
        self.stored_state = None

    async def make_stored(self, io: Driver) -> None:
        """Create the session that this block has seen as blank, because it gets something."""
        if not self.is_stored:
            await self._acquire(io, self._new_hold(create=True))

    def check(self) -> None:
        if not self.is_open:
            raise SessionError(
                "This Session's block has ended. Open the session again, and use the new Session."
            )
        if self.shared.engine.is_closed:
            self.shared.engine.check_open()

    def check_writable(self) -> None:
        self.check()
        if self.is_readonly:
            raise StateError(_READ_ONLY)

    def live_usage(self) -> Usage:
        """The block as the live cache knows it, brought up to date."""
        usage: Usage = self.usage or vars(self).setdefault("usage", Usage())
        self.check()  # Only now, so that `close` sees the usage of any call that gets past this.
        usage.uid = self.head.uid
        usage.record_key = self.record_key
        usage.clears = self.head.clears + self.has_started_anew
        usage.commit = self.head.commits + (0 if self.is_readonly else 1)
        usage.editing = self.opening.editing.usage if self.opening.editing else None
        return usage

    def files(self) -> BlockFiles:
        if self.used_files is None:
            vars(self).setdefault("used_files", BlockFiles(self.shared.files, self))
        self.check()
        assert self.used_files is not None
        return self.used_files

    def hand_out_state(self) -> Any:
        self.check()
        if self.state is NO_STATE:
            raise self.shared.codec.missing()
        if self.is_readonly and self._state_as_read is None:
            self._state_as_read = self.shared.codec.to_json(self.state)
        self.is_handed_out = True
        return self.state

    @property
    def revision(self) -> int:
        return self.rewound.number if self.rewound else self.head.revision.number

    @property
    def is_cleared(self) -> bool:
        return self.pending.clear

    def clear(self) -> None:
        self.check_writable()
        self.start_from(self.shared.codec.fresh(), None)
        self.is_handed_out = True
        self.pending = replace(self.pending, clear=True, parts={}, turns=[], changes=[])
        if self.head.files or self.used_files:
            self.files().clear_documents()

    def start_from(self, state: Any, foreign_fields: Any) -> None:
        """Take another state, for which the session's live objects were not built."""
        self.state = state
        self._foreign_fields = foreign_fields
        self.has_started_anew = True
        self.live_usage().displaced += self.shared.live.retire_sessions([self.head.uid])

    def stored_tallies(self) -> Tallies:
        return _tallies.read(self.head, self.record_key, self.shared.engine.cipher)

    def add_tallies(self, amounts: Tallies) -> None:
        """Add all of `amounts`, or none."""
        self.check()
        pending = self.pending
        _tallies.with_room(self.stored_tallies() | pending.tallies, amounts, may_leave_out=False)
        pending.tallies = _tallies.added(pending.tallies, amounts)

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
        commit = self.pending
        commit.has_content |= self.usage is not None
        editing = self.opening.editing
        try:
            if editing and editing.on_edit:
                editing.on_edit(self)
            await saving(io, self._refuse_tampering if self.is_readonly else self._add_state)
            if self.used_files is not None and not (self.is_readonly or self.is_deleted):
                await self._add_files(io.firm(), self.used_files, commit)
        except BaseException as error:
            await self._roll_back(io, error)
            raise
        try:
            await self._release(io, commit)
        except LimitExceeded as error:
            await self._roll_back(io, error)
            raise
        except SessionNotFound:
            # Only a read-only block with nothing to add can lose its session without harm.
            if commit.turns or commit.changes or not self.is_readonly:
                raise
        except SessionError:
            self._drop_what_was_built()
            raise
        if editing:
            stored = commit.parts.get(STATE, self.stored_state) or None
            await editing.catch_up(io, self, stored)

    def _refuse_tampering(self, brief: bool) -> None:
        if self._is_tampered(brief):
            raise StateError(_READ_ONLY)

    def _add_state(self, brief: bool) -> None:
        commit, opening = self.pending, self.opening
        commit.fills = not opening.stays_blank
        commit.delete = self.is_deleted
        commit.reader = opening.editing.hold if opening.editing else None
        commit.previous_state = base = self.stored_state
        if self.rewound:
            commit.rewound_to, base, _ = self.rewound
        if self.rewound or commit.clear:  # The stored state goes, so even the same is written.
            commit.parts[STATE] = base or b""
        try:
            codec = self.shared.codec
            if self.is_handed_out and (
                state := codec.encode(self.state, base, self._foreign_fields, brief)
            ):
                commit.parts[STATE] = state
                commit.revises = base is not None or not self._is_fresh(state)
        except SessionError:
            if not self.is_deleted:
                raise

    def _is_fresh(self, state: bytes) -> bool:
        codec = self.shared.codec
        with suppress(SessionError):  # Defaults that cannot be saved.
            return not is_large(state) and codec.encode(codec.fresh(), state) is None
        return False

    async def _add_files(self, io: Driver, files: BlockFiles, commit: Commit) -> None:
        commit.files = await files.prepare_commit(io)
        if self.rewound:
            commit.revises |= await files.manifest(io) != self.rewound.manifest
        else:
            commit.revises |= commit.files is not None

    def _is_tampered(self, brief: bool) -> bool:
        if not self.is_handed_out:
            return self._was_tampered
        try:
            as_it_is = self.shared.codec.to_json(self.state, brief)
        except StateError:
            return True
        return self._was_tampered or as_it_is != self._state_as_read

    async def catch_up(self, io: Driver, edit: "Transaction", stored_state: bytes | None) -> None:
        """Show what an `edit()` of this read-only block has committed."""
        self.latest_edit = edit
        loaded = await self._load(io, stored_state)
        self._was_tampered = await saving(io, self._is_tampered)
        if self.latest_edit is not edit:  # Another task's has overtaken it meanwhile.
            return
        self.state, _, self._state_as_read = loaded
        self.is_handed_out = False
        if edit.is_deleted:
            self.pending = Commit(self.pending.tallies)
        else:
            self.head = edit.head

    def _drop_what_was_built(self) -> None:
        """Live objects and documents must not outlast the changes for which they were made."""
        if self.usage is not None and self.has_started_anew:
            self.usage.displaced += self.shared.live.retire_sessions([self.head.uid])
        if self.used_files is not None:
            self.used_files.roll_back()

    async def _roll_back(self, io: Driver, error: BaseException) -> None:
        """Keep only the tallies, which say what happened."""
        opening, tallies = self.opening, self.pending.tallies
        if opening.tool and not opening.editing and isinstance(error, Exception):
            tallies = _tallies.added(tallies, {_tallies.TOOL_ERRORS: 1})
        self._drop_what_was_built()
        self.is_deleted = opening.ends_on_failure
        self.pending = Commit(tallies, delete=self.is_deleted, is_rollback=True)
        try:
            await self._release(io, self.pending)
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
            own_tallies = commit.tallies.keys() - _tallies.ADAPTERS_OWN
            if not (commit.turns or commit.changes or own_tallies):
                return
            await self.make_stored(io)
        try:
            draft = await self.shared.engine.release(io, self.hold, commit)
        except SessionNotFound:
            self.is_deleted = True
            raise
        self.is_deleted = draft.ended is not None
        self.head = draft.ended.head if draft.ended else draft.head
        if editing := self.opening.editing:  # Its tallies count even if it has rolled back.
            editing.head = replace(editing.head, tallies=self.head.tallies)

    def abandon(self) -> None:
        """Let go from any point at which a KeyboardInterrupt may have stopped `open` or `close`."""
        self.is_open = False
        if self.usage is not None:
            self.shared.live.leave(self.usage)
        run(self.shared.engine.withdraw(BLOCKING, self.hold))
        if self.usage is not None:
            run(self._close_live_objects(BLOCKING, self.usage))
