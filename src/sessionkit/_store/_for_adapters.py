"""All that adapters need of a store beyond its public calls. They import nothing else from here.

An adapter enters and leaves a block by calling its methods, and may leave it from another task
than the one that entered it. Functions that take a session also work after its block has ended,
unless they change it.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from .. import _arguments
from .._config import SessionConfig
from .._engine import _tallies
from .._engine._drivers import BLOCKING, Awaiting, run
from .._engine._head import NO_OWNER, RESULT_INDEX, RESULT_SLOTS, STATE, Key, record_key
from .._engine._holds import working_for
from .._errors import Reason, StateError
from ._ids import HANDLE, MAX_LENGTH, checked_id, new_handle
from ._projects import ID_PREFIX, records_directory
from ._session import (
    REVERSED_DECORATORS,
    Block,
    BorrowedBlock,
    Session,
    no_session_hooks,
    open_sessions,
    transaction_of,
)
from ._store import SessionStore, is_view, shared_by
from ._transaction import Opening

__all__ = [
    "HANDLE",
    "ID_PREFIX",
    "MAX_LENGTH",
    "NO_OWNER",
    "RESULT_INDEX",
    "RESULT_SLOTS",
    "REVERSED_DECORATORS",
    "Key",
    "Session",
    "SessionStore",
    "checked_id",
    "new_handle",
    "no_session_hooks",
]

T = TypeVar("T")

_LOSSES = (Reason.EXPIRED, Reason.EVICTED)


class Peek(NamedTuple):
    """A live session, seen without holding it or marking it active."""

    uid: str
    last_active: int
    holds_something: bool  # More than a fresh state. This process's files and live objects count.


class Totals(NamedTuple):
    """A session's counters and alerts, as its block has left them."""

    uid: str
    counters: dict[str, float]
    alerts: dict[str, float]


class StoreAccess:
    """A whole store, as its adapters use it.

    Attributes:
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
        self.on_close = shared.on_close
        self.on_reset = shared.on_reset
        self.on_restart = shared.on_restart
        self.on_erase = shared.on_erase

    @property
    def config(self) -> SessionConfig:
        """The bounds as far as they are known, without asking the backend."""
        return self._shared.config

    @property
    def is_durable(self) -> bool:
        return self._shared.engine.backend.durable

    @property
    def directory(self) -> Path | None:
        """The backend's own directory, if its data is in local files."""
        return self._shared.engine.backend.directory

    def records_directory(self) -> Path:
        return records_directory(self._shared.engine)

    def now(self) -> int:
        """The store's clock, in microseconds."""
        return self._shared.engine.now()

    def timeout(self, given: _arguments.Duration | None) -> float:
        return self._shared.timeout(given)

    def is_another_class(self, state_type: Any) -> bool:
        return self._shared.codec.is_another_class(state_type)

    def companion(self, kind: Callable[["StoreAccess"], T]) -> T:
        """The one instance of an adapter's class that all adapters of this store share."""
        found: T = self._shared._companions.get(kind) or kind(self)  # noqa: SLF001
        self._shared._companions[kind] = found  # noqa: SLF001
        return found

    def block(
        self,
        key: Key,
        timeout: float,
        *,
        create: bool,
        readonly: bool,
        blank_if_missing: bool = False,
        stays_blank: bool = False,
        ends_on_failure: bool = False,
        tool: str | None = None,
        with_results: bool = False,
    ) -> Block[Any]:
        """A block like `open`'s.

        Args:
            blank_if_missing: A read-only block sees a blank session instead of creating one. That
                is stored only if the block gives it something to keep.
            stays_blank: The commit leaves `is_blank` true.
            ends_on_failure: The session is removed again unless the block commits.
            tool: The tool that runs in it. An `Exception` that keeps the block from committing then
                counts in `tool_errors`.
            with_results: The part `RESULT_INDEX` is read together with the state.
        """
        opening = Opening(
            key,
            timeout,
            create=create,
            readonly=readonly,
            blank_if_missing=blank_if_missing,
            by_author=not stays_blank,
            ends_on_failure=ends_on_failure,
            tool=tool,
            parts=(STATE, RESULT_INDEX) if with_results else (STATE,),
        )
        return Block(self._shared, opening)

    def already_open(self, key: Key) -> Session[Any] | None:
        """The innermost block on this session that is open in this task or thread."""
        for session in reversed(open_sessions()):
            transaction = transaction_of(session)
            if transaction.shared is self._shared and transaction.opening.key == key:
                return cast("Session[Any]", session)
        return None

    async def end(self, key: Key) -> None:
        """Delete a session, even a damaged one, or raise `SessionNotFound` with the reason."""
        with Awaiting() as io:
            await self._shared.engine.delete(io, key, self._shared.lock_timeout)

    def peek(self, key: Key) -> Peek | None:
        """This blocks."""
        shared = self._shared
        found = run(
            run(shared.engine.reading(BLOCKING)).contents(BLOCKING, record_key(key), state=True)
        )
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

    def claim_namespace(self, server_name: str) -> None:
        """Have the next call refuse a namespace that nobody named, if another server has it."""
        namespace = self._shared.engine.namespace
        if not namespace.is_named and namespace.server is None:
            namespace.server = server_name
            self._shared.engine.forget_settings()


