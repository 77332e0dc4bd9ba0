import dataclasses
import enum
import math
import threading
from collections import OrderedDict, deque
from collections.abc import Mapping
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Optional, TypedDict
from uuid import UUID

import attrs
import pytest
from attrs import Factory, define, field, frozen
from cattrs import Converter, override
from cattrs.strategies import configure_tagged_union
from hypothesis import given
from hypothesis import strategies as st
from support.processes import every_backend

from sessionkit import SessionStore, StateError


class Colour(enum.Enum):
    RED = "red"


class Size(enum.StrEnum):
    LARGE = "large"


class Planet(enum.Enum):
    EARTH = (1, Decimal("9.8"))
    OTHER = (0, None)

    @classmethod
    def _missing_(cls, value):
        return cls.OTHER


class Level(enum.IntEnum):
    HIGH = 2


@frozen
class Item:
    name: str = ""
    price: Decimal = Decimal(0)


@dataclasses.dataclass
class Note:
    text: str = ""
    items: list[Item] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Seeded:
    seed: dataclasses.InitVar[int]


class Point(NamedTuple):
    x: int
    at: date


class Row(TypedDict):
    where: Path


@define
class Tree:
    children: "list[Tree]" = Factory(list)


@define
class Cart:
    items: list[Item] = Factory(list)
    quantity: int = field(default=0, validator=attrs.validators.ge(0))


def holder(style, hint):
    if style == "attrs":
        return attrs.make_class("Holder", {"value": field(default=None, type=hint)})
    return dataclasses.dataclass(
        type("Holder", (), {"__annotations__": {"value": hint}, "value": None})
    )


def save(store, value):
    with store.open("s") as session:
        session.state.value = value


KEPT = [
    (Path, Path("/a/b c")),
    (datetime, datetime(2026, 3, 1, 1, 2, 3, 4)),
    (datetime, datetime(2026, 3, 1, tzinfo=UTC)),
    (datetime, datetime(2026, 3, 1, tzinfo=timezone(timedelta(hours=5, minutes=45)))),
    (date, date(2026, 3, 1)),
    (timedelta, timedelta(days=-99_999_999, microseconds=1)),
    (Decimal, Decimal("1.10")),
    (UUID, UUID(int=7)),
    (bytes, b"\0\xff"),
    (Colour, Colour.RED),
    (Size, Size.LARGE),
    (Level, Level.HIGH),
    (Planet, Planet.EARTH),
    (list["Item"], [Item("tea")]),
    (Optional["Note"], Note("n")),
    ("dict[str, Annotated[Item, 1]]", {"a": Item()}),
    (float, math.inf),
    (float, 3),
    (int, 10**30),
    (bool, False),
    (set[int], {1, 2}),
    (frozenset[Colour], frozenset([Colour.RED])),
    (set[tuple[int, str]], {(1, "a")}),
    (tuple[int, ...], (1, 2)),
    (tuple[Path, date], (Path("a"), date(2026, 1, 1))),
    (deque[int], deque([1])),
    (Path | None, None),
    (Item | None, Item("tea")),
    (int | str, "1"),
    (Item | Note, Note("n")),
    (Literal["a", 1], 1),
    (dict[int, Item], {1: Item()}),
    (Mapping[int, str], {1: "a"}),
    (dict[bool, str], {True: "a"}),
    (dict[Colour, list[UUID]], {Colour.RED: [UUID(int=1)]}),
    (dict[date, float], {date(2026, 1, 1): 0.5}),
    (dict[Path, bytes], {Path("a"): b"b"}),
    (Note, Note("n", [Item("tea", Decimal("2.50"))])),
    (Point, Point(1, date(2026, 1, 1))),
    (Row, {"where": Path("a")}),
    (Tree, Tree([Tree([Tree()])])),
    (Any, {"a": [1, 1.5, None, True, "x"]}),
    (list, [1, "a"]),
    (dict, {"a": 1}),
    (str, None),  # The field's default is None.
    (Any, (1, 2)),
    (Any, {1: 2}),
    (Any, Path("a")),
    (Any, OrderedDict(a=1)),
    (deque[int], deque([1], maxlen=3)),
]

