"""`make` builds stores in memory and on SQLite, and `stores` in each mode too.

`support.processes.on` chooses other backends. Afterwards the invariants are checked.
"""

import asyncio
import gc
import inspect
import os
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from contextlib import ExitStack
from contextvars import copy_context
from functools import partial, update_wrapper
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import postgres_servers, redis_servers
from support.modes import Awaited, run_on_a_loop
from support.places import MemoryPlace, PostgresPlace, RedisPlace, SQLitePlace
from support.processes import Children, long

from sessionkit import SessionConfig, SessionStore
from sessionkit.testing import ManualClock

SYSTEMS = {
    "posix": os.name == "posix",
    "linux": sys.platform == "linux",
    "windows": os.name == "nt",
}
NO_SKIPS = bool(os.environ.get("SESSIONKIT_NO_SKIPS"))
# The rules are the engine's, and the same on any backend. Only `make test-long` repeats them.
PLACES = ["memory", "sqlite"]
if os.environ.get("SESSIONKIT_TEST_EVERYWHERE"):
    PLACES += [long("redis"), long("cluster"), long("postgres")]
# A backend gets its other mode in `make test` only if none of the test's backends has it here.
FIRST_MODES = {
    "memory": "sync",
    "sqlite": "async",
    "redis": "async",
    "cluster": "async",
    "shards": "async",
    "postgres": "sync",
}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem):
    test, fixtures = pyfuncitem.obj, pyfuncitem.funcargs
    is_async = inspect.iscoroutinefunction(test)
    if not (is_async or fixtures.get("mode_of_stores") == "async"):
        # Some tests abandon a block, which must not be the next test's current session.
        pyfuncitem.obj = update_wrapper(partial(copy_context().run, test), test)
        return None
    call = partial(test, **{name: fixtures[name] for name in inspect.signature(test).parameters})
    asyncio.run(call()) if is_async else run_on_a_loop(call)
    return True


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def needs_a_database_server(item):
    is_local = parameters_of(item).get("place", "memory") in ("memory", "sqlite")
    return not is_local or bool({"needs_redis", "needs_postgres"} & set(item.fixturenames))


def applies_here(item):
    needs = {marker.name for marker in item.iter_markers()}
    if needs_a_database_server(item):  # They are started, paused and stopped by signals.
        needs.add("posix")
    return all(is_here for system, is_here in SYSTEMS.items() if system in needs)