def is_readonly(session: Session[Any]) -> bool:
    return transaction_of(session).opening.readonly


def borrowed(session: Session[Any]) -> BorrowedBlock[Any]:
    """A block that makes an open session the current one, and leaves it open.

    A clean exit raises if the session was for writing, and its own block has ended meanwhile.
    """
    return BorrowedBlock(session)


@contextmanager
def lent_to_threads(session: Session[Any]) -> Iterator[None]:
    """A thread that is started in here works for this block, and must not wait for it."""
    token = working_for.set(transaction_of(session).hold)
    try:
        yield
    finally:
        working_for.reset(token)


def progress(session: Session[Any]) -> object:
    """Two of these are equal only if the block has changed nothing in between."""
    block = transaction_of(session)
    if block.used_files is not None:
        return object()
    try:
        state = block.shared.codec.to_json(block.state)
    except StateError:
        return object()
    logs = len(block.turns), len(block.changes)
    return (
        state,
        logs,
        block.clears,
        block.new_ttl,
        block.new_title,
        block.revision,
        block.is_deleted,
    )


def loss(session: Session[Any]) -> Reason | None:
    """If this block found no session: whether one that held something expired or was evicted."""
    block = transaction_of(session)
    ending = block.head.previous_ending
    is_loss = block.is_new and ending and ending.had_content and ending.reason in _LOSSES
    return ending.reason if ending and is_loss else None


def count_call(session: Session[Any]) -> None:
    """Add one to `tool_calls`, even if the session has no room for another counter."""
    transaction_of(session).tallies[_tallies.TOOL_CALLS] = 1


def has_ended(session: Session[Any]) -> bool:
    """After the block: whether it deleted the session, or found it gone."""
    return transaction_of(session).is_deleted


def totals(session: Session[Any]) -> Totals | None:
    """After the block. `None` for a blank session that was never stored."""
    block = transaction_of(session)
    if not block.is_stored:
        return None
    counters = _tallies.of_kind(_tallies.COUNTER, block.stored_tallies())
    return Totals(block.uid, counters, _tallies.of_kind(_tallies.ALERT, block.stored_tallies()))


def result_index(session: Session[Any]) -> bytes | None:
    """The part `RESULT_INDEX` of a block `with_results`. It is gone after `clear()`."""
    block = transaction_of(session)
    return None if block.is_cleared else block.stored_parts.get(RESULT_INDEX)


async def read_result(session: Session[Any], slot: str) -> bytes | None:
    """One of the parts `RESULT_SLOTS`."""
    with Awaiting() as io:
        return (await transaction_of(session).read_parts(io, [slot])).get(slot)


def keep_results(session: Session[Any], parts: dict[str, bytes]) -> None:
    """Store the index and a slot with the block's commit."""
    transaction_of(session).new_parts.update(parts)
