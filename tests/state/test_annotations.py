"""A value that fits its annotation comes back behaving the same, and any other is refused."""

import abc
import collections.abc
import dataclasses
import enum
import math
import numbers
import os
import typing
from collections import ChainMap, Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from ipaddress import IPv4Address, IPv4Interface
from pathlib import Path, PurePath, PureWindowsPath
from types import MappingProxyType
from typing import Any, Final, Generic, Literal, NotRequired, Self, TypeVar, Union
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import attrs
import pytest
from cattrs import Converter
from hypothesis import given, settings
from hypothesis import strategies as st
from support import states
from support.states import behaviour, build, make_class, round_trip
from typing_extensions import TypeAliasType, TypedDict

from sessionkit import SessionStore, StateError

PARIS = ZoneInfo("Europe/Paris")
T = TypeVar("T")
Json = Union[int, str, date, list["Json"], dict[str, "Json"]]  # noqa: UP007
Nested = TypeAliasType("Nested", "int | date | list[Nested | bytes]")
Pairs = TypeAliasType("Pairs", list[tuple[T, T]], type_params=(T,))


@pytest.fixture(autouse=True, scope="module")
def needs_pydantic():
    pytest.importorskip("pydantic")


@settings(max_examples=150)
@given(states.records(states.STYLES, states.annotations), st.data())
def test_whatever_fits_comes_back_behaving_the_same(case, data):
    cls, values = case
    state = data.draw(values)
    converter = data.draw(st.sampled_from([None, None, None, Converter()]))
    assert behaviour(round_trip(cls, state, converter=converter)) == behaviour(state)


@settings(max_examples=60)
@given(st.sampled_from(states.STYLES), states.annotations, st.data())
def test_whatever_does_not_fit_is_refused_with_its_path(style, case, data):
    hint, values = case
    cls = make_class(style, {"rows": dict[str, list[hint]]})
    state = build(cls, {"rows": {"a": [data.draw(values), object()]}})
    with pytest.raises(StateError, match=r"Cannot save state(\.rows|\['rows'\])\['a'\]\[1\]: "):
        round_trip(cls, state)


@given(states.anything)
def test_dict_state_keeps_pythons_own_types(value):
    assert behaviour(round_trip(None, {"value": value})) == behaviour({"value": value})


@dataclasses.dataclass
class Box(Generic[T]):
    content: T
    inner: "Box[T] | None" = None


@dataclasses.dataclass
class Dated(Box[date]):
    pass


@dataclasses.dataclass
class Link:
    following: Final[Self | None] = None


class Shape(abc.ABC):  # noqa: B024
    pass


@attrs.define
class Circle(Shape):
    radius: int = 1


@attrs.define
class Ring(Circle):
    since: date = date.min


class Name(str):
    pass


class Ticket(UUID):
    pass


class Tags(list[date]):
    pass


class Nothing(enum.Enum):
    AT_ALL = None


class Partial(TypedDict):
    when: "date"
    note: "NotRequired[bytes]"


@dataclasses.dataclass(frozen=True)
class Stamped:
    id: str = dataclasses.field(init=False, default_factory=lambda: uuid4().hex)


@dataclasses.dataclass
class Doubled:
    number: int

    def __post_init__(self):
        self.number *= 2


@attrs.define
class Coloured:
    colour = attrs.field(converter=states.Colour)


@dataclasses.dataclass
class Row:
    text: str | None = None
    count: int | None = None
    share: float | None = None
    is_done: bool | None = None


