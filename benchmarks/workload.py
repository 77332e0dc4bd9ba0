"""What every benchmark stores, and how contestants are timed."""

import asyncio
import gc
import random
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from importlib import import_module
from itertools import cycle, islice

from attrs import Factory, define
from support import released

import sessionkit

QUESTION, ANSWER = "q" * 100, "a" * 400
ROUNDS = 9

Batch = Callable[[int], Awaitable[None]]  # Performs that many operations.


@define
class Item:
    name: str
    quantity: int
    price: float


@define
class State:
    count: int = 0
    items: list[Item] = Factory(list)


def state(items: int = 20) -> State:
    """20 items are about 1 KB of JSON."""
    return State(0, [Item(f"article-{number:04}", number, 9.5) for number in range(items)])


def session_ids(count: int) -> list[str]:
    ids = [f"session-{number}" for number in range(count)]
    random.Random(1).shuffle(ids)
    return ids


def previous_release(directory):
    """Version 1.1.0 under another name, so that both run in one process."""
    source = released.extract(directory, "1.1.0") or sys.exit(f"The benchmark {released.MISSING}")
    (source / "sessionkit").rename(source / "sessionkit_1_1")
    sys.path.append(str(source))
    return import_module("sessionkit_1_1")


def full_store(
    backend=None, *, sessions=1000, turns=100, items=20, kit=sessionkit, namespace="a", **options
):
    config = kit.SessionConfig(max_sessions=sessions, max_turns_per_session=turns)
    namespace = f"{kit.__name__} {namespace}"
    store = kit.SessionStore(config, state=State, backend=backend, namespace=namespace, **options)
    content = state(items)
    for number in range(sessions):
        with store.open(f"session-{number}") as session:
            session.state = content
            for _ in range(turns):
                session.record(QUESTION, ANSWER)
    return store


def blocking(operation: Callable[[str], object], ids) -> Batch:
    endless = cycle(ids) if isinstance(ids, list) else ids

    async def batch(count: int) -> None:
        for session_id in islice(endless, count):
            operation(session_id)

    return batch


def awaited(operation: Callable[[str], Awaitable[object]], ids: list[str], callers=1) -> Batch:
    endless = cycle(ids)

    async def call(remaining) -> None:
        for session_id in remaining:
            await operation(session_id)

    async def batch(count: int) -> None:
        remaining = islice(endless, count)
        await asyncio.gather(*(call(remaining) for _ in range(callers)))

    return batch


def update(store) -> Callable[[str], None]:
    def operation(session_id: str) -> None:
        with store.open(session_id) as session:
            session.state.count += 1

    return operation


def update_async(store) -> Callable[[str], Awaitable[None]]:
    async def operation(session_id: str) -> None:
        async with store.open(session_id) as session:
            session.state.count += 1

    return operation


def record(store) -> Callable[[str], object]:
    return lambda session_id: store.record(session_id, QUESTION, ANSWER)


def p99(seconds: list[float]) -> float:
    """In milliseconds."""
    return statistics.quantiles(seconds, n=100)[98] * 1000


async def race(count: int, *contestants: Batch) -> list[float]:
    """Each contestant's microseconds for one operation: the best of interleaved rounds."""
    times: list[list[float]] = [[] for _ in contestants]
    gc.collect()
    for _ in range(1 + ROUNDS):  # The first is a warm-up.
        for own, batch in zip(times, contestants, strict=True):
            started = time.perf_counter()
            await batch(count)
            own.append((time.perf_counter() - started) / count * 1e6)
    return [min(own[1:]) for own in times]
