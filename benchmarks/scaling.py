"""Memory, the cost of growth, and several workers."""

import multiprocessing
import statistics
import time
import tracemalloc
from contextlib import suppress
from itertools import count

from sessionkit import LimitExceeded, SessionConfig, SessionStore

from .workload import ANSWER, QUESTION, State, blocking, full_store, race, session_ids, update


def _allocated(action):
    tracemalloc.start()
    action()
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return size


def memory():
    """Bytes for an empty session, and for a turn beyond its text."""
    store = SessionStore()
    handles = []
    for_sessions = _allocated(lambda: handles.extend(store.create() for _ in range(1000)))

    def fill():
        for handle in handles:
            for number in range(100):
                store.record(handle, f"{number:100}", f"{number:400}")

    return for_sessions / 1000, _allocated(fill) / 100_000 - 500


async def growth(backend):
    """Each operation's cost at ten times the sessions and turns, or ten times the state, over its cost before."""
    sizes = {"small": (300, 20, 20), "large": (3000, 200, 20), "heavy": (300, 20, 200)}
    small, large, heavy = stores = [
        full_store(backend, namespace=name, sessions=sessions, turns=turns, items=items)
        for name, (sessions, turns, items) in sizes.items()
    ]

    async def ratio(
        operation, other=large, batch=200, ids=lambda store: session_ids(store.config.max_sessions)
    ):
        before, after = await race(
            batch, *(blocking(operation(store), ids(store)) for store in (small, other))
        )
        return after / before

    def record(store):
        return lambda each: store.record(each, QUESTION, ANSWER)

    ratios = {
        "record": await ratio(record),
        "update": await ratio(update),
        "recent_history(5)": await ratio(lambda store: lambda each: store.recent_history(each, 5)),
        "update, 10x state": await ratio(update, heavy),
        # Few enough new ids that each one evicts a full session.
        "eviction": await ratio(record, batch=25, ids=lambda _: map(str, count())),
    }
    for store in stores:
        store.close()
    return ratios


async def refusal():
    """Microseconds to refuse a turn of 100 million characters."""
    store, text = SessionStore(), "x" * 10**8

    def attempt(session_id):
        with suppress(LimitExceeded):
            store.record(session_id, text, "")

    return (await race(100, blocking(attempt, ["s"])))[0]


def _work(backend, session_id, start, results):
    with SessionStore(SessionConfig(), state=State, backend=backend, namespace="workers") as store:
        operation, latencies = update(store), []
        operation(session_id)
        start.wait()
        deadline = time.perf_counter() + 2
        while (started := time.perf_counter()) < deadline:
            operation(session_id)
            latencies.append(time.perf_counter() - started)
    results.put(latencies)


def workers(backend):
    """Yield updates a second and the 99th percentile in milliseconds, with processes that update without pause."""
    full_store(backend, namespace="workers").close()
    context = multiprocessing.get_context("spawn")
    for title, numbers in {
        "1": [0],
        "4, own sessions": [0, 1, 2, 3],
        "4, one session": [0] * 4,
    }.items():
        start, results = context.Barrier(len(numbers)), context.Queue()
        processes = [
            context.Process(target=_work, args=(backend, f"session-{n}", start, results))
            for n in numbers
        ]
        for process in processes:
            process.start()
        latencies = [each for _ in processes for each in results.get(timeout=120)]
        for process in processes:
            process.join()
        yield title, len(latencies) / 2, statistics.quantiles(latencies, n=100)[98] * 1000