REFUSED = [
    (str, 1),
    (str, Size.LARGE),
    (int, "1"),
    (int, 1.5),
    (bool, "no"),
    (float, "1.5"),
    (list[str], "abc"),
    (list[str], ("a",)),
    (list[int], [1, "2"]),
    (set[int], [1]),
    (Path, "a"),
    (date, datetime(2026, 1, 1, 5)),
    (datetime, date(2026, 1, 1)),
    (Decimal, 1.5),
    (Colour, "red"),
    (Item, {"name": "tea"}),
    (Item, Note()),
    (dict[str, int], {1: 1}),
    (Any, threading.Lock()),
    (Any, Item()),
    (Any, Size.LARGE),
    (Fraction, Fraction(1, 3)),
    (Seeded, Seeded(1)),
]


@pytest.mark.parametrize("style", ["attrs", "dataclass"])
@pytest.mark.parametrize(("hint", "value"), KEPT, ids=repr)
def test_a_supported_value_loads_equal_and_of_the_same_type(style, hint, value):
    store = SessionStore(state=holder(style, hint))
    save(store, value)
    assert repr(store.snapshot("s").state.value) == repr(value)


@pytest.mark.parametrize("style", ["attrs", "dataclass"])
@pytest.mark.parametrize(("hint", "value"), REFUSED, ids=lambda each: type(each).__name__)
def test_any_other_value_is_refused_by_the_name_of_its_field(style, hint, value):
    with pytest.raises(StateError, match=r"Cannot save state\.value"):
        save(SessionStore(state=holder(style, hint)), value)


def test_a_refused_commit_names_the_innermost_field_and_keeps_the_last_good_state(stores):
    store = stores(state=Cart)
    handle = store.create(Cart([Item("tea")]))
    with pytest.raises(StateError, match=r"state\.items\[1\]\.name"), store.open(handle) as session:
        session.record("q", "a")
        session.state.items.append(Item(None))
    with pytest.raises(StateError, match="Cannot save state:"), store.open(handle) as session:
        session.state = {"items": []}
    assert (store.snapshot(handle).state, store.history(handle)) == (Cart([Item("tea")]), [])


def test_a_value_that_a_validator_would_refuse_on_load_is_refused_on_save():
    with (
        pytest.raises(StateError, match="'quantity' must be >= 0"),
        SessionStore(state=Cart).open("s") as session,
    ):
        object.__setattr__(session.state, "quantity", -1)


def test_a_cycle_is_refused():
    with pytest.raises(StateError, match="contains itself"), SessionStore().open("s") as session:
        session.state["me"] = session.state


@pytest.mark.parametrize("shallow_copy", [False, True])
def test_a_mutable_default_is_not_shared_between_sessions(make, shallow_copy):
    shared = {"items": []}
    default = Factory(shared.copy) if shallow_copy else shared
    store = make(
        state=attrs.make_class(
            "Careless", {"value": field(default=default, type=dict[str, list[int]])}
        )
    )
    for session_id in ("new", make().create({}), "another"):
        with store.open(session_id) as session:
            session.state.value["items"].append(1)
        assert store.snapshot(session_id).state.value == {"items": [1]}


def test_private_and_uninitialised_fields_are_kept():
    @define
    class Hidden:
        _secret: int = 0
        derived: int = field(default=0, init=False)

    store = SessionStore(state=Hidden)
    with store.open("s") as session:
        session.state._secret, session.state.derived = 1, 2
    assert attrs.astuple(store.snapshot("s").state) == (1, 2)


json_values = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(st.characters()), inner),
    max_leaves=10,
)


@given(json_values)
def test_dict_state_keeps_any_json_value(value):
    store = SessionStore()
    assert repr(store.snapshot(store.create({"value": value})).state) == repr({"value": value})


@given(st.sampled_from(KEPT + REFUSED), st.sampled_from(KEPT + REFUSED))
def test_whatever_is_accepted_reads_back_as_it_is(field_case, value_case):
    store, value = SessionStore(state=holder("attrs", field_case[0])), value_case[1]
    try:
        save(store, value)
    except StateError as error:
        assert "state.value" in str(error)
    else:
        assert repr(store.snapshot("s").state.value) == repr(value)


def test_a_converter_adds_a_type_and_is_left_unchanged():
    converter = Converter()
    converter.register_unstructure_hook(Fraction, str)
    converter.register_structure_hook(Fraction, lambda text, _: Fraction(text))
    store = SessionStore(state=holder("attrs", tuple[Fraction, date]), converter=converter)
    save(store, (Fraction(1, 3), date(2026, 1, 1)))
    assert store.snapshot("s").state.value == (Fraction(1, 3), date(2026, 1, 1))
    assert store.snapshot("s").to_dict()["state"] == {"value": ["1/3", "2026-01-01"]}
    assert converter.structure(None, str) == "None"


