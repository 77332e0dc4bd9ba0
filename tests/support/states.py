"""Random annotations with values that fit them, and a way to compare how two values behave."""

import dataclasses
import enum
from collections import ChainMap, Counter, OrderedDict, abc, defaultdict, deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from itertools import count
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, Union
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
from hypothesis import strategies as st
from typing_extensions import TypedDict

from sessionkit import SessionStore

STYLES = ["attrs", "dataclass", "pydantic", "typed_dict"]
_numbers = count()


class Colour(enum.Enum):
    RED = "red"
    ONE = 1


class Rights(enum.Flag):
    READ = 1
    WRITE = 2


def make_class(style, hints, name=None):
    """A class of that style with these required fields."""
    name = name or f"Made{next(_numbers)}"
    if style == "attrs":
        return attrs.make_class(name, {key: attrs.field(type=hint) for key, hint in hints.items()})
    if style == "dataclass":
        return dataclasses.make_dataclass(name, list(hints.items()))
    if style == "typed_dict":
        return TypedDict(name, hints)
    if style == "named_tuple":
        return NamedTuple(name, list(hints.items()))
    import pydantic

    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    fields = {key: (hint, ...) for key, hint in hints.items()}
    return pydantic.create_model(name, __config__=config, **fields)


def build(cls, values):
    """An instance with these very values, as a tool's assignments would leave it."""
    return getattr(cls, "model_construct", cls)(**values)


def round_trip(cls, state, **options):
    store = SessionStore(state=cls, **options)
    return store.snapshot(store.create(state)).state


def behaviour(value, depth=3):
    """All that can be observed of a value, as something to compare."""
    kind = type(value)
    if isinstance(value, datetime | time):
        zone = value.tzinfo if isinstance(value.tzinfo, ZoneInfo) else None
        name = value.tzname() if value.tzname() == "IST" else None
        return kind, value.isoformat(), value.fold, zone, name
    if isinstance(value, ChainMap):
        return kind, behaviour(value.maps)
    if isinstance(value, abc.Mapping):
        factory = getattr(value, "default_factory", None)
        default = factory and depth and behaviour(factory(), depth - 1)
        return kind, [(behaviour(key), behaviour(item)) for key, item in value.items()], default
    if isinstance(value, set | frozenset):
        return kind, sorted(repr(behaviour(item)) for item in value)
    if isinstance(value, list | tuple | deque):
        return kind, [behaviour(item) for item in value], getattr(value, "maxlen", None)
    if attrs.has(kind):
        return kind, behaviour(attrs.asdict(value, recurse=False))
    if dataclasses.is_dataclass(kind):
        return kind, [behaviour(getattr(value, each.name)) for each in dataclasses.fields(kind)]
    if hasattr(kind, "model_fields"):
        return kind, sorted((name, behaviour(item)) for name, item in value)
    if hasattr(value, "get_secret_value"):
        return kind, value.get_secret_value()
    return kind, repr(value)


_OFFSET = timedelta(hours=5, minutes=30)
_zones = st.sampled_from(
    [None, UTC, timezone(_OFFSET), timezone(_OFFSET, "IST"), ZoneInfo("Europe/Paris")]
)
_texts = st.text(st.characters(), max_size=4) | st.sampled_from(["1", "null", "inf", "2026-01-01"])
_moments = st.datetimes(datetime(1990, 1, 1), datetime(2090, 1, 1), timezones=_zones)
_EXTRAS = [
    (bytes, st.binary(max_size=4)),
    (datetime, _moments),
    (date, st.dates()),
    (time, st.times(timezones=_zones)),
    (timedelta, st.timedeltas()),
    (Decimal, st.decimals(allow_nan=False, allow_infinity=False, places=2)),
    (UUID, st.uuids()),
    (Path, st.sampled_from([Path(), Path("/a/b c"), Path("1")])),
]
_PLAIN = [
    (str, _texts),
    (int, st.integers()),
    (bool, st.booleans()),
    (float, st.floats(allow_nan=False)),
    (type(None), st.none()),
]
_hashable = st.one_of(values for _, values in _PLAIN + _EXTRAS)
anything = st.recursive(
    _hashable,
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.lists(inner, max_size=3).map(tuple)
        | st.sets(_hashable, max_size=3)
        | st.dictionaries(_texts | _hashable, inner, max_size=3)
    ),
    max_leaves=5,
)
_scalars = st.sampled_from(
    [
        *_PLAIN,
        *_EXTRAS,
        (Colour, st.sampled_from(Colour)),
        (Rights, st.sampled_from([Rights(0), Rights.READ, Rights.READ | Rights.WRITE])),
        (Literal["a", 1, Colour.RED], st.sampled_from(["a", 1, Colour.RED])),
        (NewType("UserId", int), st.integers()),
    ]
)


