"""How the work on a state grows with its size, and how long it holds an event loop."""

import asyncio
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import datetime

import attrs
from pydantic import BaseModel, Field

from sessionkit import SessionStore, StateError

from .workload import blocking, race

NOON = datetime(2026, 1, 1, 12)
ROWS = 75_000  # Just under 4 MiB of JSON.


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
            async with store.open(handle) as session:
                session.state = session.state  # A state that nobody has touched is not saved.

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
    """Times are for 0.4 and 4 MB of JSON."""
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


@attrs.define
class Item:
    name: str
    count: int = 1
    price: float = 0.5


@attrs.define
class Cart:
    total: int = 0
    items: list[Item] = attrs.Factory(list)


class ModelItem(BaseModel):
    name: str
    count: int = 1
    price: float = 0.5


class ModelCart(BaseModel):
    total: int = 0
    items: list[ModelItem] = Field(default_factory=list)


def _updates(stack, cart, item, count: int, /, **fields):
    """Updates in memory, of a cart with so many items."""
    store = stack.enter_context(SessionStore(state=cart))
    handle = store.create(cart(items=[item(name=f"item {n}", **fields) for n in range(count)]))

    def update(_) -> None:
        with store.open(handle) as session:
            session.state.total += 1

    return blocking(update, [handle])


async def state_ratios(bench):
    """The targets are 1.5 for pydantic over attrs, and 12 for ten times the state."""
    yield "items", "attrs", "pydantic over attrs", "with unset fields", "over a tenth of the items"
    given = {"count": 2, "price": 1.5}
    for count in (20, 2000, 20_000):
        with ExitStack() as stack:
            base, model, unset, tenth = await race(
                max(5, 10_000 // count),
                _updates(stack, Cart, Item, count, **given),
                _updates(stack, ModelCart, ModelItem, count, **given),
                _updates(stack, ModelCart, ModelItem, count),
                _updates(stack, Cart, Item, count // 10, **given),
            )
        ratios = model / base, unset / base, base / tenth
        yield f"{count:,}", f"{base:,.0f} µs", *(f"{ratio:.2f}" for ratio in ratios)
