"""What a call costs in a larger or a more crowded store. Each function yields a table's rows."""

import itertools
import random
import time
import tracemalloc
from contextlib import ExitStack, suppress

from sessionkit import LimitExceeded, SessionConfig, SessionStore
from sessionkit.testing import ManualClock

from .workload import State, awaited, blocking, full_store, race, record, session_ids, state, update


def _allocated(action):
    tracemalloc.start()
    action()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size


async def memory(bench):
    yield (
        "bytes for an empty session",
        "bytes for a turn, over its text",
        "µs to refuse a long turn",
    )
    store, handles, too_long = SessionStore(), [], "x" * 10**8
    for_sessions = _allocated(lambda: handles.extend(store.create() for _ in range(1000)))

    def fill():
        for handle, number in itertools.product(handles, range(100)):
            store.record(handle, f"{number:100}", f"{number:400}")

    def attempt(session_id):
        with suppress(LimitExceeded):
            store.record(session_id, too_long, "")

    (refusal,) = await race(100, blocking(attempt, ["s"]))
    yield f"{for_sessions / 1000:.0f}", f"{_allocated(fill) / 100_000 - 500:.0f}", f"{refusal:.0f}"


def _by_backend(title, ratios):
    """From {backend: {operation: ratio}}, a table with a column for each backend."""
    yield title, *ratios
    for operation in ratios["memory"]:
        yield operation, *(f"{each[operation]:.2f}" for each in ratios.values())


async def _ratio(operation, usual, other, ids, other_ids=None, count=100):
    contestants = blocking(operation(usual), ids), blocking(operation(other), other_ids or ids)
    before, after = await race(count, *contestants)
    return after / before


def _recent(store):
    return lambda session_id: store.recent_history(session_id, 5)


def _new_ids():
    return (f"new-{number}" for number in itertools.count())


async def growth(bench):
    """The cost at ten times the sessions and turns, or the state, over the cost before."""
    ratios = {}
    for name, backend in bench.backends().items():
        few, many = session_ids(300), session_ids(3000)
        with (
            full_store(backend, namespace="small", sessions=300, turns=20) as small,
            full_store(backend, namespace="large", sessions=3000, turns=200) as large,
            full_store(backend, namespace="heavy", sessions=300, turns=20, items=200) as heavy,
        ):
            ratios[name] = {
                "record": await _ratio(record, small, large, few, many),
                "update": await _ratio(update, small, large, few, many),
                "recent_history(5)": await _ratio(_recent, small, large, few, many),
                "update, ten times the state": await _ratio(update, small, heavy, few),
                # Few enough new ids that each one evicts a full session.
                "eviction": await _ratio(record, small, large, _new_ids(), _new_ids(), 25),
            }
    for row in _by_backend("cost at ten times the size", ratios):
        yield row


async def _filled(backend, namespace, sessions, **options):
    """A store with so many sessions of one turn and no state, written by many callers at once."""
    config = SessionConfig(max_sessions=0, max_sessions_per_owner=10)
    store = SessionStore(config, state=State, backend=backend, namespace=namespace, **options)
    ids = [f"session-{number}" for number in range(sessions)]
    await awaited(lambda each: store.aio.record(each, "q", "a"), ids, 256)(sessions)
    return store


def _looking(name, *arguments):
    return lambda store: lambda _: getattr(store, name)(*arguments)


async def _beside_expired(backend):
    """Both stores have 1,000 live sessions. Writes remove expired ones, so they come last."""
    clock, ids = ManualClock(), session_ids(1000)
    with await _filled(backend, "expired", 101_000, clock=clock) as crowded:
        clock.advance(12 * 3600)
        with await _filled(backend, "none expired", 1000, clock=clock) as usual:
            await awaited(record(crowded.aio), ids, 64)(1000)
            clock.advance(12 * 3600 + 1)
            ratios = {
                f"100,000 expired: {name}": await _ratio(
                    _looking(name), usual, crowded, ids, count=20
                )
                for name in ("session_count", "stats", "list_sessions")
            }
            for name, operation in (("update", update), ("record", record)):
                ratio = await _ratio(operation, usual, crowded, ids, count=256)
                ratios[f"100,000 expired: {name}"] = ratio
            at_cap = await _ratio(
                lambda store: record(store.for_owner("ann")),
                usual,
                crowded,
                _new_ids(),
                _new_ids(),
                24,  # Whole batches of removals fall into each round.
            )
            return ratios | {"100,000 expired: a new session of an owner at their cap": at_cap}


async def _beside_open_blocks(backend):
    ratios = {}
    for title, held in [("1,300 held", session_ids(1300)), ("500 readers of one", ["s"] * 500)]:
        with ExitStack() as stack:
            usual, crowded = (
                stack.enter_context(full_store(backend, turns=1, namespace=f"{title} {each}"))
                for each in "ab"
            )
            for session_id in held:
                stack.enter_context(crowded.open(session_id, readonly=True))
            calls = {"update": update, "record": record, "session_count": _looking("session_count")}
            for name, operation in calls.items():
                ratios[f"{title}: {name}"] = await _ratio(operation, usual, crowded, held[:1])
    return ratios


async def crowds(bench):
    ratios = {}
    for name, backend in bench.backends().items():
        ratios[name] = await _beside_expired(backend) | await _beside_open_blocks(backend)
    for row in _by_backend("cost over the usual one", ratios):
        yield row


async def million(bench):
    """Calls go to 5,000 sessions drawn from all, which is more than a store remembers."""
    ratios, openings = {}, {}
    for name, backend in bench.backends().items():
        few = session_ids(1000)
        many = [f"session-{number}" for number in random.Random(1).sample(range(10**6), 5000)]
        with (
            await _filled(backend, "thousand", 1000) as small,
            await _filled(backend, "million", 10**6) as large,
        ):
            for store, ids in ((small, few), (large, many)):
                for session_id in ids:
                    with store.open(session_id) as session:
                        session.state = state()
            calls = {"update": update, "record": record, "recent_history(5)": _recent}
            calls |= {each: _looking(each) for each in ("session_count", "list_sessions")}
            ratios[name] = {
                title: await _ratio(operation, small, large, few, many)
                for title, operation in calls.items()
            }
            ratios[name]["create"] = await _ratio(_looking("create"), small, large, few)
        started = time.perf_counter()
        with SessionStore(large.config, backend=backend, namespace="million") as again:
            again.contains("session-1")
            openings[name] = f"{(time.perf_counter() - started) * 1000:.0f}"
        bench.redis.client.flushall()
    for row in _by_backend("cost at a million sessions over a thousand", ratios):
        yield row
    yield "ms to open it and read a session", "", *list(openings.values())[1:]
