"""Each way of configuring cattrs shapes the JSON, and loses nothing."""

from datetime import date
from fractions import Fraction
from typing import Annotated, Any, TypedDict

import attrs
import pytest
from cattrs import Converter, UnstructureStrategy, override
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from cattrs.preconf.json import make_converter
from cattrs.strategies import configure_tagged_union
from support.states import behaviour, make_class, round_trip

from sessionkit import SessionStore
from sessionkit.backends import MemoryBackend

DAY = date(2026, 1, 1)


@attrs.define
class Cat:
    _lives: int = 9
    toys: list[Any] = attrs.Factory(list)


@attrs.define
class Dog:
    born: date = DAY


@attrs.define
class Share:
    part: Annotated[Fraction, override(unstruct_hook=str, struct_hook=lambda t, _: Fraction(t))]


class Letter(TypedDict):
    sender: Annotated[date, override(rename="from")]


def tagged():
    converter = make_converter()
    configure_tagged_union(Cat | Dog, converter)
    return converter


def renaming():
    converter = make_converter()
    names = {"born": override(rename="b")}
    converter.register_unstructure_hook(Dog, make_dict_unstructure_fn(Dog, converter, **names))
    converter.register_structure_hook(Dog, make_dict_structure_fn(Dog, converter, **names))
    return converter


CASES = [
    (Converter(omit_if_default=True), Cat, Cat(1), {"_lives": 1}),
    (Converter(use_alias=True), Cat, Cat(), {"lives": 9, "toys": []}),
    (Converter(type_overrides={int: override(rename="n")}), Cat, Cat(), {"n": 9, "toys": []}),
    (make_converter(), tuple[Dog, bytes], (Dog(), b"a"), [{"born": "2026-01-01"}, "YQ=="]),
    (tagged(), Cat | Dog, Cat(), {"_lives": 9, "toys": [], "_type": "Cat"}),
    (tagged(), Cat | Dog, Cat(9, [(1,)]), {"_lives": 9, "toys": [[1]]}),
    (renaming(), Dog, Dog(), {"b": "2026-01-01"}),
    (None, Share, Share(Fraction(1, 3)), {"part": "1/3"}),
    (None, Letter, {"sender": DAY}, {"from": "2026-01-01"}),
]


@pytest.mark.parametrize(("converter", "hint", "value", "stored"), CASES)
def test_a_setting_shapes_the_json(converter, hint, value, stored):
    cls = make_class("attrs", {"value": hint})
    store = SessionStore(state=cls, converter=converter)
    snapshot = store.snapshot(store.create(cls(value)))
    assert behaviour(snapshot.state.value) == behaviour(value)
    assert snapshot.to_dict()["state"] == {"value": stored}


def test_classes_may_be_stored_as_tuples():
    converter = Converter(unstruct_strat=UnstructureStrategy.AS_TUPLE)
    store = SessionStore(state=Dog, converter=converter)
    snapshot = store.snapshot(store.create(Dog()))
    assert (snapshot.state, snapshot.to_dict()["state"]) == (Dog(), ["2026-01-01"])


def test_a_hook_that_only_reads_is_used():
    converter, backend = Converter(), MemoryBackend()
    converter.register_structure_hook(Cat, lambda stored, _: Cat(int(stored["_lives"])))
    handle = SessionStore(backend=backend).create({"_lives": "3"})
    store = SessionStore(state=Cat, converter=converter, backend=backend)
    assert store.snapshot(handle).state == Cat(3)


def test_what_is_shared_within_a_tagged_union_comes_back_as_one():
    cls, toys = make_class("attrs", {"pets": list[Cat | Dog]}), ["ball"]
    back = round_trip(cls, cls([Cat(1, toys), Cat(2, toys)]), converter=tagged())
    assert back.pets[0].toys is back.pets[1].toys


def test_unknown_fields_are_kept_within_what_cattrs_stores():
    hint = make_class("typed_dict", {"dog": Annotated[Dog, override(rename="d")]})
    backend, cls = MemoryBackend(), make_class("attrs", {"value": hint})
    raw = SessionStore(backend=backend)
    handle = raw.create({"value": {"d": {"born": "2020-01-01", "added": 1}}})
    with SessionStore(state=cls, backend=backend).open(handle) as session:
        session.state.value["dog"].born = DAY
    assert raw.snapshot(handle).state == {"value": {"d": {"born": "2026-01-01", "added": 1}}}
