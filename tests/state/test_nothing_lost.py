"""What is no plain field of today's class is kept or refused, and never silently dropped."""

# ruff: noqa: RUF012 (pydantic copies defaults)

import dataclasses
import enum
import random
import threading
from collections import deque
from datetime import date, datetime, timedelta, tzinfo
from functools import cached_property
from types import MappingProxyType
from typing import Annotated, Any, Literal, NamedTuple

import attrs
import pytest
from cattrs import Converter, override
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn
from support.states import STYLES, build, make_class, round_trip

from sessionkit import LimitExceeded, SessionConfig, SessionStore, StateError
from sessionkit._errors import NewerState
from sessionkit._state._codec import Codec
from sessionkit.backends import MemoryBackend

pydantic = pytest.importorskip("pydantic")
BaseModel = pydantic.BaseModel
CLASSES = ["attrs", "dataclass", "pydantic"]


def stores_on_one_backend(*classes, **options):
    backend = MemoryBackend()
    return [SessionStore(state=cls, backend=backend, **options) for cls in classes]


@pytest.mark.parametrize("converter", [None, Converter(), Converter(omit_if_default=True)])
@pytest.mark.parametrize("inner", CLASSES)
@pytest.mark.parametrize("outer", CLASSES)
def test_an_older_worker_keeps_the_fields_that_it_does_not_know(outer, inner, converter):
    def version(**added):
        row = make_class(inner, {"number": int, **added})
        return row, make_class(outer, {"rows": dict[str, list[row]], **added})

    (old_row, old), (new_row, new) = version(), version(due=Any)
    due = date.min if converter is None else "soon"
    older, newer, raw = stores_on_one_backend(old, new, None, converter=converter)
    rows = [new_row(number=1, due=due), new_row(number=2, due=None)]
    handle = newer.create(new(rows={"a": rows}, due=due))
    with older.open(handle) as session:
        session.state.rows["a"].reverse()
        session.state.rows["a"][1].number = 3
        session.state = old(rows=session.state.rows)
    rows = [new_row(number=2, due=None), new_row(number=3, due=due)]
    assert newer.snapshot(handle).state == new(rows={"a": rows}, due=due)
    with older.open(handle) as session:
        session.state.rows["a"][1] = old_row(number=4)
    assert raw.snapshot(handle).state["rows"]["a"][1] == {"number": 4}


@pytest.mark.parametrize("extra", ["ignore", "forbid"])
def test_an_older_model_keeps_what_a_newer_one_records(extra):
    class Old(BaseModel, extra=extra):
        number: int = 0

    class New(Old):
        added: int = 0
        _cursor: int = 0

    older, newer = stores_on_one_backend(Old, New)
    state = New()
    state._cursor = 5
    handle = newer.create(state)
    with older.open(handle) as session:
        session.state.number = 1
    back = newer.snapshot(handle).state
    assert (back.model_dump(exclude_unset=True), back._cursor) == ({"number": 1}, 5)


@pytest.mark.parametrize("change", ["a random default", "no extras", "a validator"])
def test_plain_models_keep_unknown_fields_whatever_else_has_changed(change):
    class Row(BaseModel):
        name: str
        note: str = ""

    class Table(BaseModel):
        count: int = 0
        rows: list[Row] = []

    class OtherRow(BaseModel, extra="forbid" if change == "no extras" else "ignore"):
        name: str
        chance: float = pydantic.Field(
            default_factory=random.random if "random" in change else float
        )

    class OtherTable(BaseModel):
        count: int = 0
        rows: list[OtherRow] = []

        @pydantic.field_validator("rows")
        def in_order(cls, rows):
            return sorted(rows, key=lambda row: row.name) if change == "a validator" else rows

    store, other = stores_on_one_backend(Table, OtherTable)
    handle = store.create(Table(count=0, rows=[Row(name=name, note=name) for name in "ba"]))
    with other.open(handle) as session:
        session.state.count += 1
    assert {row.name: row.note for row in store.snapshot(handle).state.rows} == {"a": "a", "b": "b"}


def test_unknown_fields_are_kept_in_a_models_own_dump():
    cls = make_class("pydantic", {"rows": list[make_class("pydantic", {"number": int})]})
    plain, typed = stores_on_one_backend(None, cls)
    handle = plain.create({"rows": [{"number": 1, "added": 2}]})
    with typed.open(handle) as session:
        session.state.rows[0].number = 3
    assert plain.snapshot(handle).state == {"rows": [{"number": 3, "added": 2}]}


