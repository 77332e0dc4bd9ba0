"""Large, oversized, deep and circular state."""

import dataclasses
import functools
import sys
import threading
import tracemalloc

import pytest
from cattrs import Converter
from support.states import build, make_class

from sessionkit import LimitExceeded, SessionConfig, SessionStore, StateError


@dataclasses.dataclass
class Watched:
    """Notes the threads in which it is read or built."""

    text: str = ""

    def __getattribute__(self, name):
        if name == "text":
            threads.add(threading.current_thread())
        return super().__getattribute__(name)

    def __post_init__(self):
        threads.add(threading.current_thread())


@dataclasses.dataclass
class Rows:
    padding: str = ""
    last: Watched | None = None


threads = set()


def was_off_the_loop():
    seen = threads.copy()
    threads.clear()
    assert seen
    return threading.current_thread() not in seen


async def test_async_callers_work_on_a_large_state_in_a_thread_and_on_a_small_one_in_place():
    store, large, small = (
        SessionStore(state=Rows),
        Rows("x" * 10**5, Watched()),
        Rows("", Watched()),
    )
    threads.clear()
    handle = await store.aio.create(large)
    assert was_off_the_loop()
    await store.aio.snapshot(handle)
    assert was_off_the_loop()
    async with store.open(handle) as session:
        assert was_off_the_loop()
        assert session.state.padding
    assert was_off_the_loop()
    async with store.open(handle, readonly=True) as session:
        assert session.state.padding
        async with session.edit() as editing:
            editing.state.padding += "y"
        assert session.state.padding.endswith("y")
    assert was_off_the_loop()

    handle = await store.aio.create(small)
    async with store.open(handle) as session:
        assert not was_off_the_loop()
        session.state = large
    assert was_off_the_loop()


async def test_a_change_to_a_large_state_in_a_read_only_block_is_noticed():
    store = SessionStore()
    handle = store.create({"rows": list(range(20_000))})
    with pytest.raises(StateError, match="read-only"):
        async with store.open(handle, readonly=True) as session:
            session.state["rows"][-1] = 0


def test_the_types_of_a_large_state_are_kept():
    store, state = SessionStore(), {"a": {"rows": [(number, {1}) for number in range(5050)]}}
    assert store.snapshot(store.create(state)).state == state


def doubling(times):
    value = ["x"]
    for _ in range(times):
        value = [value, value]
    return value


@pytest.mark.parametrize("style", ["dict", "dataclass", "pydantic", "converter"])
@pytest.mark.parametrize(
    ("hint", "make_value"),
    [
        (str, lambda: "x" * 20_000_000),
        (bytes, lambda: b"x" * 20_000_000),
        (list[str], lambda: ["x" * 900] * 30_000),
        (dict[str, int], lambda: {"x" * 20_000_000: 1}),
        (list, lambda: doubling(60)),
    ],
    ids=["text", "bytes", "rows", "key", "shared"],
)
def test_oversized_state_is_refused_without_being_copied(style, hint, make_value):
    if style == "pydantic":
        pytest.importorskip("pydantic")
    cls = dict if style == "dict" else make_class(style.replace("converter", "attrs"), {"v": hint})
    converter = Converter() if style == "converter" else None
    store = SessionStore(SessionConfig(max_state_bytes=10_000), state=cls, converter=converter)
    state = build(cls, {"v": make_value()})
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match="max_state_bytes is 10,000"):
            store.create(state)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def test_deep_state_is_stored_or_refused_and_loads_from_a_deep_stack():
    store = SessionStore()
    with pytest.raises(StateError, match=r"state\['deep'\]\[0\].*nested too deeply"):
        store.create({"deep": nested(100_000)})
    handle = store.create({"deep": nested(400), "pair": (1, 2)})

    def descend(levels):
        return descend(levels - 1) if levels else store.snapshot(handle).state

    assert descend(sys.getrecursionlimit() - 300)["deep"] == nested(400)


@dataclasses.dataclass
class Link:
    following: "Link | None" = None


def test_classes_nest_as_deeply_as_lists():
    def chain(length):
        return functools.reduce(lambda link, _: Link(link), range(length), None)

    store = SessionStore(state=Link)
    link, length = store.snapshot(store.create(chain(480))).state, 0
    while link:
        link, length = link.following, length + 1
    assert length == 480
    with pytest.raises(StateError, match="nested too deeply"):
        store.create(chain(100_000))


@pytest.mark.parametrize("style", ["dataclass", "pydantic", "converter"])
def test_a_circle_is_refused_where_it_closes(style):
    if style == "pydantic":
        pytest.importorskip("pydantic")
    cls = make_class(style.replace("converter", "attrs"), {"items": list})
    state = build(cls, {"items": ["x" * 100]})
    state.items.append(state.items)
    store = SessionStore(state=cls, converter=Converter() if style == "converter" else None)
    with pytest.raises(StateError, match=r"state\.items\[1\]: it contains itself\."):
        store.create(state)
