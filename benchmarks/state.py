"""How the work on a state grows with its size, and how long it holds an event loop."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel, Field

from sessionkit import SessionStore, StateError

NOON = datetime(2026, 1, 1, 12)
ROWS = 75_000  # Just under the default bound of 4 MiB.


@dataclass
class Row:
    number: int
    name: str
    at: datetime


@dataclass
class Rows:
    rows: list[Row] = field(default_factory=list)


class ModelRow(BaseModel):
    number: int
    name: str
    at: datetime


class ModelRows(BaseModel):
    rows: list[ModelRow] = Field(default_factory=list)


# The state class, and how a state and a row are built.
KINDS = {
    "dataclass": (Rows, Rows, Row),
    "dict": (None, dict, dict),
    "pydantic": (ModelRows, ModelRows.model_construct, ModelRow.model_construct),
}


def _seconds(work) -> float:
    """The least processor time of two runs."""
    times = []
    for _ in range(2):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


def _costs(kind: str, count: int) -> list[float]:
    cls, build, build_row = KINDS[kind]
    rows = [build_row(number=number, name="ab", at=NOON) for number in range(count)]
    good = build(rows=rows)
    bad = build(rows=[*rows, build_row(number=object(), name="ab", at=NOON)])
    with SessionStore(state=cls) as store:
        handle = store.create(good)

        def load() -> None:
            with store.open(handle, readonly=True):
                pass

        def refuse() -> None:
            with suppress(StateError):
                store.create(bad)
                raise AssertionError("The bad value was stored.")

        return [_seconds(lambda: store.create(good)), _seconds(load), _seconds(refuse)]


async def _longest_hold(kind: str) -> tuple[float, float]:
    """The longest time for which another task could not run, and that of the whole update."""
    cls, build, build_row = KINDS[kind]
    with SessionStore(state=cls) as store:
        handle = store.create(
            build(rows=[build_row(number=number, name="ab", at=NOON) for number in range(ROWS)])
        )

        async def update() -> None:
            async with store.open(handle):
                pass

        began = last = time.perf_counter()
        longest = 0.0
        task = asyncio.create_task(update())
        while not task.done():
            await asyncio.sleep(0.001)
            longest = max(longest, time.perf_counter() - last)
            last = time.perf_counter()
        await task
        return longest, last - began


async def large_state(bench):
    """Times are at a tenth of the bound, and at it."""
    yield (
        "state",
        "save",
        "load",
        "refuse a bad last value",
        "longest hold of the loop",
    )
    for kind in KINDS:
        pairs = zip(_costs(kind, ROWS // 10), _costs(kind, ROWS), strict=True)
        cells = [f"{small * 1000:.0f} and {large * 1000:.0f} ms" for small, large in pairs]
        hold, whole = await _longest_hold(kind)
        yield kind, *cells, f"{hold * 1000:.0f} of {whole * 1000:.0f} ms"