def _union(cases):
    return Union[tuple(hint for hint, _ in cases)], st.one_of(values for _, values in cases)  # noqa: UP007


def _fixed_tuple(cases):
    return tuple[tuple(hint for hint, _ in cases)], st.tuples(*(values for _, values in cases))


_keys = st.recursive(
    _scalars,
    lambda inner: (
        st.lists(inner, min_size=2, max_size=2).map(_union)
        | st.lists(inner, min_size=1, max_size=2).map(_fixed_tuple)
    ),
    max_leaves=3,
)


def _bounded(items):
    return deque(items, maxlen=3)


_SEQUENCES = [
    (list, [list]),
    (deque, [deque, _bounded]),
    (abc.Sequence, [list, tuple, _bounded]),
    (abc.MutableSequence, [list, deque]),
    (abc.Collection, [list, tuple]),
    (abc.Iterable, [list, tuple]),
]
_SETS = [(set, [set]), (frozenset, [frozenset]), (abc.Set, [set, frozenset])]
_DICTS = [dict, OrderedDict, lambda entries: defaultdict(list, entries)]
_MAPPINGS = [(dict, _DICTS), (abc.Mapping, _DICTS), (OrderedDict, [OrderedDict])]


def _made(makers, contents):
    return st.builds(lambda make, content: make(content), st.sampled_from(makers), contents)


def _collection(shape, item):
    return shape[0][item[0]], _made(shape[1], st.lists(item[1], max_size=3))


def _mapping(shape, key, value):
    entries = st.dictionaries(key[1], value[1], max_size=3)
    return shape[0][key[0], value[0]], _made(shape[1], entries)


def _record(style, cases):
    cls = make_class(style, {f"f{index}": hint for index, (hint, _) in enumerate(cases)})
    fields = {f"f{index}": values for index, (_, values) in enumerate(cases)}
    return cls, st.fixed_dictionaries(fields).map(lambda values: build(cls, values))


def records(styles, fields):
    return st.builds(_record, st.sampled_from(styles), st.lists(fields, min_size=1, max_size=3))


annotations = st.recursive(
    _scalars | st.sampled_from([(Any, anything), (object, anything)]),
    lambda inner: st.one_of(
        st.builds(_collection, st.sampled_from(_SEQUENCES), inner),
        st.builds(_collection, st.sampled_from(_SETS), _keys),
        st.builds(_mapping, st.sampled_from(_MAPPINGS), _keys, inner),
        inner.map(lambda case: (tuple[case[0], ...], st.lists(case[1], max_size=2).map(tuple))),
        inner.map(lambda case: (Annotated[case[0], "a note"], case[1])),
        _keys.map(lambda case: (Counter[case[0]], st.lists(case[1], max_size=3).map(Counter))),
        st.lists(inner, min_size=1, max_size=3).map(_fixed_tuple),
        st.lists(inner, min_size=2, max_size=3).map(_union),
        records([*STYLES, "named_tuple"], inner),
    ),
    max_leaves=4,
)
"""Pairs of an annotation and a strategy for its values."""