def test_a_key_that_a_validator_renames_does_not_undo_later_changes():
    class State(BaseModel):
        new: int = 0

        @pydantic.model_validator(mode="before")
        @classmethod
        def rename(cls, data):
            return {"new": data["old"]} if "old" in data else data

    plain, typed = stores_on_one_backend(None, State)
    handle = plain.create({"old": 1})
    with typed.open(handle) as session:
        assert session.state.new == 1
        session.state.new = 2
    assert typed.snapshot(handle).state.new == 2


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [
        (Literal["a"], Literal["a", "b"], "b"),
        (enum.Enum("Size", "S"), size := enum.Enum("Size", "S M"), size.M),
        (int | bool, int | date, date.min),
    ],
)
def test_a_choice_that_a_newer_class_added_is_told_apart_from_damage(old, new, value):
    for style in STYLES:
        classes = [make_class(style, {"value": hint}) for hint in (old, new)]
        older, newer = stores_on_one_backend(*classes)
        with pytest.raises(NewerState, match=r"Try again shortly\.$"):
            older.snapshot(newer.create(classes[1](value=value)))


@dataclasses.dataclass
class Node:
    children: list["Node"] = dataclasses.field(default_factory=list)

    def __post_init__(self):
        self.lock = threading.Lock()
        self.dice = random.Random(1)
        self.visits = []
        for child in self.children:
            child.parent = self

    @cached_property
    def size(self):
        return object()


def test_attributes_that_come_back_by_themselves_are_allowed():
    state = Node([Node()])
    assert state.size
    back = round_trip(Node, state)
    assert back.children[0].parent is back


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("visits", lambda node: node.visits.append(1)),
        ("dice", lambda node: node.dice.random()),
        ("typo", lambda node: setattr(node, "typo", 1)),
    ],
)
def test_an_attribute_that_would_not_come_back_is_refused(name, change):
    store = SessionStore(state=Node)
    handle = store.create(Node([Node()]))
    message = rf"state\.children\[0\]\.{name}: it is not a field.*Declare it"
    with pytest.raises(StateError, match=message), store.open(handle) as session:
        change(session.state.children[0])


def test_a_stray_attribute_of_a_simple_class_is_refused():
    cls = make_class("dataclass", {"number": int})
    state = cls(1)
    state.numbr = 2
    with pytest.raises(StateError, match=r"state\.numbr"):
        round_trip(cls, state)


class Patch(BaseModel):
    name: str = ""
    size: int = 0


class Cursor(BaseModel):
    client: Any = pydantic.Field(None, exclude=True)
    _since: date | None = None
    _lock: Any = pydantic.PrivateAttr(default_factory=threading.Lock)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("hint", [list[Patch], deque[Patch | None]])
def test_a_model_remembers_which_fields_were_set(style, hint):
    cls = make_class(style, {"value": hint})
    patches = hint.__origin__([Patch(), Patch(size=0), Patch(name="", size=1)])
    back = round_trip(cls, round_trip(cls, build(cls, {"value": patches})))
    back = back["value"] if style == "typed_dict" else back.value
    assert [each.model_fields_set for each in back] == [set(), {"size"}, {"name", "size"}]


def test_unset_fields_of_rows_survive_a_migration_and_a_field_of_another_kind():
    cls = make_class("attrs", {"rows": list[Patch]})
    backend, rows = MemoryBackend(), [Patch(name="a"), Patch(name="b"), Patch(name="c", size=1)]
    handle = SessionStore(state=cls, backend=backend).create(cls(rows))
    later = make_class("attrs", {"rows": deque[Patch]})
    for options in ({"state": later}, {"state": cls, "migrations": [dict]}):
        back = SessionStore(backend=backend, **options).snapshot(handle).state.rows
        assert [each.model_fields_set for each in back] == [{"name"}, {"name"}, {"name", "size"}]


