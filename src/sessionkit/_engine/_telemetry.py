"""Spans and metrics for OpenTelemetry.

Nobody can listen without importing its API, so it is used only once somebody else has imported it.
A session appears only as its keyed digest, and an error only as its type: messages quote ids.
"""

import sys
import threading
import weakref
from collections import Counter
from collections.abc import Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from time import monotonic
from typing import TYPE_CHECKING, Any

from .._errors import Reason, SessionError
from .._version import __version__
from ..backends._interface import Backend
from ._head import BYTES, SESSIONS, STATE, Key
from ._namespace import Namespace

if TYPE_CHECKING:
    from opentelemetry.metrics import Histogram, Meter, Observation
    from opentelemetry.trace import Tracer

_WAIT_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_SIZE_BUCKETS = tuple(4**power for power in range(3, 13))
# Seconds for which a gauge waits. A silent database must not hold up the application's metrics.
_GAUGE_PATIENCE = 1.0

# Those that the gauges report. Its keys can be copied while another thread adds one.
_observed: "weakref.WeakKeyDictionary[Telemetry, None]" = weakref.WeakKeyDictionary()


def _histogram(
    meter: "Meter", name: str, unit: str, about: str, buckets: Sequence[float]
) -> "Histogram":
    try:
        return meter.create_histogram(
            name, unit, about, explicit_bucket_boundaries_advisory=buckets
        )
    except TypeError:  # The application chooses the API's version, which may be below 1.30.
        return meter.create_histogram(name, unit, about)


def _observe(counter: str, _options: object) -> "list[Observation]":
    """A counter of each namespace in use. Those with the same attributes are added up."""
    from opentelemetry.metrics import Observation

    found: dict[tuple[str, tuple[tuple[str, str], ...]], int] = {}
    stores = filter(None, (each() for each in _observed.keyrefs()))
    readers = [each.start_reading(counter, found) for each in stores]
    deadline = monotonic() + _GAUGE_PATIENCE
    for reader in filter(None, readers):
        reader.join(deadline - monotonic())
    totals: Counter[tuple[tuple[str, str], ...]] = Counter()
    for (_origin, attributes), amount in found.copy().items():
        totals[attributes] += amount
    return [Observation(amount, dict(attributes)) for attributes, amount in totals.items()]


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
        for name, counter, unit, about in (
            ("sessionkit.sessions.stored", SESSIONS, "{session}", "The namespace's sessions."),
            ("sessionkit.sessions.size", BYTES, "By", "The size of the namespace's sessions."),
        ):
            meter.create_observable_gauge(name, [partial(_observe, counter)], unit, about)
        self.trace = trace
        self.idle_providers = (trace.ProxyTracerProvider, trace.NoOpTracerProvider)


_instruments = cache(_Instruments)  # One for all stores: a meter keeps only a name's first gauge.


class Telemetry:
    """What one store reports. `total` reads a counter of the namespace, and may block."""

    def __init__(self, backend: Backend, namespace: Namespace, total: Callable[[str], int]) -> None:
        self._total = total
        self._readers: dict[str, threading.Thread] = {}
        self._namespace = namespace
        self._attributes = {
            "db.system.name": backend.system,
            "sessionkit.namespace": namespace.stored_name,
        }
        self._instruments: _Instruments | None = None
        self._provider: object = None
        self._tracer: Tracer | None = None
        self._connect()

    def _connect(self) -> _Instruments | None:
        if sys.modules.get("opentelemetry.trace") or sys.modules.get("opentelemetry.metrics"):
            self._instruments = _instruments()
            _observed[self] = None
        return self._instruments

    def start_reading(self, counter: str, found: dict[Any, int]) -> threading.Thread | None:
        """Put a counter in `found` from a thread, unless the last such thread still waits."""

        def read() -> None:
            with suppress(SessionError):  # A closed or unreachable store reports nothing.
                place = self._namespace.origin, tuple(self._attributes.items())
                found[place] = self._total(counter)

        last = self._readers.get(counter)
        if self._namespace.meta is None or (last and last.is_alive()):
            return None
        reader = threading.Thread(target=read, name="sessionkit-gauge", daemon=True)
        try:
            reader.start()
        except RuntimeError:  # The interpreter is shutting down.
            return None
        self._readers[counter] = reader
        return reader

    def tracer(self) -> "Tracer | None":
        """`None` while there is no provider, since even a stand-in span takes microseconds."""
        instruments = self._instruments or self._connect()
        if instruments is None:
            return None
        # Asking the API whether there is still none would take a fifteenth of an update.
        if self._provider and getattr(instruments.trace, "_TRACER_PROVIDER", True) is None:
            return None
        if (provider := instruments.trace.get_tracer_provider()) is not self._provider:
            is_idle = isinstance(provider, instruments.idle_providers)
            self._tracer = None if is_idle else provider.get_tracer("sessionkit", __version__)
            self._provider = provider
        return self._tracer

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
