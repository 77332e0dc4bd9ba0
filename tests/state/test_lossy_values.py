"""Values that a plain trip through JSON would alter are kept, or the author is told."""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime
from enum import StrEnum
from itertools import count
from typing import Any
from zoneinfo import ZoneInfo

import pytest
from support.states import STYLES, behaviour, build, make_class, round_trip

from sessionkit import SessionStore, StateError

pydantic = pytest.importorskip("pydantic")

PARIS = ZoneInfo("Europe/Paris")


def kept(style, hint, value):
    cls = make_class(style, {"value": hint})
    back = round_trip(cls, round_trip(cls, build(cls, {"value": value})))
    return back["value"] if style == "typed_dict" else back.value


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (pydantic.AwareDatetime, datetime(2020, 1, 1, 9, tzinfo=PARIS)),
        (pydantic.AwareDatetime, datetime(2020, 10, 25, 2, 30, fold=1, tzinfo=PARIS)),
        (pydantic.NaiveDatetime, datetime(2020, 10, 25, 2, 30, fold=1)),
        (pydantic.PastDatetime | None, datetime(2020, 1, 1, 9, tzinfo=PARIS)),
        (list[pydantic.FutureDatetime], [datetime(2999, 1, 1, 9, tzinfo=PARIS)]),
    ],
)
def test_pydantics_kinds_of_datetime_keep_their_zone(style, hint, value):
    assert behaviour(kept(style, hint, value)) == behaviour(value)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("value", [datetime(2020, 1, 1), date(2020, 1, 1), "2020-01-01T00:00Z"])
def test_what_is_no_aware_datetime_is_refused(style, value):
    with pytest.raises(StateError, match="value"):
        kept(style, pydantic.AwareDatetime, value)


@pytest.mark.parametrize("fold", [0, 1])
def test_a_time_that_summer_time_skips_keeps_its_clock(fold):
    value = datetime(2020, 3, 29, 2, 30, fold=fold, tzinfo=PARIS)
    assert behaviour(kept("dataclass", datetime, value)) == behaviour(value)


def tree():
    return defaultdict(tree)


@pytest.mark.parametrize("hint", [Any, dict, dict[str, Any]])
def test_a_tree_of_defaultdicts_in_a_fields_default_goes_on_growing(hint):
    @dataclass
    class Checked:
        value: hint = field(default_factory=tree)

        def __post_init__(self):
            assert self.value is not None

    state = Checked()
    state.value["a"]["b"] = 1
    back = round_trip(Checked, round_trip(Checked, state)).value
    back["a"]["c"]["d"]["e"] = 2
    assert back == {"a": {"b": 1, "c": {"d": {"e": 2}}}}


@pytest.mark.parametrize("style", STYLES)
def test_any_other_factory_is_refused_and_never_called(style):
    pool = [1, 2]
    for factory in (lambda: pool.pop(), pool.pop, count().__next__, lambda: 100, tree):
        with pytest.raises(StateError, match=r"value.*: the default_factory.*setdefault"):
            kept(style, dict[str, int], defaultdict(factory))
    assert pool == [1, 2]


def sapling():
    return defaultdict(sapling, leaves=0)


def test_a_tree_whose_branches_begin_with_something_is_refused():
    with pytest.raises(StateError, match="default_factory"):
        SessionStore().create({"tree": sapling()})


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("value", [0, 1.5, float("inf"), 1 + 2j])
def test_any_number_fits_a_complex_field(style, value):
    assert kept(style, complex, value) == value


class Colour(StrEnum):
    RED = "secret red"


@pytest.mark.parametrize(
    ("hint", "value", "cause"),
    [
        (dict[str, int], {Colour.RED: 1}, "found Colour"),
        (str, Colour.RED, "found Colour"),
    ],
)
def test_the_author_is_told_once_what_a_model_converts(caplog, hint, value, cause):
    cls = make_class("pydantic", {"value": hint})
    store = SessionStore(state=cls)
    for _ in range(2):
        assert store.snapshot(store.create(build(cls, {"value": value}))).state.value == value
    (message,) = caplog.messages
    assert f"{cls.__name__}.value" in message and cause in message and "secret" not in message


def test_a_model_that_loses_nothing_causes_no_warning(caplog):
    kept("pydantic", dict[str, float], defaultdict(float, whole=1))
    kept("pydantic", datetime, datetime(2020, 1, 1, tzinfo=PARIS))
    assert caplog.messages == []
