"""All that adapters need of a store beyond its public calls. They import nothing from the engine.

An adapter enters and leaves a block by calling its methods, and may leave it from another task
than the one that entered it. Functions that take a session also work after its block has ended,
unless they change it.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from .._config import SessionConfig
from .._engine import _tallies
from .._engine._drivers import BLOCKING, Awaiting, Driver, Scope
from .._engine._drivers import run as run
from .._engine._head import NO_OWNER, RESULT_INDEX, RESULT_SLOTS, Key, record_key, tag_of
from .._engine._holds import Hold
from .._engine._holds import working_for as working_for
from .._errors import NoRoom, Reason, SessionNotFound, StateError
from ._operations._fork import fork
from ._projects import records_directory
from ._session import Block, Session, open_sessions, transaction_of
from ._store import SessionStore, is_view, shared_by
from ._transaction import Opening

__all__ = ["NO_OWNER", "RESULT_INDEX", "RESULT_SLOTS", "Awaiting", "Driver", "Key", "Scope"]

T = TypeVar("T")

_LOSSES = (Reason.EXPIRED, Reason.EVICTED)


class Peek(NamedTuple):
    """A live session, seen without holding it or marking it active."""

    uid: str
    last_active: int
    holds_something: bool  # More than a fresh state. This process's files and live objects count.


class StoreAccess:
    """A whole store, as its adapters use it.

    Attributes:
        block: Makes a block like `open`'s, from an `Opening`.
        directory: The backend's own, if its data is in local files.
        now: Reads the store's clock, in microseconds.
        on_close: Functions to call when the store closes.
        on_reset: Those for `testing.reset`.
        on_restart: Those for `testing.restart`.
        on_erase: Those for each erased session's key. They may block.
    """

    def __init__(self, store: SessionStore[Any]) -> None:
        if is_view(store):
            raise ValueError(
                "store must be the whole store, not for_owner(...). "
                "Pass owner= to choose the owner."
            )
        self._shared = shared = shared_by(store)
        self.block = partial(cast("type[Block[Any]]", Block), shared)
        self.is_durable = shared.engine.backend.durable
        self.directory = shared.engine.backend.directory
        self.now = shared.engine.now
        self.timeout = shared.timeout
        self.is_another_class = shared.codec.is_another_class
        self.on_close = shared.on_close
        self.on_reset = shared.on_reset
        self.on_restart = shared.on_restart
        self.on_erase = shared.on_erase

    @property
    def config(self) -> SessionConfig:
        """The bounds as far as they are known, without asking the backend."""
        return self._shared.config

    def records_directory(self) -> Path:
        return records_directory(self._shared.engine)

    def companion(self, kind: Callable[["StoreAccess"], T]) -> T:
        """The one instance of an adapter's class that all adapters of this store share."""
        companions = self._shared.companions
        found: T = companions.get(kind) or companions.setdefault(kind, kind(self))
        return found

    def already_open(self, key: Key) -> Session[Any] | None:
        """The innermost block on this session that is open in this task or thread."""
        for session in reversed(open_sessions()):
            transaction = transaction_of(session)
            if transaction.shared is self._shared and transaction.opening.key == key:
                return cast("Session[Any]", session)
        return None

    async def fork(self, key: Key, handle: str) -> None:
        """Copy a session to a handle that has been chosen already."""
        with Awaiting() as io:
            await fork(self._shared, io, key, None, handle)

    def peek(self, key: Key) -> Peek | None:
        """This blocks."""
        shared, reads = self._shared, run(self._shared.engine.reading(BLOCKING))
        found = run(reads.contents(BLOCKING, record_key(key), state=True))
        if found is None:
            return None
        head, uid = found.head, found.head.uid
        is_changed = found.state and shared.codec.encode(shared.codec.fresh(), unless=found.state)
        is_used = is_changed or head.next_turn or head.next_change or head.files
        return Peek(uid, head.last_active, bool(is_used or shared.has_belongings(uid)))

    def was_lost(self, key: Key) -> bool:
        """Whether a session that is not live has expired or was evicted. This blocks."""
        reads = run(self._shared.engine.reading(BLOCKING))
        ending = run(reads.ending(BLOCKING, record_key(key)))
        return ending is None or ending.reason in _LOSSES

    async def has_secret(self) -> bool:
        """Whether the namespace exists, so that `keys_for` has something to go on."""
        with Awaiting() as io:
            await self._shared.engine.reading(io)
        return bool(self._shared.engine.namespace.secret)

    def keys_for(self, purpose: str) -> list[bytes]:
        """Keys of 32 bytes that all workers share. The first writes, and all read.

        They rest on the namespace's secret, and on the encryption keys if there are any.
        """
        engine = self._shared.engine
        return engine.cipher.derive(engine.namespace.secret, purpose)

    def identity_of(self, session: Session[Any]) -> tuple[Key, str]:
        """What `reopened` needs. A blank session that only its block has seen is stored now."""
        if not isinstance(session, Session):
            raise TypeError(f"session must be a Session, not {type(session).__name__}.")
        block = transaction_of(session)
        if block.shared is not self._shared:
            raise ValueError("This session belongs to another store than the adapter's.")
        if not block.is_stored:
            block.check()
            run(block.make_stored(BLOCKING))
        return block.opening.key, block.head.uid

    @asynccontextmanager
    async def reopened(self, key: Key, uid: str, *, readonly: bool) -> AsyncIterator[Session[Any]]:
        """A block on that very session. A successor raises `SessionNotFound`, and is left alone."""
        ended = SessionNotFound("The session has ended.")
        with Awaiting() as io:
            found = await (await self._shared.engine.reading(io)).contents(io, record_key(key))
        if found is None or found.head.uid != uid:
            raise ended
        timeout, is_blank = self._shared.lock_timeout, found.head.is_blank
        opening = Opening(key, timeout, create=False, readonly=readonly, stays_blank=is_blank)
        async with self.block(opening) as session:
            if transaction_of(session).head.uid != uid:  # It was replaced while this waited.
                raise ended
            yield session

    @asynccontextmanager
    async def scratch_file(self, key: Key) -> AsyncIterator[Path]:
        """A private path beside the local copies. It goes afterwards, even after a kill."""
        new_file, origin = self._shared.files.local.new_file, self._shared.engine.namespace.origin
        with Awaiting() as io:
            path, closer = await io.call(new_file, origin, record_key(key), "upload")
            try:
                await io.pause()
                yield path
            finally:
                await closer.close(io)

    def claim_namespace(self, server_name: str) -> None:
        """Have the next call refuse a namespace that nobody named, if another server has it."""
        namespace = self._shared.engine.namespace
        if not namespace.is_named and namespace.server is None:
            namespace.server = server_name
            self._shared.engine.forget_settings()