KEPT = [
    (list[Row], [Row(), Row("a", 1, 0.5, True), Row("", True, math.inf, False)]),
    (datetime, datetime(2026, 3, 29, 2, 30, tzinfo=PARIS)),  # The clocks skip it.
    (datetime, datetime(2026, 10, 25, 2, 30, tzinfo=PARIS, fold=1)),
    (time, time(9, tzinfo=PARIS)),
    (datetime, datetime(2026, 1, 1, tzinfo=timezone(timedelta(hours=1), "IST"))),
    (int, True),
    (float | str, math.inf),
    (float | str, "inf"),
    (complex, 1 + 2j),
    (bytearray, bytearray(b"\xff")),
    (IPv4Address, IPv4Address("10.0.0.1")),
    (IPv4Interface, IPv4Interface("10.0.0.1/8")),
    (str | os.PathLike[str], Path("a")),
    (list[numbers.Number], [1, 1.5, True, 2j]),
    (typing.SupportsFloat, 1.5),
    (list[tzinfo], [PARIS, timezone(timedelta(0)), timezone(timedelta(hours=-3.5), "NST")]),
    (dict[str, any], {"a": date.min}),
    (PurePath, Path("a")),
    (PureWindowsPath, PureWindowsPath("C:/a")),
    (Sequence[str], ["a"]),
    (Sequence[int], range(1, 9, 2)),
    (Ticket, Ticket(int=7)),
    (typing.List[date], [date.min]),  # noqa: UP006
    (typing.Tuple, (1, date.min)),  # noqa: UP006
    (tuple[()], ()),
    (collections.abc.Hashable, (1, 2)),
    (dict[str, object], {"a": {1, 2}, "b": math.nan}),
    (dict[int | str, int], {1: 1, "1": 2}),
    (dict[str | None, int], {None: 1, "null": 2}),
    (dict[tuple[int, int], str], {(1, 2): "a"}),
    (dict, {1: 1, "1": 2, "1 ": 3}),
    (Mapping[str, int], MappingProxyType({"a": 1})),
    (ChainMap[str, date], ChainMap({"a": date.min}, {"a": date.max})),
    (Counter[str], Counter(a=0.5)),
    (dict[str, int], Counter("aab")),
    (dict[str, int], defaultdict(int)),
    (dict[str, int], defaultdict(None)),
    (dict[str, Circle], defaultdict(Circle)),
    (Any, OrderedDict(a=deque([1], maxlen=2), b=defaultdict(set))),
    (list[int] | list[date], [date.min]),
    (Nothing | None, Nothing.AT_ALL),
    (Literal["red"] | states.Colour, states.Colour.RED),
    (Json, {"a": [date.min, "0001-01-01", [date.min]]}),
    (Nested, [[date.min, b"a"], 1]),
    (Pairs[date], [(date.min, date.max)]),
    (Box[date], Box(date.min, Box(date.max))),
    (Box, Box({1})),
    (Dated, Dated(date.min)),
    (Link, Link(Link())),
    (list[Circle], [Circle(), Ring(2, date.max)]),
    (list[Shape | None], [Ring(), None]),
    (Name, Name("a")),
    (Tags, Tags([date.min])),
    (Partial, {"when": date.min, "other": (1,)}),
    (Stamped, Stamped()),
    (Doubled, Doubled(1)),
    (Coloured, Coloured("red")),
]


@pytest.mark.parametrize("style", ["attrs", "dataclass", "typed_dict"])
@pytest.mark.parametrize(("hint", "value"), KEPT, ids=lambda each: type(each).__name__)
def test_each_spelling_and_container_is_kept(style, hint, value):
    cls = make_class(style, {"value": hint})
    cls.__module__ = __name__
    state = build(cls, {"value": value})
    # Twice, since what was loaded must be storable too.
    assert behaviour(round_trip(cls, round_trip(cls, state))) == behaviour(state)


@pytest.mark.parametrize(
    ("hint", "value", "message"),
    [
        (str, None, "value: expected str, found NoneType"),
        (str, states.Colour.RED, r"value: expected str, found Colour.*store its \.value"),
        (Any, states.Colour.RED, r"value: this Colour .* Store its \.value, or name its class"),
        (Literal["a"], "b", r"value: expected Literal\['a'\]"),
        (int | str, 1.5, r"value: expected int \| str, found float"),
        (Circle | Link, Circle("1"), r"value\.radius: expected int, found str"),
        (Box[date], Box("soon"), r"value\.content: expected date"),
        (tuple[int, int], (1,), "value: expected 2 items"),
        (Partial, {}, "value: it lacks the key 'when'"),
        (dict[str, int], {1: 1}, r"value\[1\]: its key does not fit"),
        (dict[str, date], defaultdict(date.today), "value: the default_factory"),
        (dict[str, date], defaultdict(lambda: date.today()), "value: the default_factory"),
        (abc.ABC, Circle(), "value: Circle cannot be found safely.*Annotate the field"),
        (Any, [Circle()], r"value\[0\]: this Circle cannot be stored without an annotation"),
    ],
)
def test_a_refusal_names_the_field_and_the_cause(hint, value, message):
    cls = make_class("dataclass", {"value": hint})
    with pytest.raises(StateError, match=rf"Cannot save state\.{message}"):
        round_trip(cls, cls(value))


def test_a_fields_default_allows_none_and_any_factory():
    @dataclasses.dataclass
    class State:
        name: str = None
        ids: dict[str, str] = dataclasses.field(
            default_factory=lambda: defaultdict(lambda: uuid4().hex)
        )

    back = round_trip(State, State())
    assert back.name is None
    assert back.ids["a"] != back.ids["b"]


