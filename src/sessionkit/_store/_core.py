"""The parts that a store, its owner views and its sessions share."""

import threading
from collections.abc import Callable
from typing import Any

from .. import _arguments
from .._config import SessionConfig
from .._state._codec import Codec
from ._drivers import Driver, T
from ._holds import Holds
from ._steps import Steps
from ._upkeep import Upkeep


class Core:
    def __init__(
        self,
        config: SessionConfig,
        codec: Codec,
        steps: Steps,
        upkeep: Upkeep,
        *,
        owns_backend: bool,
    ) -> None:
        self.config, self.codec, self.steps, self.upkeep = config, codec, steps, upkeep
        self.holds = Holds(steps, upkeep)
        self.on_close: list[Callable[[], object]] = []
        self._companions: dict[object, Any] = {}
        self._lock_timeout = _arguments.seconds("lock_timeout", config.lock_timeout)
        self._owns_backend = owns_backend
        self._closing = threading.Lock()

    def companion(self, kind: Callable[["Core"], T]) -> T:
        """The one instance of a class from a higher layer that belongs to this store."""
        found: T = self._companions.get(kind) or self._companions.setdefault(kind, kind(self))
        return found

    def timeout(self, given: _arguments.Duration | None) -> float:
        return self._lock_timeout if given is None else _arguments.seconds("timeout", given)

    async def close(self, io: Driver) -> None:
        if not self._closing.acquire(blocking=False):
            return
        steps, upkeep = self.steps, self.upkeep
        steps.is_closed = True
        upkeep.sweeper.stop()
        removed = self.holds.close() if steps.never_waits else await io.call(None, self.holds.close)
        await upkeep.resources.close(io, upkeep.resources.retire_all())
        await upkeep.after_removal(io, removed)
        await io.call(None, self._disconnect)

    def _disconnect(self) -> None:
        self.steps.backend._detach(self.steps.namespace)
        for callback in self.on_close:
            callback()
        if self._owns_backend:
            self.upkeep.workspaces.discard()
