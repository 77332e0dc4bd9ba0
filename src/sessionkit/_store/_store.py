"""The store as authors hold it."""

import time
from collections.abc import Callable, Iterable, Iterator
from copy import copy
from functools import partial
from pathlib import Path
from types import MethodType
from typing import Any, Generic, Self

from cattrs import Converter

from .. import _arguments
from .._config import Quota, SessionConfig
from .._engine._drivers import BLOCKING, Awaiting, iterate, run
from .._engine._encryption import Cipher
from .._engine._engine import Engine
from .._engine._head import NO_OWNER
from .._engine._namespace import DEFAULT_NAME, Namespace
from .._errors import SessionError
from .._files._documents import Document, DocumentTable, V
from .._files._workspaces import Workspaces
from .._live._live import LiveDecorator, live_decorator
from .._state._codec import Codec, Migration
from .._system._files import AnyPath
from .._values import Ended, S, SessionInfo, Snapshot, Stats, Turn, Usage
from ..backends._url import BackendSpec, open_backend
from ._calls import AsyncStore
from ._ids import checked_id
from ._session import Block, Session, transaction_of
from ._shared import Shared
from ._transaction import Opening, Transaction


class SessionStore(Generic[S]):
    """Bounded sessions, each with typed state, turns and a change log.

    One store serves any number of threads and event loops, and works in a child after `fork`.
    `store.aio` has every call as a coroutine.

    Args:
        config: The bounds. Without it, those that the namespace has recorded, or the defaults.
        state: An attrs class, a dataclass, a pydantic model or a `TypedDict`. Without it, state is
            a dict.
        backend: A URL, the `Path` of a SQLite file, or a `Backend`. Without it, memory.
        namespace: Keeps this application's sessions apart from others in the same database.
            Without it, they are in "default", which belongs to the first server that uses it.
        migrations: Functions that bring stored state, as a dict, from one version to the next.
        converter: A cattrs converter for types of your own.
        on_end: Called with an `Ended` for each session that this process removes.
        workspace_root: The directory for sessions' workspaces.
        clock: Returns seconds since the epoch. Tests pass a `ManualClock`.
        encryption_keys: Keys from `generate_key()`. The first encrypts, and all decrypt.
        allow_plain: Whether a store with keys also reads what was stored without.
        quota: Returns an owner's `Quota`, or `None` for the config's bounds. It must be quick.
    """

    def __init__(
        self,
        config: SessionConfig | None = None,
        *,
        state: type[S] | None = None,
        backend: BackendSpec = None,
        namespace: str | None = None,
        migrations: Iterable[Migration] = (),
        converter: Converter | None = None,
        on_end: Callable[[Ended[S]], object] | None = None,
        workspace_root: AnyPath | None = None,
        clock: Callable[[], float] = time.time,
        encryption_keys: Iterable[str | bytes] | None = None,
        allow_plain: bool = False,
        quota: Callable[[str], Quota | None] | None = None,
    ) -> None:
        if not isinstance(config, SessionConfig | None):
            raise TypeError(
                f"config must be a SessionConfig, not {type(config).__name__}. "
                "Pass a class as state=."
            )
        if workspace_root is not None:
            _arguments.path("workspace_root", workspace_root)
        _arguments.clock(clock)
        name = None if namespace is None else _arguments.label("namespace", namespace)
        if on_end is not None:
            _arguments.plain_function("on_end", on_end)
        if quota is not None:
            _arguments.plain_function("quota", quota)
        cipher = Cipher(name or DEFAULT_NAME, encryption_keys, allow_plain)
        codec = Codec(state, migrations, converter, (config or SessionConfig()).max_state_bytes)
        opened = open_backend(backend)
        space = Namespace(opened, name, config, quota, encrypts=cipher.is_on)
        engine = Engine(opened, space, clock, cipher, reads_ended_state=on_end is not None)
        workspaces = Workspaces(opened, space, workspace_root)
        self._shared = Shared(engine, codec, workspaces, on_end, owns_backend=opened is not backend)
        self._look_at(None)
        self._set_up_sweep()

    def _set_up_sweep(self) -> None:
        self._shared.endings.start_sweeping()

    def _look_at(self, scope: str | None) -> None:
        self._scope = scope
        self._calls: AsyncStore[S] = AsyncStore(self._shared, scope, lambda: BLOCKING, self)
        self.aio: AsyncStore[S] = AsyncStore(self._shared, scope, Awaiting, self)
        # One and the same function in both modes, whether or not a subclass overrides it.
        vars(self)["open"] = vars(self.aio)["open"] = MethodType(type(self).open, self)

    def __repr__(self) -> str:
        engine = self._shared.engine
        return f"<SessionStore {engine.namespace.name!r} in {engine.backend.location}>"

    @property
    def config(self) -> SessionConfig:
        """The bounds that apply."""
        return self._calls.config

    def open(
        self,
        session_id: str,
        *,
        create: bool = True,
        readonly: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> Block[S]:
        """Open a session under `with` or `async with`. A clean exit commits; an error rolls back.

        Entry raises `SessionBusy` after `timeout` (default: the config's `lock_timeout`), and
        `SessionNotFound` for a missing session with `create=False`. A `readonly` block never waits.
        """
        shared = self._shared
        shared.engine.check_open()
        key = (self._scope or NO_OWNER, checked_id(session_id))
        return Block(shared, Opening(key, shared.timeout(timeout), create, readonly))

    def create(
        self,
        state: S | None = None,
        *,
        ttl: _arguments.Duration | None = None,
        title: str | None = None,
    ) -> str:
        """Start a session, and return its handle: `ses_` and 128 random bits in hex.

        `ttl` is this session's own idle time. `None` means the store's, and 0 no idle expiry.
        """
        return run(self._calls.create(state, ttl=ttl, title=title))

    def record(self, session_id: str, question: str, answer: str) -> tuple[int, int]:
        """Add a turn, creating the session. Return `(count - 1, count)` of the turns kept.

        It never waits for an open block.
        """
        return run(self._calls.record(session_id, question, answer))

    def history(self, session_id: str) -> list[Turn]:
        """All turns, oldest first; none for an unknown session."""
        return run(self._calls.history(session_id))

    def recent_history(
        self, session_id: str, n: int, *, max_chars: int | None = None
    ) -> list[Turn]:
        """The last `n` turns, oldest first, as far back as they fit whole in `max_chars`."""
        return run(self._calls.recent_history(session_id, n, max_chars=max_chars))

    def snapshot(self, session_id: str) -> Snapshot[S] | None:
        """A copy of the last commit, or `None`. Raises `StateError` if it cannot be read."""
        return run(self._calls.snapshot(session_id))

    def contains(self, session_id: str) -> bool:
        """Whether the session exists and has not expired."""
        return run(self._calls.contains(session_id))

    def session_count(self) -> int:
        """How many sessions are live. The bare store counts every owner's."""
        return run(self._calls.session_count())

    def list_sessions(self, *, limit: int = 100, offset: int = 0) -> list[SessionInfo]:
        """A page of sessions, most recently active first. The bare store lists every owner's."""
        return run(self._calls.list_sessions(limit=limit, offset=offset))

    def iter_sessions(self) -> Iterator[SessionInfo]:
        """Every session, read a page at a time, in no particular order.

        A session that exists throughout comes exactly once, whatever is written meanwhile.
        """
        return iterate(self._calls.iter_sessions())

    def delete(self, session_id: str) -> bool:
        """End a session once no writing block has it. Return whether it existed."""
        return run(self._calls.delete(session_id))

    def prune(self) -> int:
        """Remove the expired sessions, and return how many.

        It also closes idle live objects, and removes the files of sessions that have ended.
        """
        return run(self._calls.prune())

    def fork(self, session_id: str, *, revision: int | None = None) -> str:
        """Start a session with a copy of this one's last commit or a `revision`. Return its handle.

        The copy has the state, turns, changes, blobs, documents, own `ttl` and `max_age` deadline,
        but no workspace, counters or alerts. Raises `SessionNotFound`. It never waits for a block.
        """
        return run(self._calls.fork(session_id, revision=revision))

    def export(self, path: AnyPath) -> int:
        """Write the sessions to a private zip file, and return how many.

        It runs beside servers, and marks nothing active. The file is not encrypted.
        """
        return run(self._calls.export(path))

    def restore(self, path: AnyPath, *, overwrite: bool = False) -> int:
        """Store the sessions of an export, and return how many were stored.

        It skips those that have expired and, unless `overwrite`, those that exist. An archive that
        is damaged or does not fit raises a `SessionError` before anything is written.
        """
        return run(self._calls.restore(path, overwrite=overwrite))

    def rekey(self) -> int:
        """Rewrite what is plain or under an older key, and return how many sessions had any.

        It runs beside servers, marks nothing active, and can be run again. If some sessions cannot
        be read, it rewrites the others and then raises `StateError`.
        """
        return run(self._calls.rekey())

    def erase(self) -> int:
        """On an owner's view: remove all that is theirs, and return how many sessions they had.

        It waits for their writing blocks. Expired sessions, remembered endings and this machine's
        files go too, and a SQLite file is rebuilt. Without an owner it raises `SessionError`.
        """
        return run(self._calls.erase())

    def stats(self) -> Stats:
        """Totals for the whole namespace, on an owner's view too."""
        return run(self._calls.stats())

    def usage(self) -> Usage:
        """The stored sessions and their bytes: on a view its owner's, and else everybody's."""
        return run(self._calls.usage())

    def ending(self, session_id: str) -> Ended[S] | None:
        """When and why a session ended, without its state. `None` if that is not remembered."""
        return run(self._calls.ending(session_id))

    def for_owner(self, owner: str | None) -> Self:
        """The same calls over one owner's sessions. With `None`, over those that have no owner."""
        self._shared.engine.check_open()
        view = copy(self)
        view._look_at(NO_OWNER if owner is None else checked_id(owner, "An owner"))  # noqa: SLF001
        return view

    @property
    def live(self) -> LiveDecorator[Session[Any]]:
        """`@store.live` or `@store.live(max_live=8, idle=600)`: keep a value for each session.

        With `keyed=True`, a session has one value for each set of arguments.
        """
        shared = self._shared
        return live_decorator(shared.live, partial(_block_of, shared), shared.engine.check_open)

    def document(
        self,
        name: str,
        *,
        load: Callable[[Path], V],
        save: Callable[[V, Path], object],
        suffix: str = "",
        max_live: int = 20,
        idle: _arguments.Duration = 0,
    ) -> Document[Session[Any], V]:
        """Declare an object that is kept in memory, and stored with each commit that changes it.

        Args:
            name: What it is stored under in each session.
            load: Reads a value from a file.
            save: Writes a value to a file.
            suffix: What that file's name ends with, such as ".json".
            max_live: How many sessions' values this process keeps in memory. 0 is no limit.
            idle: A value that is unused for so long leaves the memory. 0 is no limit.
        """
        shared = self._shared
        shared.engine.check_open()
        table = DocumentTable(name, load, save, suffix, max_live, idle)
        shared.live.tables.append(table)
        return Document(table, partial(_block_of, shared))

    def close(self) -> None:
        """Close live objects and connections. Blocks that are open will not commit.

        A second call does nothing, and neither does one on an owner's view.
        """
        run(self._calls.close())

    def __enter__(self) -> Self:
        """Open the store again if it is closed. Leaving the outermost `with` closes it."""
        if self._scope is None:
            self._shared.enter()
        return self

    def __exit__(self, *_: object) -> None:
        if self._scope is None and self._shared.leave():
            self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        if self._scope is None and self._shared.leave():
            await self.aio.close()


def _block_of(shared: Shared, session: object, name: str) -> Transaction:
    """The block of a session that was passed to the live object or document with this name."""
    if not isinstance(session, Session):
        raise TypeError(f"{name} takes an open Session first, not {type(session).__name__}.")
    transaction = transaction_of(session)
    if transaction.shared is not shared:
        raise SessionError(
            f"{name} belongs to another store than this session. Declare it on that store."
        )
    transaction.check()
    return transaction


def shared_by(store: SessionStore[Any]) -> Shared:
    return store._shared  # noqa: SLF001


def is_view(store: SessionStore[Any]) -> bool:
    """Whether this came from `for_owner`."""
    return store._scope is not None  # noqa: SLF001
