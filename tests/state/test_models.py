"""pydantic models keep their values, whatever their own JSON would make of them."""

# ruff: noqa: RUF012 (pydantic copies defaults)

from collections import defaultdict, deque
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pytest
from support.states import behaviour, make_class, round_trip

from sessionkit import SessionStore, StateError

pydantic = pytest.importorskip("pydantic")
BaseModel, Field = pydantic.BaseModel, pydantic.Field

PNG = b"\x89PNG\r\n\x1a\n\xff"
CONFIGS = [
    {},
    {"strict": True, "frozen": True, "extra": "forbid"},
    {"ser_json_bytes": "base64", "ser_json_timedelta": "float", "ser_json_inf_nan": "null"},
    {"ser_json_bytes": "hex", "val_json_bytes": "hex", "alias_generator": str.upper},
    {"str_strip_whitespace": True, "revalidate_instances": "always", "validate_assignment": True},
]


class Animal(BaseModel):
    name: str = ""


class Dog(Animal):
    photo: bytes = PNG


class Point:
    def __init__(self, text):
        self.text = str(getattr(text, "text", text))

    def __repr__(self):
        return self.text


@pytest.mark.parametrize("config", CONFIGS, ids=lambda config: next(iter(config), "default"))
def test_nothing_changes_whatever_the_settings(config):
    class State(BaseModel, **config):
        counts: dict[str, int] = Field(default_factory=lambda: defaultdict(int))
        recent: deque[int] = Field(default_factory=lambda: deque([1], maxlen=2))
        alarm: datetime = datetime(2026, 1, 1, 9, tzinfo=ZoneInfo("Europe/Paris"))
        wait: timedelta = timedelta(days=99999, microseconds=1)
        image: bytes = PNG
        letters: bytes = b"abcd"
        token: pydantic.SecretStr = pydantic.SecretStr("hush")
        keys: list[pydantic.SecretBytes] = [pydantic.SecretBytes(PNG)]
        worst: float = float("inf")
        padded: str = " a "
        renamed: int = Field(3, serialization_alias="out", validation_alias="in")
        pets: list[Animal] = [Dog(name="Rex")]
        links: deque[pydantic.HttpUrl] = deque([pydantic.HttpUrl("https://a.example")], maxlen=1)
        other: Any = {"a": (1, 2)}

    state = State().model_copy(update={"renamed": 4})
    assert behaviour(round_trip(State, round_trip(State, state))) == behaviour(state)


class Aliased(BaseModel):
    number: int = Field(serialization_alias="n")
    deep: bytes = Field(validation_alias=pydantic.AliasPath("a", 0))


class Open(BaseModel, extra="allow"):
    text: str = ""


class Custom(BaseModel):
    at: Annotated[Point, pydantic.PlainValidator(Point), pydantic.PlainSerializer(repr)]
    words: list[str]
    image: bytes = PNG

    @pydantic.field_serializer("words")
    def join(self, words):
        return ",".join(words)

    @pydantic.field_validator("words", mode="before")
    @classmethod
    def split(cls, text):
        return text.split(",")


class Images(pydantic.RootModel[list[bytes]]):
    pass


@pydantic.dataclasses.dataclass
class Checked:
    link: pydantic.HttpUrl
    image: bytes = PNG


@pytest.mark.parametrize(
    "value",
    [
        Aliased.model_validate({"number": 1, "a": [PNG]}),
        Open(text="\ud800", image=PNG, plain=1, pair=(1, 2)),
        Custom(at="1 2", words="a,b"),
        Custom(at="1 2", words=",".join("a" * 40_000)),
        Images([PNG]),
        Checked("https://a.example"),
        pydantic.SecretStr("hush"),
        pydantic.HttpUrl("https://a.example"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_aliases_extras_roots_and_serializers_are_kept(value):
    cls = make_class("dataclass", {"value": type(value)})
    assert behaviour(round_trip(cls, cls(value))) == behaviour(cls(value))


def test_pydantics_own_annotations_work_in_a_dataclass():
    hints = {"json": pydantic.JsonValue, "pin": pydantic.Secret[int], "key": pydantic.Secret[bytes]}
    cls = make_class("dataclass", hints)
    state = cls({"a": [1, None]}, pydantic.Secret(1), pydantic.Secret(PNG))
    assert behaviour(round_trip(cls, state)) == behaviour(state)


class Order(BaseModel):
    total: float = 0
    quantity: int = Field(0, ge=0, alias="q")
    placed: datetime | None = None
    wait: timedelta = timedelta(seconds=5)
    pets: list[Animal] = []


def test_what_a_model_can_dump_itself_has_the_models_json():
    store = SessionStore(state=Order)
    for pets in ([], [Animal(name="x" * 100)] * 400):
        order = Order(q=2, placed=datetime(2026, 1, 1, tzinfo=UTC), pets=pets)
        snapshot = store.snapshot(store.create(order))
        assert snapshot.state == order
        assert snapshot.to_dict()["state"] == order.model_dump(mode="json", by_alias=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"placed": "soon"}, "placed: expected datetime, found str"),
        ({"total": "1.5"}, "total: expected float, found str"),
        ({"quantity": -1}, "quantity: .*greater than or equal to 0"),
        ({"pets": [Animal(), {"name": "Rex"}]}, r"pets\[1\]: expected Animal, found dict"),
        ({"pets": [Animal.model_construct(name=object())]}, r"pets\[0\]\.name: expected str"),
    ],
)
def test_a_refusal_names_the_field(change, message):
    with pytest.raises(StateError, match=rf"Cannot save state\.{message}"):
        round_trip(Order, Order().model_copy(update=change))


class Count(BaseModel):
    number: int = 0


class Nameless(BaseModel):
    name: str = None


@pytest.mark.parametrize("row", [Count.model_construct(number=True), Nameless()], ids=repr)
def test_rows_keep_what_validation_would_convert_or_refuse(row):
    cls = make_class("attrs", {"rows": list[type(row)]})
    assert behaviour(round_trip(cls, cls([row]))) == behaviour(cls([row]))