def test_pydantic_too_allows_none_where_that_is_the_default():
    import pydantic

    @pydantic.dataclasses.dataclass
    class Address:
        city: str = None

    class User(pydantic.BaseModel):
        name: str = None
        tags: list[str] = pydantic.Field(None, alias="Tags")
        friends: list["User"] = []

    for state in (Address(), Address("Oslo"), User(), User(name="a", friends=[User(Tags=["b"])])):
        assert round_trip(type(state), state) == state


def test_a_generic_model_may_be_built_without_its_arguments():
    import pydantic

    class Page(pydantic.BaseModel, Generic[T]):
        items: list[T]

    cls = make_class("dataclass", {"page": Page[date]})
    assert round_trip(cls, cls(Page(items=[date.min]))).page.items == [date.min]


def test_a_field_that_has_no_value_yet_stays_without_one():
    @dataclasses.dataclass
    class State:
        result: str = dataclasses.field(init=False)

    state = round_trip(State, State())
    assert not hasattr(state, "result")
    state.result = "done"
    assert round_trip(State, state).result == "done"


def test_stored_data_cannot_choose_a_class_that_the_annotation_does_not_allow(tmp_path):
    url = f"sqlite:///{tmp_path}/s.db"
    with SessionStore(state=make_class("typed_dict", {"v": Circle}), backend=url) as store:
        handle = store.create({"v": Ring()})
    other = SessionStore(state=make_class("typed_dict", {"v": Link}), backend=url)
    with other, pytest.raises(StateError, match="'Ring', and this server has not imported"):
        other.snapshot(handle)


def rename(stored):
    assert stored == {"due": "2026-01-01", "text": "2026-01-01", "raw": "", "rows": [[1], [2]]}
    stored["rows"].reverse()
    return {
        "deadline": stored["due"],
        "due": stored["text"],
        "b": stored["raw"],
        "r": stored["rows"],
    }


def test_a_migration_sees_plain_json_and_types_follow_their_values(make):
    state = {"due": date(2026, 1, 1), "text": "2026-01-01", "raw": b"", "rows": [(1,), {2}]}
    handle = make().create(state)
    assert make().snapshot(handle).to_dict()["state"]["rows"] == [[1], [2]]
    expected = {"deadline": state["due"], "due": "2026-01-01", "b": b"", "r": [{2}, (1,)]}
    assert make(migrations=[rename]).snapshot(handle).state == expected
    rewritten = make(migrations=[lambda stored: stored | {"due": "soon"}]).snapshot(handle)
    assert rewritten.state == state | {"due": "soon"}


def test_a_migration_can_turn_one_member_of_a_union_into_another(make):
    def unlink(stored):
        stored["shapes"][0].update(following=None)
        del stored["shapes"][0]["radius"]
        return stored

    cls = make_class("dataclass", {"shapes": list[Circle | Link]})
    handle = make(state=cls).create(cls([Circle(), Circle(2)]))
    assert make(state=cls, migrations=[unlink]).snapshot(handle).state == cls([Link(), Circle(2)])


def test_a_field_that_the_class_lacks_keeps_its_type(make):
    handle = make().create({"radius": 1, "when": date.min})
    with make(state=Circle).open(handle) as session:
        session.state.radius = 2
    assert make().snapshot(handle).state == {"radius": 2, "when": date.min}


def test_a_hook_whose_output_varies_is_no_change_and_is_never_bypassed():
    fernet = pytest.importorskip("cryptography.fernet").Fernet
    key = fernet(fernet.generate_key())
    converter = Converter()
    converter.register_unstructure_hook(Name, lambda name: key.encrypt(name.encode()).decode())
    converter.register_structure_hook(Name, lambda text, _: Name(key.decrypt(text).decode()))
    cls = make_class("attrs", {"names": Sequence[Name]})
    store = SessionStore(state=cls, converter=converter)
    handle = store.create(cls([Name("hidden")]))
    with store.open(handle, readonly=True) as session:
        assert session.state.names == ["hidden"]
    with pytest.raises(StateError, match="read-only"), store.open(handle, readonly=True) as session:
        session.state.names[0] = Name("other")
    assert "hidden" not in str(store.snapshot(handle).to_dict())


def test_classes_of_one_function_may_refer_to_each_other():
    @attrs.define
    class Member:
        team: "Team | None" = None

    @attrs.define
    class Team:
        members: list[Member]

    state = Team([Member(Team([]))])
    assert round_trip(Team, state) == state


def test_a_subclass_of_a_named_tuple_has_its_annotations():
    class Spot(make_class("named_tuple", {"circle": Circle})):
        pass

    cls = make_class("attrs", {"spot": Spot})
    assert behaviour(round_trip(cls, cls(Spot(Circle())))) == behaviour(cls(Spot(Circle())))
