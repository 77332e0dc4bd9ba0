"""The store as authors hold it."""

import time
from collections.abc import Callable, Iterable
from copy import copy
from typing import Generic, Self

from cattrs import Converter

from .. import _arguments
from .._config import SessionConfig
from .._state._codec import Codec, Migration
from .._system._files import AnyPath
from .._system._resuming import run
from .._values import Ended, S, SessionInfo, Snapshot, Stats, Turn
from ..backends._url import BackendSpec, open_backend
from ._block import Block
from ._calls import AsyncStore, checked_owner
from ._core import Core
from ._drivers import BLOCKING, Awaiting
from ._history import turn_entry
from ._ids import checked_id
from ._live import LiveDecorator, live_decorator
from ._steps import Steps
from ._upkeep import Upkeep, checked_on_end
from ._workspaces import Workspaces


class SessionStore(Generic[S]):
    """Bounded sessions, each with typed state, turns and a change log. Safe across threads, loops and `fork`.

    `state` is a class that builds with no arguments; without one, state is a dict.
    `store.aio` has every call as a coroutine.
    """

    def __init__(
        self,
        config: SessionConfig | None = None,
        *,
        state: type[S] | None = None,
        backend: BackendSpec = None,
        namespace: str = "default",
        migrations: Iterable[Migration] = (),
        converter: Converter | None = None,
        on_end: Callable[[Ended[S]], object] | None = None,
        workspace_root: AnyPath | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        config = SessionConfig() if config is None else config
        if not isinstance(config, SessionConfig):
            raise TypeError(
                f"config must be a SessionConfig, not {type(config).__name__}. Pass a class as state=."
            )
        if workspace_root is not None:
            _arguments.path("workspace_root", workspace_root)
        _arguments.clock(clock)
        name, on_end = _arguments.label("namespace", namespace), checked_on_end(on_end)
        codec = Codec(state, migrations, converter, config.max_state_bytes)
        steps = Steps(open_backend(backend), name, config, clock)
        upkeep = Upkeep(
            steps,
            codec,
            Workspaces(steps.backend, workspace_root),
            on_end,
            config.ttl.total_seconds(),
        )
        self._core = Core(config, codec, steps, upkeep, owns_backend=steps.backend is not backend)
        self._look_at(None)

    def _look_at(self, scope: str | None) -> None:
        self._calls: AsyncStore[S] = AsyncStore(self._core, scope, lambda: BLOCKING)
        self.aio: AsyncStore[S] = AsyncStore(self._core, scope, Awaiting)
        self.open = self.aio.open = self._calls.open  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return f"<SessionStore {self._core.steps.name!r} in {self._core.steps.backend._location}>"

    @property
    def config(self) -> SessionConfig:
        return self._core.config

    def record(self, session_id: str, question: str, answer: str) -> tuple[int, int]:
        """Add a turn, creating the session. Return `(count - 1, count)` of the turns kept. Never waits for a block."""
        core = self._core
        steps = core.steps
        if not steps.never_waits or steps.is_closed or core.upkeep.is_dormant:
            return run(self._calls.record(session_id, question, answer))
        # In memory, driving a coroutine would cost more than the write.
        key, now = (self._calls._owner, checked_id(session_id)), round(steps.clock() * 1e6)
        count, removed = steps.namespace.append(
            key, turn_entry(question, answer, core.config.max_history_chars, now), now
        )
        if removed:
            run(core.upkeep.after_removal(BLOCKING, removed))
        return count - 1, count

    def history(self, session_id: str) -> list[Turn]:
        """All turns, oldest first; none for an unknown session."""
        return run(self._calls.history(session_id))

    def recent_history(
        self, session_id: str, n: int, *, max_chars: int | None = None
    ) -> list[Turn]:
        """The last `n` turns, oldest first, back to the first that does not fit whole in `max_chars`."""
        return run(self._calls.recent_history(session_id, n, max_chars=max_chars))

    def snapshot(self, session_id: str) -> Snapshot[S] | None:
        """A copy of the last commit. Raises `StateError` if it cannot be read."""
        return run(self._calls.snapshot(session_id))

    def contains(self, session_id: str) -> bool:
        return run(self._calls.contains(session_id))

    def session_count(self) -> int:
        """Live sessions. The bare store counts every owner's."""
        return run(self._calls.session_count())

    def list_sessions(self, *, limit: int = 100, offset: int = 0) -> list[SessionInfo]:
        """Most recently active first. The bare store lists every owner's."""
        return run(self._calls.list_sessions(limit=limit, offset=offset))

    def create(self, state: S | None = None) -> str:
        """Start a session under a new handle, `ses_` and 128 random bits in hex."""
        return run(self._calls.create(state))

    def open(
        self,
        session_id: str,
        *,
        create: bool = True,
        readonly: bool = False,
        timeout: _arguments.Duration | None = None,
    ) -> Block[S]:
        """Open a session under `with` or `async with`. A clean exit commits; an exception rolls back.

        Entry raises `SessionBusy` after `timeout` (default: the config's `lock_timeout`), and `SessionNotFound`
        for a missing session with `create=False`. A `readonly` block never waits.
        """
        return self._calls.open(session_id, create=create, readonly=readonly, timeout=timeout)

    def delete(self, session_id: str) -> bool:
        """End a session once no writing block has it. Return whether it existed."""
        return run(self._calls.delete(session_id))

    def prune(self) -> int:
        """Remove the expired sessions and return how many. Also frees idle live objects and orphaned workspaces."""
        return run(self._calls.prune())

    def stats(self) -> Stats:
        """Totals for the whole namespace, on an owner's view too."""
        return run(self._calls.stats())

    def for_owner(self, owner: str | None) -> Self:
        """The same calls over one owner's sessions. With `None`, over those that have no owner."""
        self._core.steps.check_open()
        view = copy(self)
        view._look_at(checked_owner(owner))
        return view

    @property
    def live(self) -> LiveDecorator:
        """`@store.live` or `@store.live(max_live=8, idle=600)`: keep a function's value for each session."""
        return live_decorator(self._core)

    def close(self) -> None:
        """Close live objects and connections. Blocks that are open will not commit. A second call does nothing."""
        run(self._calls.close())

    def __enter__(self) -> Self:
        self._core.steps.check_open()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await self.aio.close()