def is_readonly(session: Session[Any]) -> bool:
    return transaction_of(session).opening.readonly


def has_edited(session: Session[Any]) -> bool:
    """Whether an `edit()` of this read-only block has committed."""
    return transaction_of(session).latest_edit is not None


def open_hold() -> Hold | None:
    """That of the innermost block. A thread that is `working_for` it must not wait for it."""
    sessions = open_sessions()
    return transaction_of(sessions[-1]).hold if sessions else None


def progress(session: Session[Any]) -> object:
    """Two of these are equal only if the block has changed nothing in between."""
    block = transaction_of(session)
    if block.used_files is not None:
        return object()
    try:
        state = block.shared.codec.to_json(block.state)
    except StateError:
        return object()
    pending = block.pending
    logs = len(pending.turns), len(pending.changes)
    flags = block.has_started_anew, block.is_deleted
    return state, logs, flags, pending.ttl, pending.title, block.revision


def loss(session: Session[Any]) -> Reason | None:
    """If this block found no session: whether one that held something expired or was evicted."""
    block = transaction_of(session)
    ending = block.head.previous_ending
    is_loss = block.is_new and ending and ending.had_content and ending.reason in _LOSSES
    return ending.reason if ending and is_loss else None


def count_call(session: Session[Any]) -> None:
    """Add one to `tool_calls`, even if the session has no room for another counter."""
    transaction_of(session).pending.tallies[_tallies.TOOL_CALLS] = 1


def has_ended(session: Session[Any]) -> bool:
    """After the block: whether it deleted the session, or found it gone."""
    return transaction_of(session).is_deleted


def totals(session: Session[Any]) -> tuple[str, dict[str, float], dict[str, float]] | None:
    """After the block: its uid, counters and alerts. `None` if it was blank and never stored."""
    block = transaction_of(session)
    if not block.is_stored:
        return None
    of_kind, tallies = _tallies.of_kind, block.stored_tallies()
    return block.head.uid, of_kind(_tallies.COUNTER, tallies), of_kind(_tallies.ALERT, tallies)


def result_index(session: Session[Any]) -> bytes | None:
    """The part `RESULT_INDEX` of a block `with_results`. It is gone after `clear()`."""
    block = transaction_of(session)
    return None if block.is_cleared else block.stored_parts.get(RESULT_INDEX)


async def read_result(session: Session[Any], slot: str) -> bytes | None:
    """One of the parts `RESULT_SLOTS`."""
    block = transaction_of(session)
    with Awaiting() as io:
        reads = await block.shared.engine.reading(io)
        return (await reads.parts(io, block.hold, [slot])).opened_parts().get(slot)


def before_each_edit(session: Session[Any], note: Callable[[Session[Any]], None]) -> None:
    """Have `note` see each `edit()` of this block just before its commit. It may refuse that."""
    transaction_of(session).on_edit = lambda edit: note(Session(edit))


def keep_results(session: Session[Any], parts: dict[str, bytes]) -> None:
    """Store the index and a slot with the block's commit."""
    transaction_of(session).pending.parts.update(parts)


async def blob_content(session: Session[Any], name: str) -> tuple[int, AsyncIterator[bytes]] | None:
    """A blob's size, and its content in pieces, which can be had while the block is open."""
    files = transaction_of(session).files()
    with Awaiting() as io:
        manifest = await files.manifest(io)
    if (blob := manifest.blobs.get(files.stored_name(manifest, name))) is None:
        return None

    async def chunks() -> AsyncIterator[bytes]:
        with Awaiting() as io:
            async for chunk in files.chunks(io, blob):
                yield bytes(chunk)

    return blob.size, chunks()


async def room_for_blob(session: Session[Any], name: str, size: int) -> float:
    """Raise `LimitExceeded` if a blob of this size cannot fit. Else return the most that may."""
    block = transaction_of(session)
    files, engine = block.files(), block.shared.engine
    with Awaiting() as io:
        manifest = await files.manifest(io)
        earlier = manifest.blobs.get(files.stored_name(manifest, name))
        if size <= (replaced := earlier.size if earlier else 0):  # What does not grow always fits.
            return replaced
        room = files.check_size("The file", size, earlier, manifest)
        while True:
            try:
                free = await engine.room.check_bytes(io, block.opening.key[0], size - replaced)
                return min(room, replaced + free)
            except NoRoom as refusal:
                tag = tag_of(block.record_key) if refusal.is_own else None
                if not await engine.room.make(io, tag, engine.announce):
                    raise