@every_backend
def test_a_new_field_needs_nothing_and_migrations_run_from_the_stored_version(stores):
    @define
    class Latest:
        total: int = 0
        added: str = "new"

    def rename(data):
        return {"total": data.pop("count")}

    def double(data):
        return {"total": data["total"] * 2}

    first = stores().create({"count": 1})
    second = stores(migrations=[rename]).create({"total": 5})
    store = stores(state=Latest, migrations=[rename, double])
    for _ in range(2):
        for handle, total in ((first, 2), (second, 10)):
            with store.open(handle) as session:
                assert session.state == Latest(total, "new")


@pytest.mark.parametrize(
    "migrations", [[], [dict, lambda data: data["missing"]], [dict, lambda data: None]]
)
def test_state_that_cannot_be_read_is_left_alone_and_can_be_deleted(stores, migrations):
    writer, ended = stores(migrations=[dict]), []
    store = stores(migrations=migrations, on_end=ended.append)
    handle = writer.create({"n": 1})
    with pytest.raises(StateError, match=r"newer|migrations\[1\]"), store.open(handle):
        pass
    assert store.snapshot(store.create({"n": 2})).state == {"n": 2}
    assert writer.snapshot(handle).state == {"n": 1}
    assert store.delete(handle)
    assert ended[0].state is None


def test_stored_state_of_another_type_is_not_coerced(make):
    handle = make().create({"items": [{"name": None, "price": "1"}]})
    with pytest.raises(StateError, match=r"state\.items\[0\]\.name"):
        make(state=Cart).snapshot(handle)


def test_a_converters_hooks_for_unions_and_collections_are_kept():
    cat, dog = (
        attrs.make_class(name, {"age": field(default=1, type=int)}) for name in ("Cat", "Dog")
    )
    grid, converter = dict[tuple[int, int], str], Converter()
    configure_tagged_union(cat | dog, converter)
    converter.register_unstructure_hook_func(
        lambda hint: hint == grid, lambda cells: list(cells.items())
    )
    converter.register_structure_hook_func(
        lambda hint: hint == grid, lambda pairs, _: {tuple(k): v for k, v in pairs}
    )
    for hint, value in [(cat | dog, dog()), (grid, {(1, 2): "x"}), *KEPT]:
        store = SessionStore(state=holder("attrs", hint), converter=converter)
        save(store, value)
        assert store.snapshot("s").state.value == value


def test_an_annotation_that_cannot_be_resolved_is_named():
    store = SessionStore(state=holder("attrs", "Unimported | None"))
    store.record("s", "q", "a")
    for call in (store.create, store.open("s").__enter__, lambda: store.snapshot("s")):
        with pytest.raises(StateError, match="Unimported"):
            call()


def test_stored_fields_that_the_class_lacks_are_kept_until_a_clear(make):
    shop, notes = make(state=Cart), make(state=holder("dataclass", str))
    save(notes, "kept")
    with shop.open("s") as session:
        session.state.quantity = 2
    assert notes.snapshot("s").state.value == "kept"
    save(notes, "changed")
    with shop.open("s") as session:
        assert session.state.quantity == 2
        session.clear()
    assert make().snapshot("s").state == {"items": [], "quantity": 0}


@pytest.mark.parametrize("decorate", [define, dataclasses.dataclass])
def test_a_class_attribute_that_was_meant_as_a_field_is_refused(decorate):
    @decorate
    class Sound:
        LIMIT = 3
        kind: ClassVar[str] = "cart"
        count: int = 0
        double = property(lambda self: 2 * self.count)

    class Undecorated(Sound):
        total: int = 0

    assert SessionStore(state=decorate(type("Overriding", (Sound,), {"kind": "other"}))).create()
    for state, name in (
        (Undecorated, "total"),
        (decorate(type("Unannotated", (), {"items": []})), "items"),
    ):
        with pytest.raises(TypeError, match=name):
            SessionStore(state=state)


def test_a_renamed_key_is_not_taken_for_a_foreign_field():
    store = SessionStore(
        state=holder("attrs", Annotated[int | None, override(rename="v", omit_if_default=True)])
    )
    for value in (1, 2, None):
        save(store, value)
        assert store.snapshot("s").state.value == value


def test_a_keyword_only_field_may_come_first():
    @dataclasses.dataclass
    class State:
        first: int = dataclasses.field(default=1, kw_only=True)
        second: str = ""

    store = SessionStore(state=State)
    assert store.snapshot(store.create(State("a", first=2))).state == State("a", first=2)
