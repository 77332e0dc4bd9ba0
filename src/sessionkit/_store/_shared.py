"""The parts that a store, its owners' views, its sessions and its adapters share."""

import math
import threading
from collections.abc import Callable
from typing import Any

from .. import _arguments
from .._config import SessionConfig
from .._engine._drivers import Driver, T
from .._engine._engine import Engine
from .._engine._head import Key
from .._files._store_files import StoreFiles
from .._files._workspaces import Workspaces
from .._live._cache import LiveCache
from .._state._codec import Codec
from .._system._forking import forks
from ._endings import Endings, OnEnd


class Shared:
    def __init__(
        self,
        engine: Engine,
        codec: Codec,
        workspaces: Workspaces,
        on_end: OnEnd | None,
        *,
        owns_backend: bool,
    ) -> None:
        self.engine = engine
        self.codec = codec
        self.workspaces = workspaces
        self.live = LiveCache(engine.now, self.sweep_soon)
        self.files = StoreFiles(engine, self.live, workspaces.copies)
        self.endings = Endings(engine, codec, self.live, workspaces, self.files.local, on_end)
        self.lock_timeout = _arguments.seconds("lock_timeout", self.config.lock_timeout)
        # Higher layers add what to do when the store closes, and what to forget in a test.
        self.on_close: list[Callable[[], object]] = []
        self.on_reset: list[Callable[[], object]] = []
        self.on_restart: list[Callable[[], object]] = [self.files.forget_manifests]
        self.on_erase: list[Callable[[Key], object]] = []  # Called for each session, off the loop.
        self._companions: dict[object, Any] = {}
        self._owns_backend = owns_backend
        self._closing = threading.Lock()
        self._start_afresh()
        forks.add(self._start_afresh)

    def _start_afresh(self) -> None:
        # So a forked child that never uses the store does not sweep, and ends no session.
        self.has_written = False

    @property
    def config(self) -> SessionConfig:
        """The bounds that apply. A store without a config knows them after its first call."""
        return self.engine.namespace.rules.config

    def companion(self, kind: Callable[["Shared"], T]) -> T:
        """The one instance of a class from a higher layer that belongs to this store."""
        found: T = self._companions.get(kind) or self._companions.setdefault(kind, kind(self))
        return found

    def timeout(self, given: _arguments.Duration | None) -> float:
        return self.lock_timeout if given is None else _arguments.seconds("timeout", given)

    def sweep_soon(self, interval: float = math.inf) -> None:
        """Keep the sweep going, at least every `interval` seconds."""
        if interval < self.endings.sweeper.interval:
            self.endings.sweeper.hurry(interval)
        self.endings.sweeper.start()

    async def begin_writing(self, io: Driver) -> None:
        """What comes before the first write of a process."""
        self.endings.keep_sweeping()
        await self.engine.begin_writing(io)
        self.codec.max_bytes = self.config.max_state_bytes
        if self.engine.namespace.is_misfiled and not self.engine.namespace.is_borrowing:
            self.sweep_soon()  # The sweep files the sessions anew.
        self.has_written = True

    def has_belongings(self, uid: str) -> bool:
        """Whether this process has a live object or a workspace for that session."""
        workspace = self.workspaces.find(self.engine.namespace.origin, uid)
        return workspace is not None or uid in self.live.sessions()

    async def close(self, io: Driver) -> None:
        if not self._closing.acquire(blocking=False):
            return
        removed = self.engine.stop()
        self.endings.sweeper.stop()
        self.live.is_closed = True
        if self.engine.backend.blocks:
            await io.call(self.engine.disconnect)
        else:
            self.engine.disconnect()
        await self.live.close(io, self.live.retire_all())
        await self.endings.announce(io, removed)
        await io.call(self._leave_files)

    def _leave_files(self) -> None:
        for callback in self.on_close:
            callback()
        self.files.local.close()
        if self._owns_backend:
            self.workspaces.discard(self.engine.namespace.origin)
