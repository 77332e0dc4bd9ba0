"""What encryption and idle telemetry add to an update, and what whole stores cost to move."""

import sys
import time
from contextlib import contextmanager
from importlib import import_module

from sessionkit import SessionConfig, SessionStore, generate_key

from .workload import ANSWER, QUESTION, blocking, full_store, race, session_ids, update

_API = ("opentelemetry.trace", "opentelemetry.metrics")
_USUAL_SESSIONS = 1000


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


def _processor_times(directory, count):
    """Each session has a state and a turn. Every tenth has a blob, and is one owner's."""
    directory.mkdir()
    archive, times = directory / "all.zip", {}
    config = SessionConfig(max_sessions=0, max_sessions_per_owner=0)
    options = {"backend": f"sqlite:///{directory}/sessions.db?fsync=false"}

    def measure(title, work, expected=count):
        started = time.process_time()
        assert work() == expected
        times[title] = time.process_time() - started

    with SessionStore(config) as source:
        for number in range(count):
            owner = f"user-{number // 10}" if number % 10 else "ann"
            with source.for_owner(owner).open(f"session-{number}") as session:
                session.state["count"] = number
                session.record(QUESTION, ANSWER)
                if owner == "ann":
                    session.blobs.put("note", ANSWER.encode())
        source.export(archive)
    with SessionStore(config, **options) as store:
        measure("restore", lambda: store.restore(archive))
        measure("export", lambda: store.export(archive))
        measure("restore, overwriting", lambda: store.restore(archive, overwrite=True))
    with SessionStore(encryption_keys=[generate_key()], allow_plain=True, **options) as store:
        measure("rekey", store.rekey)
        measure("erase a tenth", store.for_owner("ann").erase, count // 10)
    return times


async def archives(bench):
    """Cost is in proportion if ten times as many sessions take about ten times as long."""
    yield "on SQLite", f"{_USUAL_SESSIONS:,} sessions, CPU ms", "ten times as many", "ratio"
    usual = _processor_times(bench.new_directory(), _USUAL_SESSIONS)
    many = _processor_times(bench.new_directory(), 10 * _USUAL_SESSIONS)
    for title, few in usual.items():
        yield title, f"{few * 1000:,.0f}", f"{many[title] * 1000:,.0f}", f"{many[title] / few:.1f}"
