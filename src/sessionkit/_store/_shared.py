"""The parts that a store, its owners' views, its sessions and its adapters share."""

import math
import threading
from collections.abc import Callable
from typing import Any

from .. import _arguments
from .._config import SessionConfig
from .._engine._drivers import BLOCKING, Driver
from .._engine._engine import Engine
from .._engine._head import Key
from .._files._store_files import StoreFiles
from .._files._workspaces import Workspaces
from .._live._cache import LiveCache
from .._state._codec import Codec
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
        engine.announce = self.endings.announce
        engine.on_settings = self._follow_settings
        # Higher layers add what to do when the store closes, and what to forget in a test.
        self.on_close: list[Callable[[], object]] = []
        self.on_reset: list[Callable[[], object]] = []
        self.on_restart: list[Callable[[], object]] = [self.files.forget_manifests]
        self.on_erase: list[Callable[[Key], object]] = []  # Called for each session, off the loop.
        self.companions: dict[object, Any] = {}
        self._owns_backend = owns_backend
        self._lock = threading.Lock()
        self._depth = 0  # Of `with store:`.

    @property
    def config(self) -> SessionConfig:
        """The bounds that apply. A store without a config knows them after its first call."""
        return self.engine.namespace.bounds.config

    def timeout(self, given: _arguments.Duration | None) -> float:
        return self.lock_timeout if given is None else _arguments.seconds("timeout", given)

    def sweep_soon(self, interval: float = math.inf) -> None:
        """Keep the sweep going, at least every `interval` seconds."""
        if interval < self.endings.sweeper.interval:
            self.endings.sweeper.hurry(interval)
        self.endings.sweeper.start()

    def _follow_settings(self) -> None:
        """Only a process that writes comes here, so a forked child that does not never sweeps."""
        self.endings.keep_sweeping()
        self.codec.max_bytes = self.config.max_state_bytes
        if self.engine.namespace.is_misfiled:
            self.sweep_soon()  # The sweep files the sessions anew.

    def has_belongings(self, uid: str) -> bool:
        """Whether this process has a live object or a workspace for that session."""
        return self.workspaces.find(uid) is not None or uid in self.live.sessions()

    def enter(self) -> None:
        with self._lock:
            if self.engine.is_closed:
                self.engine.open()
                self.live.is_closed = False
                self.endings.reopen()
            self._depth += 1

    def leave(self) -> bool:
        """Return whether that was the outermost `with`."""
        with self._lock:
            self._depth -= 1
            return self._depth <= 0

    async def close(self, io: Driver) -> None:
        with self._lock:
            if self.engine.is_closed:
                return
            removed, disconnect = self.engine.stop()
            self.endings.sweeper.stop()
            self.live.is_closed = True
        await (io if self.engine.backend.blocks else BLOCKING).call(disconnect)
        await self.live.close(io, self.live.retire_all())
        await self.endings.announce(io, removed)
        await io.call(self._leave_files)

    def _leave_files(self) -> None:
        for callback in self.on_close:
            callback()
        self.files.local.close()
        if self._owns_backend:
            self.workspaces.discard()
