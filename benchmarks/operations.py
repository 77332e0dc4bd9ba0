"""What encryption and idle telemetry add to an update on SQLite."""

import sys
from contextlib import contextmanager
from importlib import import_module

from sessionkit import generate_key

from .workload import blocking, full_store, race, session_ids, update

_API = ("opentelemetry.trace", "opentelemetry.metrics")


@contextmanager
def _api_hidden():
    """A store that is used only in here never finds OpenTelemetry."""
    modules = {name: import_module(name) for name in _API}
    sys.modules.update(dict.fromkeys(_API))
    try:
        yield
    finally:
        sys.modules.update(modules)


def _store(bench, **options):
    return full_store(bench.new_directory() / "sessions.db", sessions=100, turns=0, **options)


def _updates(store):
    return blocking(update(store), session_ids(100))


def _row(title, without, having):
    return title, f"{without:,.1f}", f"{having:,.1f}", f"{having / without:.3f}"


async def overheads(bench):
    yield "an update on SQLite with", "without, µs", "with, µs", "ratio"
    with _api_hidden():
        unaware = _store(bench)
        unaware_updates = _updates(unaware)

    async def without_the_api(count):
        with _api_hidden():
            await unaware_updates(count)

    with unaware, _store(bench) as plain, _store(bench, encryption_keys=[generate_key()]) as secure:
        times = await race(1000, without_the_api, _updates(plain), _updates(secure))
    yield _row("OpenTelemetry's API, and nothing listening", times[0], times[1])
    yield _row("encryption", times[1], times[2])
