"""Plain values take a short way. What only looks plain must not."""

import dataclasses
import sys
import threading
import tracemalloc
from datetime import UTC, date, datetime
from enum import IntEnum, StrEnum
from typing import Any, Generic, TypeVar

import attrs
import pytest
from support.states import behaviour, build, make_class, round_trip

from sessionkit import LimitExceeded, SessionConfig, SessionStore, StateError

T = TypeVar("T")
Colour = StrEnum("Colour", ["red"])
Level = IntEnum("Level", ["low"])


def table(style, hint, value):
    row = make_class(style, {"value": hint})
    cls = make_class(style, {"rows": dict[str, list[row]]})
    return cls, build(cls, {"rows": {"a": [build(row, {"value": value})]}})


@pytest.mark.parametrize("style", ["attrs", "dataclass"])
@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (float, 3),
        (float, float("inf")),
        (int, True),
        (int, 10**30),
        (str, "\ud800"),
        (datetime, datetime(2020, 1, 1, 0, 0, 0, 1000)),
        (datetime, datetime(2020, 10, 25, 2, 30, fold=1)),
        (datetime | None, datetime(2020, 1, 1, tzinfo=UTC)),
        (list[date], [date(5, 1, 1)]),
        (dict[tuple[date, datetime], int], {(date(2020, 1, 1), datetime(2020, 1, 1)): 1}),
        (Any, {"a": [(1, 2)], 3: date(2020, 1, 1)}),
    ],
)
def test_what_fits_keeps_its_exact_type(style, hint, value):
    cls, state = table(style, hint, value)
    assert behaviour(round_trip(cls, state)) == behaviour(state)


@pytest.mark.parametrize("style", ["attrs", "dataclass"])
@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (str, Colour.red),
        (int, Level.low),
        (int, 1.0),
        (bool, 1),
        (date, datetime(2020, 1, 1)),
        (list[int], (1, 2)),
        (dict[str, int], {1: 1}),
        (dict[str, int], {Colour.red: 1}),
        (Any, [Colour.red]),
    ],
)
def test_what_json_would_alter_is_refused(style, hint, value):
    with pytest.raises(StateError, match=r"state\.rows\['a'\]\[0\]\.value"):
        round_trip(*table(style, hint, value))


@attrs.define
class Hidden:
    _secret: int = 0
    named: str = attrs.field(default="", alias="other", kw_only=True)


@attrs.define(auto_attribs=False)
class OldStyle:
    at = attrs.field(type=datetime, default=datetime(2000, 1, 1))


@dataclasses.dataclass(frozen=True, slots=True)
class Box(Generic[T]):
    content: T


@dataclasses.dataclass
class Shelf:
    boxes: list[Box[date]] = dataclasses.field(default_factory=list)


@attrs.define
class Point:
    x: int = 0
    y: int = 0


@attrs.define(init=False)
class Reordered(Point):
    x: int = 5


@pytest.mark.parametrize(
    "state",
    [
        Hidden(5, other="x"),
        OldStyle(datetime(2020, 1, 1)),
        Shelf([Box(date(2020, 1, 1))]),
        Reordered(x=1, y=2),
    ],
)
def test_fields_come_back_however_they_are_declared(state):
    assert round_trip(type(state), state) == state


def test_the_bound_on_depth_holds_under_a_raised_recursion_limit():
    deep, limit = [], sys.getrecursionlimit()
    for _ in range(5000):
        deep = [deep]
    sys.setrecursionlimit(100_000)
    try:
        with pytest.raises(StateError, match="nested too deeply"):
            SessionStore().create({"deep": deep})
    finally:
        sys.setrecursionlimit(limit)


def test_a_field_that_its_setter_alters_is_refused():
    @dataclasses.dataclass
    class Price:
        cents: int = property(
            lambda self: self._cents, lambda self, euros: vars(self).update(_cents=100 * euros)
        )

    shop = make_class("dataclass", {"price": Price})
    with pytest.raises(StateError, match=r"state\.price\._cents"):
        round_trip(shop, shop(Price(3)))


def test_a_number_that_python_will_not_spell_is_refused():
    with pytest.raises(StateError, match="digits"):
        SessionStore().create({"n": 10**5000})


@pytest.mark.parametrize("is_optional", [False, True])
def test_too_many_rows_are_refused_without_being_copied(is_optional):
    fields = {f"a_rather_long_name_{number}": int for number in range(20)}
    row = make_class("attrs", fields)
    cls = make_class("attrs", {"rows": list[row | None] if is_optional else list[row]})
    state = cls([row(*range(20)) for _ in range(20_000)])
    store = SessionStore(SessionConfig(max_state_bytes=10_000), state=cls)
    tracemalloc.start()
    try:
        with pytest.raises(LimitExceeded, match=r"passed the bound at state\.rows\["):
            store.create(state)
        assert tracemalloc.get_traced_memory()[1] < 3_000_000
    finally:
        tracemalloc.stop()


@dataclasses.dataclass
class Node:
    children: list["Node"]


@pytest.mark.parametrize("depth", [9, 19, 39])
def test_a_tree_of_a_usual_depth_starts_no_thread(depth, monkeypatch):
    tree = Node([Node([]), Node([])])
    for _ in range(depth):
        tree = Node([tree])
    monkeypatch.setattr(threading.Thread, "start", None)
    assert round_trip(Node, tree) == tree
