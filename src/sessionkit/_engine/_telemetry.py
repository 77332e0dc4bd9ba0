"""Spans and metrics for OpenTelemetry.

Nobody can listen without importing its API, so it is used only once somebody else has imported it.
A session appears only as its keyed digest, and an error only as its type: messages quote ids.
"""

import sys
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._errors import Reason
from .._version import __version__
from ..backends._interface import Backend
from ._head import STATE, Key
from ._namespace import Namespace

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram, Meter
    from opentelemetry.trace import Tracer

_WAIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SIZE_BUCKETS = tuple(4**power for power in range(3, 13))


def _histogram(
    meter: "Meter", name: str, unit: str, about: str, buckets: Sequence[float]
) -> "Histogram":
    try:
        return meter.create_histogram(
            name, unit, about, explicit_bucket_boundaries_advisory=buckets
        )
    except TypeError:  # The application chooses the API's version, which may be below 1.30.
        return meter.create_histogram(name, unit, about)


class _Instruments:
    """Until a provider is set, the API's metrics are cheap stand-ins that then switch over."""

    def __init__(self) -> None:
        from opentelemetry import metrics, trace

        meter = metrics.get_meter("sessionkit", __version__)
        self.lock_wait = _histogram(
            meter, "sessionkit.lock.wait", "s", "The wait for a session's lock.", _WAIT_BUCKETS
        )
        self.state_size = _histogram(
            meter, "sessionkit.state.size", "By", "The size of stored state.", _SIZE_BUCKETS
        )
        self.ended = meter.create_counter(
            "sessionkit.sessions.ended", "{session}", "Sessions that this process removed."
        )
        self._current_provider: Callable[[], trace.TracerProvider] = trace.get_tracer_provider
        self._idle_providers = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
        self._provider: object = None
        self._tracer: Tracer | None = None

    def tracer(self) -> "Tracer | None":
        """`None` while there is no provider, since even a stand-in span takes microseconds."""
        if (provider := self._current_provider()) is not self._provider:
            is_idle = isinstance(provider, self._idle_providers)
            self._tracer = None if is_idle else provider.get_tracer("sessionkit", __version__)
            self._provider = provider
        return self._tracer


class Telemetry:
    """What one store reports."""

    def __init__(self, backend: Backend, namespace: Namespace) -> None:
        self._namespace = namespace
        self._attributes = {
            "db.system.name": backend.system,
            "sessionkit.namespace": namespace.stored_name,
        }
        self._instruments: _Instruments | None = None

    def _connect(self) -> _Instruments | None:
        if sys.modules.get("opentelemetry.trace") or sys.modules.get("opentelemetry.metrics"):
            self._instruments = _Instruments()
        return self._instruments

    def tracer(self) -> "Tracer | None":
        instruments = self._instruments or self._connect()
        return instruments.tracer() if instruments else None

    async def in_span(
        self, tracer: "Tracer", operation: str, key: Key, work: Coroutine[Any, Any, None]
    ) -> None:
        from opentelemetry.trace import StatusCode

        with tracer.start_as_current_span(
            f"sessionkit.{operation}",
            attributes=self._attributes,
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                await work
            except Exception as error:
                span.set_attribute("error.type", type(error).__name__)
                span.set_status(StatusCode.ERROR)
                raise
            finally:
                if self._namespace.secret:  # It is unknown until the backend has answered once.
                    span.set_attribute("session.id", self._namespace.digest(key))

    def waited(self, seconds: float) -> None:
        if instruments := self._instruments or self._connect():
            instruments.lock_wait.record(seconds, self._attributes)

    def stored(self, parts: Mapping[str, bytes]) -> None:
        if STATE in parts and (instruments := self._instruments or self._connect()):
            instruments.state_size.record(len(parts[STATE]), self._attributes)

    def ended(self, reason: Reason) -> None:
        if instruments := self._instruments or self._connect():
            instruments.ended.add(1, self._attributes | {"reason": reason.value})
