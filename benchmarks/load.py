"""Several workers, many callers and slow replies. Each function yields a table's rows."""

import asyncio
import multiprocessing
import random
import time
from contextlib import ExitStack, contextmanager

from support.proxy import Proxy

from sessionkit import SessionConfig, SessionStore
from sessionkit.backends import SQLiteBackend

from .workload import State, awaited, full_store, p99, race, session_ids, update, update_async

_SECONDS = 2
_processes = multiprocessing.get_context("spawn")


def _open(backend, namespace):
    namespace = f"sessionkit {namespace}"
    return SessionStore(SessionConfig(), state=State, backend=backend, namespace=namespace)


def _work(backend, session_id, start, results):
    with _open(backend, "workers") as store:
        operation, latencies = update(store), []
        operation(session_id)
        start.wait()
        deadline = time.perf_counter() + _SECONDS
        while (started := time.perf_counter()) < deadline:
            operation(session_id)
            latencies.append(time.perf_counter() - started)
    results.put(latencies)


def _run_workers(backend, numbers):
    start, results = _processes.Barrier(len(numbers)), _processes.Queue()
    arguments = [(backend, f"session-{number}", start, results) for number in numbers]
    workers = [_processes.Process(target=_work, args=each) for each in arguments]
    for worker in workers:
        worker.start()
    latencies = [each for _ in workers for each in results.get(timeout=120)]
    for worker in workers:
        worker.join()
    return latencies


async def workers(bench):
    """Processes that update without pause. Each row is the best of three runs."""
    yield "backend", "worker processes", "updates a second", "p99, ms"
    cases = {"1": [0], "4, own sessions": [0, 1, 2, 3], "4, one session": [0] * 4}
    for name, backend in list(bench.backends().items())[1:]:
        full_store(backend, namespace="workers").close()
        for title, numbers in cases.items():
            latencies = max((_run_workers(backend, numbers) for _ in range(3)), key=len)
            yield name, title, f"{len(latencies) / _SECONDS:,.0f}", f"{p99(latencies):.1f}"


async def flushes(bench):
    yield "SQLite with fsync=True", "µs an update"
    path, ids = bench.new_directory() / "flushed.db", session_ids(1000)
    full_store(path, namespace="flushed").close()
    with _open(SQLiteBackend(path, fsync=True), "flushed") as store:
        times = await race(500, *(awaited(update_async(store), ids, each) for each in (1, 64)))
    yield "one caller", f"{times[0]:,.0f}"
    yield "64 callers", f"{times[1]:,.0f}"


def _delay(port, seconds, pipe):
    with Proxy(port, reply_delay=seconds) as proxy:
        pipe.send(proxy.port)
        pipe.recv()


@contextmanager
def _behind_a_proxy(server, seconds):
    """The proxy has a process of its own, so that it does not share the callers' interpreter."""
    near, far = _processes.Pipe()
    proxy = _processes.Process(target=_delay, args=(server.port, seconds, far))
    proxy.start()
    try:
        yield server.url.replace(str(server.port), str(near.recv()))
    finally:
        near.send(None)
        proxy.join()


async def _two_hundred_callers(stores):
    """Each caller has five sessions, and sends each call to one of the stores at random."""
    chance, latencies = random.Random(1), []
    deadline = time.perf_counter() + _SECONDS

    async def call(ids):
        while (started := time.perf_counter()) < deadline:
            await update_async(chance.choice(stores))(chance.choice(ids))
            latencies.append(time.perf_counter() - started)

    ids = session_ids(1000)
    await asyncio.gather(*(call(ids[number::200]) for number in range(200)))
    return latencies


async def slow_replies(bench):
    """Both sides go through a proxy, which adds 2 ms or nothing. Each is the best of three runs."""
    yield "200 callers", "stores", "updates a second", "with 2 ms", "share", "p99, ms", "with 2 ms"
    for name, server in (("Redis", bench.redis), ("PostgreSQL", bench.postgres)):
        full_store(server.url, turns=1, namespace="slow").close()
        for count in (1, 2):
            best = []
            for seconds in (0, 0.002):
                with _behind_a_proxy(server, seconds) as url, ExitStack() as stack:
                    stores = [stack.enter_context(_open(url, "slow")) for _ in range(count)]
                    best.append(
                        max([await _two_hundred_callers(stores) for _ in range(3)], key=len)
                    )
            rates = [f"{len(each) / _SECONDS:,.0f}" for each in best]
            share = f"{len(best[1]) / len(best[0]):.2f}"
            yield name, count, *rates, share, *(f"{p99(each):.0f}" for each in best)