def mark_second_modes_as_long(items):
    cases = [
        item
        for item in items
        if {"place", "mode_of_stores"} <= parameters_of(item).keys()
        and not item.get_closest_marker("long")
    ]
    modes = defaultdict(set)
    for item in cases:
        modes[item.function].add(FIRST_MODES[parameters_of(item)["place"]])
    for item in cases:
        place, mode = parameters_of(item)["place"], parameters_of(item)["mode_of_stores"]
        if mode != FIRST_MODES[place] and mode in modes[item.function]:
            item.add_marker("long")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Leave out what this system cannot run. A skip then always means something to install."""
    config.hook.pytest_deselected(items=[item for item in items if not applies_here(item)])
    items[:] = filter(applies_here, items)
    mark_second_modes_as_long(items)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the tests and all that they import out of the garbage collector's way."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_terminal_summary(terminalreporter):
    """One line for each thing that is missing, where `-rs` would print one for each test."""
    skipped = terminalreporter.stats.get("skipped", [])
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in skipped)
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} skipped: {reason}", yellow=True)
    if skipped and NO_SKIPS:
        terminalreporter.write_line("SESSIONKIT_NO_SKIPS is set, so this run fails.", red=True)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if NO_SKIPS and reporter and reporter.stats.get("skipped"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture
def tmp_path(tmp_path):
    """pytest reuses the name of a directory that it has removed, where a store may still look."""
    return Path(tempfile.mkdtemp(prefix="", dir=tmp_path))


@pytest.fixture(autouse=True)
def private_home(tmp_path_factory, monkeypatch):
    home = Path(tempfile.mkdtemp(prefix="state", dir=tmp_path_factory.getbasetemp()))
    monkeypatch.setenv("XDG_STATE_HOME", str(home))
    monkeypatch.setenv("WIN_PD_OVERRIDE_LOCAL_APPDATA", str(home))
    monkeypatch.setenv("SESSIONKIT_STATUS_DIR", str(home / "status"))
    yield home
    shutil.rmtree(home, ignore_errors=True)


@pytest.fixture(scope="session")
def needs_redis():
    pytest.importorskip("redis")
    if redis_servers.PROGRAM is None:
        pytest.skip(redis_servers.MISSING)


@pytest.fixture(scope="session")
def redis_server(needs_redis, tmp_path_factory):
    with redis_servers.RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def redis_cluster(needs_redis, tmp_path_factory):
    with ExitStack() as stack:
        yield redis_servers.start_cluster(tmp_path_factory.mktemp("cluster"), stack)


@pytest.fixture(scope="session")
def needs_postgres():
    pytest.importorskip("psycopg")
    if postgres_servers.PROGRAMS is None:
        pytest.skip(postgres_servers.MISSING)


@pytest.fixture(scope="session")
def postgres_server(needs_postgres):
    with postgres_servers.PostgresServer() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres_server):
    if postgres_servers.PGBOUNCER is None:
        pytest.skip(postgres_servers.PGBOUNCER_MISSING)
    with postgres_servers.PgBouncer(postgres_server) as bouncer:
        yield bouncer


@pytest.fixture(params=PLACES)
def place(request, tmp_path, monkeypatch):
    if request.param == "memory":
        place = MemoryPlace()
    elif request.param == "sqlite":
        place = SQLitePlace(tmp_path / "sessions.db")
    elif request.param == "shards":  # Only on request: order and the cap hold within each shard.
        place = RedisPlace(request.getfixturevalue("redis_cluster"), cluster=True, shards=4)
    elif request.param == "postgres":
        place = PostgresPlace(request.getfixturevalue("postgres_server"))
    else:
        is_cluster = request.param == "cluster"
        place = RedisPlace(
            request.getfixturevalue("redis_cluster" if is_cluster else "redis_server"),
            cluster=is_cluster,
        )
    if request.param in ("cluster", "shards"):
        # redis-py reads this list for each new client, which takes longer than most tests.
        commands = place.server.commands
        monkeypatch.setattr("redis.RedisCluster.command", lambda _: dict(commands))
    yield place
    try:
        place.check()
    finally:
        place.remove()


@pytest.fixture
def clock():
    return ManualClock()


@pytest.fixture
def make(place, clock):
    """Build a store on the test's place, from bounds and the store's arguments as keywords."""
    with ExitStack() as stack:

        def build(**options):
            bounds = {
                name: options.pop(name) for name in list(options) if hasattr(SessionConfig, name)
            }
            options = {
                "backend": place.backend(),
                "namespace": place.namespace,
                "clock": clock,
            } | options
            place.namespaces.add(options["namespace"])
            made.append(SessionStore(SessionConfig(**bounds), **options))
            stack.callback(made[-1].close)
            return made[-1]

        made = []
        yield build
        still_open = [each._shared.engine for each in made if not each._shared.engine.is_closed]
        holders = {engine.holds.holder for engine in still_open}
        assert not holders or not [claim for claim in place.claims() if claim.holder in holders]


@pytest.fixture(params=["sync", "async"])
def mode_of_stores(request):
    return request.param


@pytest.fixture
def stores(mode_of_stores, make):
    return make if mode_of_stores == "sync" else lambda **options: Awaited(make(**options))


@pytest.fixture
def store(stores):
    return stores()


@pytest.fixture
def patient(monkeypatch):
    """Calls outlast an outage however long a busy machine takes to end it."""
    monkeypatch.setattr("sessionkit._engine._database.OUTAGE_PATIENCE", 60)
    monkeypatch.setattr("sessionkit._engine._database.BUSY_PATIENCE", 60)


@pytest.fixture
def children(tmp_path):
    with Children(tmp_path) as started:
        yield started
