"""Runs a backend's steps for either driver."""

import random
from collections.abc import Callable
from time import monotonic
from typing import Any

from .._config import SessionConfig
from .._errors import store_closed
from ..backends._interface import Backend, Bounds, Contended
from ._drivers import Awaiting, Driver, T

_PATIENCE = 10.0  # Seconds for which another process may keep the whole database busy.
_FLIGHT = 0.25  # Seconds for which an event loop watches for a reply itself.
# Backends count in 64-bit integers or in doubles. No store gets near this, so a larger bound means the same.
HUGE = 2**52


def _bounds(config: SessionConfig) -> Bounds:
    values = (getattr(config, name) for name in Bounds._fields)
    return Bounds(
        *(
            min(each if isinstance(each, int) else round(each.total_seconds() * 1e6), HUGE)
            for each in values
        )
    )


class Steps:
    def __init__(
        self, backend: Backend, name: str, config: SessionConfig, clock: Callable[[], float]
    ) -> None:
        self.backend = backend
        self.name = name
        self.namespace = backend._attach(name, _bounds(config))
        self.clock = clock
        self.never_waits = not backend._worker_count
        self.is_closed = False

    def now(self) -> int:
        return round(self.clock() * 1e6)

    def check_open(self) -> None:
        if self.is_closed:
            raise store_closed()

    async def run(
        self, io: Driver, step: Callable[..., T], *arguments: Any, firm: bool = False
    ) -> T:
        """Run `step(*arguments, now)`. A `firm` step keeps trying a busy database even if cancelled."""
        if self.never_waits:
            return self._attempt(step, arguments)
        backend, asked_at, pause = self.backend, monotonic(), 0.0002
        if (
            isinstance(io, Awaiting)
            and not self.is_closed
            and (flight := backend._launch(step, (*arguments, self.now())))
        ):
            # A slow, long or failed reply is left to a thread, which has the client's timeouts.
            try:
                has_landed = await io.readable(flight.descriptor, _FLIGHT) and flight.has_landed()
            except BaseException:  # The loop was closed under this task.
                flight.abandon()
                raise
            result: T = flight.finish() if has_landed else await io.call(None, flight.finish)
            return result
        while True:
            try:
                return await io.call(
                    backend._workers, backend._perform, asked_at, self._attempt, (step, arguments)
                )
            except Contended:
                if monotonic() - asked_at > _PATIENCE:
                    raise
            await (io.outlast if firm else io.wait)(io.signal(), random.uniform(0, pause))
            pause = min(pause * 1.5, 0.01)

    def _attempt(self, step: Callable[..., T], arguments: tuple[Any, ...]) -> T:
        if self.is_closed:
            raise store_closed()
        return step(*arguments, round(self.clock() * 1e6))
