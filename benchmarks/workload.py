"""What every benchmark stores, and how contestants are timed."""

import gc
import random
import time
from collections.abc import Awaitable, Callable
from itertools import cycle, islice

from attrs import Factory, define

from sessionkit import SessionConfig, SessionStore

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


def full_store(
    backend=None, *, sessions=1000, turns=100, items=20, namespace="default"
) -> SessionStore[State]:
    config = SessionConfig(max_sessions=sessions, max_turns_per_session=turns)
    store, content = (
        SessionStore(config, state=State, backend=backend, namespace=namespace),
        state(items),
    )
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


def awaited(operation: Callable[[str], Awaitable[object]], ids: list[str]) -> Batch:
    endless = cycle(ids)

    async def batch(count: int) -> None:
        for session_id in islice(endless, count):
            await operation(session_id)

    return batch


def update(store: SessionStore[State]) -> Callable[[str], None]:
    def operation(session_id: str) -> None:
        with store.open(session_id) as session:
            session.state.count += 1

    return operation


def update_async(store: SessionStore[State]) -> Callable[[str], Awaitable[None]]:
    async def operation(session_id: str) -> None:
        async with store.open(session_id) as session:
            session.state.count += 1

    return operation


async def race(count: int, *contestants: Batch) -> list[float]:
    """Return each contestant's microseconds for one operation: the best of interleaved rounds, after a warm-up."""
    times: list[list[float]] = [[] for _ in contestants]
    gc.collect()
    for _ in range(1 + ROUNDS):
        for own, batch in zip(times, contestants, strict=True):
            started = time.perf_counter()
            await batch(count)
            own.append((time.perf_counter() - started) / count * 1e6)
    return [min(own[1:]) for own in times]
