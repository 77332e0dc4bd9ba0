"""Plain values take a short way. What only looks plain must not."""

import dataclasses
import sys
from datetime import UTC, date, datetime
from enum import IntEnum, StrEnum
from typing import Any, Generic, TypeVar

import attrs
import pytest
from support.states import behaviour, build, make_class, round_trip

from sessionkit import SessionStore, StateError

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


@pytest.mark.parametrize(
    "state",
    [Hidden(5, other="x"), OldStyle(datetime(2020, 1, 1)), Shelf([Box(date(2020, 1, 1))])],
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