def test_private_attributes_are_stored_and_excluded_fields_are_not():
    state = Cursor(client=object())
    state._since = date.min
    back = round_trip(Cursor, state)
    assert (back._since, back.client) == (date.min, None)
    state._lock = object()
    with pytest.raises(StateError, match=r"state\._lock"):
        round_trip(Cursor, state)


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize("kind", [*CLASSES, list, dict, set, deque, bytearray])
def test_an_object_that_is_there_twice_comes_back_as_one(style, kind):
    hint = make_class(kind, {"number": int}) if kind in CLASSES else kind
    make = (lambda: hint(number=1)) if kind in CLASSES else kind
    cls = make_class(style, {"all": list[hint], "current": hint | int})
    items = [make(), make()]
    back = round_trip(cls, round_trip(cls, build(cls, {"all": items, "current": items[1]})))
    back = back if style == "typed_dict" else {"all": back.all, "current": back.current}
    assert back["all"][0] is not back["current"] is back["all"][1]


def test_a_migration_that_changes_one_of_two_places_parts_them():
    backend, row = MemoryBackend(), [1]
    store = SessionStore(backend=backend)
    handle = store.create({"a": row, "b": row, "c": row})
    migrations = [lambda stored: stored["b"].append(2) or stored]
    back = SessionStore(backend=backend, migrations=migrations).snapshot(handle).state
    assert back == {"a": [1], "b": [1, 2], "c": [1]}
    assert back["a"] is back["c"]


def test_rows_that_are_alike_have_one_note_which_follows_each_through_a_migration():
    rows = [{"due": date(2026, 1, day)} for day in range(1, 20)]
    stored = Codec(None, (), None, 0).encode({"rows": rows})
    assert stored.count(b"date") == 1

    def move(old):
        return {"last": old["rows"].pop(), "rows": [*old["rows"], {"due": "soon"}]}

    back = Codec(None, [move], None, 0).decode(stored)
    assert back == {"last": rows[-1], "rows": [*rows[:-1], {"due": "soon"}]}


def test_a_constant_that_a_migration_puts_in_is_not_shared():
    backend, constant = MemoryBackend(), []
    handle = SessionStore(backend=backend).create({})
    later = SessionStore(backend=backend, migrations=[lambda _: {"items": constant}])
    with later.open(handle) as session:
        session.state["items"].append(1)
    assert constant == []


class Pair(NamedTuple):
    items: list[int]


@attrs.frozen
class Frozen:
    items: list[int]


@pytest.mark.parametrize("style", ["attrs", "pydantic"])
@pytest.mark.parametrize("kind", [Pair, Frozen, MappingProxyType])
def test_a_list_in_an_immutable_default_is_not_shared(style, kind):
    default = kind({"items": []}) if kind is MappingProxyType else kind([])
    if style == "attrs":
        cls = attrs.make_class("State", {"value": attrs.field(default=default, type=kind)})
    else:
        config = {"arbitrary_types_allowed": True}
        field = kind, pydantic.Field(default_factory=lambda: default)
        cls = pydantic.create_model("State", __config__=config, value=field)
    plain, store = stores_on_one_backend(None, cls)
    for session_id in ("new", plain.create({}), "another"):
        with store.open(session_id) as session:
            value = session.state.value
            items = value["items"] if kind is MappingProxyType else value.items
            assert items == []
            items.append(1)


class Summer(tzinfo):
    def __init__(self, hours):
        self.hours = hours

    def utcoffset(self, moment):
        return timedelta(hours=self.hours if moment and 3 < moment.month < 10 else 1)

    def dst(self, moment):
        return None


@pytest.mark.parametrize("style", STYLES)
def test_a_zone_of_the_authors_is_refused_unless_its_offset_is_fixed(style):
    cls = make_class(style, {"at": datetime})
    fixed, varying = (build(cls, {"at": datetime(2026, 1, 1, tzinfo=Summer(h))}) for h in (1, 2))
    assert round_trip(cls, fixed) == fixed
    with pytest.raises(StateError, match=r"at.*: its time zone has no name.*ZoneInfo"):
        round_trip(cls, varying)


def test_the_bound_counts_the_notes_and_lets_a_state_shrink():
    state = {"pairs": [(number,) for number in range(100)] + [[]]}
    store = SessionStore(SessionConfig(max_state_bytes=1000))
    assert store.create({"pairs": list(map(list, state["pairs"]))})
    with pytest.raises(LimitExceeded):
        store.create(state)
    codec = Codec(None, (), None, 0)
    stored = codec.encode(state)
    codec.max_bytes = 1000
    assert codec.encode({"pairs": state["pairs"][1:]}, unless=stored)


@pytest.mark.parametrize("style", STYLES)
def test_a_set_in_another_order_is_no_change(style):
    cls = make_class(style, {"a": list[set[int]]})
    codec = Codec(cls, (), None, 0)
    assert list({0, 8}) != list({8, 0})
    assert codec.encode(cls(a=[{0, 8}]), unless=codec.encode(cls(a=[{8, 0}]))) is None


class Login(BaseModel):
    user: str = "ann"
    shown: pydantic.SecretStr = pydantic.SecretStr("hush")
    keys: dict[str, list[pydantic.SecretBytes | None]] = {
        "a": [None, pydantic.SecretBytes(b"x")],
        "b": [pydantic.SecretBytes(b"x"), pydantic.SecretBytes(b"y")],
    }
    root: pydantic.RootModel[pydantic.SecretStr] = pydantic.RootModel[pydantic.SecretStr]("hush")

    @pydantic.field_serializer("shown")
    def reveal(self, secret):
        return secret.get_secret_value()


def test_secrets_are_masked_in_to_dict_and_by_the_show_command(tmp_path, capsys):
    from sessionkit._cli import main

    url, mask = f"sqlite:///{tmp_path}/s.db", "**********"
    cls = make_class("attrs", {"login": Login, "token": pydantic.SecretStr})
    state = cls(Login(), pydantic.SecretStr("hush"))
    with SessionStore(state=cls, backend=url) as store:
        handle = store.create(state)
        snapshot = store.snapshot(handle)
    assert snapshot.state == state
    login = {
        "user": "ann",
        "shown": mask,
        "keys": {"a": [None, mask], "b": [mask, mask]},
        "root": mask,
    }
    assert snapshot.to_dict()["state"] == {"login": login, "token": mask}
    main(["show", handle, "--backend", url, "--json"])
    output = capsys.readouterr().out
    assert "ann" in output and mask in output and "hush" not in output


def test_an_older_pydantic_is_named_as_the_cause(monkeypatch):
    monkeypatch.setattr(pydantic, "VERSION", "2.10.6")
    with pytest.raises(TypeError, match=r"2\.11 or later, and this is 2\.10\.6"):
        SessionStore(state=Patch)
    cls = make_class("attrs", {"patch": Patch})
    with pytest.raises(StateError, match=r"2\.11 or later"):
        round_trip(cls, cls(Patch()))


def test_an_annotation_that_cannot_be_resolved_is_named_with_its_class_and_field():
    inner = make_class("dataclass", {"fine": "int", "owner": "Unimported"}, name="Theirs")
    cls = make_class("attrs", {"items": list[inner]})
    with pytest.raises(StateError, match=r"'Unimported'.* Theirs\.owner"):
        round_trip(cls, cls([inner(1, None)]))


@pytest.mark.parametrize("annotated", [False, True])
def test_a_data_frame_is_sent_to_a_document(annotated):
    pd = pytest.importorskip("pandas")
    cls = make_class("attrs", {"frame": pd.DataFrame if annotated else Any})
    with pytest.raises(StateError, match=r"state\.frame: .*document"):
        round_trip(cls, cls(pd.DataFrame()))


def test_the_settings_of_a_converter_shape_the_json():
    @attrs.define
    class Row:
        due_date: date
        size: Annotated[int, override(rename="n")] = 0

    def camel(cls):
        return {"due_date": override(rename="dueDate")} if cls is Row else {}

    converter = Converter()
    converter.register_unstructure_hook_factory(
        attrs.has, lambda cls, own: make_dict_unstructure_fn(cls, own, **camel(cls))
    )
    converter.register_structure_hook_factory(
        attrs.has, lambda cls, own: make_dict_structure_fn(cls, own, **camel(cls))
    )
    cls = make_class("attrs", {"rows": list[Row]})
    store = SessionStore(state=cls, converter=converter)
    snapshot = store.snapshot(store.create(cls([Row(date.min)])))
    assert snapshot.state == cls([Row(date.min)])
    assert snapshot.to_dict()["state"] == {"rows": [{"dueDate": "0001-01-01", "n": 0}]}


def test_plain_containers_need_no_note_unless_they_are_there_twice():
    codec, row = Codec(None, (), None, 0), [1, 2]
    assert b"types" not in codec.encode({"a": {"b": [1, 2], "c": [1, 2]}})
    back = codec.decode(codec.encode({"when": date.min, "a": {"b": row, "c": 1}, "d": row}))
    assert back["a"]["b"] is back["d"]
