"""Seeded states, and the program with which a release stored them in tests/state/released.

With the release's `src` and this project's `tests` on PYTHONPATH:

    python -m support.released_states DIRECTORY VERSION

The samples never change, so neither may what a seed makes here.
"""

import dataclasses
import enum
import gzip
import math
import sqlite3
import sys
import tempfile
from collections import ChainMap, Counter, OrderedDict, abc, defaultdict, deque
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Network
from pathlib import Path
from random import Random
from typing import Annotated, Any, Literal, Union
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs
import pydantic
from cattrs import Converter, override

import sessionkit
from support.states import STYLES, Colour, Rights, behaviour, build, make_class

SEEDS = [*range(600), 978, 1308, 2097, 2385]  # The last have rare unions, with a converter.
CONFIG = sessionkit.SessionConfig(ttl=timedelta(0), max_sessions=0, max_sessions_per_owner=0)


@attrs.define
class Animal:
    name: str = ""


@attrs.define
class Dog(Animal):
    born: date = date.min


@dataclasses.dataclass
class Doubled:
    number: int

    def __post_init__(self):
        self.number *= 2


@attrs.define
class Renamed:
    value = attrs.field(type=Annotated[abc.Sequence[int], override(rename="v")])
    colour = attrs.field(default="red", converter=Colour)


class Aliased(pydantic.BaseModel, extra="allow"):
    number: int = pydantic.Field(0, alias="n", ge=0)


class Name(str):
    pass


class Nothing(enum.Enum):
    AT_ALL = None


def tree():
    return defaultdict(tree)


_ZONES = [None, UTC, timezone(timedelta(hours=5.5), "IST"), ZoneInfo("Europe/Paris")]
_BUILT_IN = [
    (str, ["", "1", "null", "inf", "é😀", "\ud800", "2026-01-01"]),
    (int, [0, -1, 10**30]),
    (bool, [True, False]),
    (float, [0.5, 1e22, math.inf]),
    (type(None), [None]),
    (bytes, [b"", b"abcd", b"\xff"]),
    (date, [date.min, date(2026, 1, 1)]),
    (datetime, [datetime(2026, 10, 25, 2, 30, tzinfo=z, fold=f) for z in _ZONES for f in (0, 1)]),
    (time, [time(9, tzinfo=zone) for zone in _ZONES]),
    (timedelta, [timedelta(5), timedelta(-99999, 1, 1)]),
    (Decimal, [Decimal("1.10")]),
    (UUID, [UUID(int=7)]),
    (Path, [Path("a b")]),
    (IPv4Network, [IPv4Network("10.0.0.0/8")]),
]
_KEYS = [
    *_BUILT_IN,
    (Colour, list(Colour)),
    (Rights, [Rights(0), Rights.READ | Rights.WRITE]),
    (Literal["a", 1, Colour.RED], ["a", 1, Colour.RED]),
    (tuple[int, str], [(1, "a")]),
    (int | str, [1, "1"]),
]
_OTHERS = [
    (Animal, lambda: Dog("Rex", date.max)),
    (Doubled, lambda: Doubled(1)),
    (Renamed, lambda: Renamed([1])),
    (Renamed, lambda: Renamed((1,))),
    (Aliased, lambda: Aliased(n=1, pair=(1, 2))),
    (Name, lambda: Name("a")),
    (Nothing | None, lambda: Nothing.AT_ALL),
    (Fraction, lambda: Fraction(1, 3)),
    (int, lambda: True),
    (complex, lambda: 1 + 2j),
    (abc.Sequence[int], lambda: range(3)),
    (Counter[str], lambda: Counter("aab")),
    (ChainMap[str, date], lambda: ChainMap({"a": date.min}, {"a": date.max})),
    (dict[str, int], lambda: defaultdict(lambda: 100)),
    (Any, tree),
    (pydantic.SecretStr, lambda: pydantic.SecretStr("hush")),
    (pydantic.HttpUrl, lambda: pydantic.HttpUrl("https://a.example")),
    (pydantic.AwareDatetime, lambda: datetime(2026, 1, 1, tzinfo=_ZONES[3])),
]
_SEQUENCES = [
    (list, [list]),
    (deque, [deque, lambda items: deque(items, 3)]),
    (abc.Sequence, [list, tuple]),
    (abc.Iterable, [list, tuple]),
]
_MAPPINGS = [dict, dict, OrderedDict, lambda entries: defaultdict(list, entries)]


class _Maker:
    """Makes cases: pairs of an annotation and a function that makes a value for it."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.classes = 0

    def pick(self, options):
        return options[int(self.random.random() * len(options))]

    def some(self, make):
        return [make() for _ in range(self.pick([0, 1, 2, 3]))]

    def scalar(self, table):
        hint, values = self.pick(table)
        return hint, lambda: self.pick(values)

    def anything(self, depth=2):
        kind = self.pick([None, None, list, tuple, dict]) if depth else None
        if kind is None:
            return self.scalar(_BUILT_IN)[1]()
        items = self.some(lambda: self.anything(depth - 1))
        return {self.anything(0): item for item in items} if kind is dict else kind(items)

    def record(self, styles, depth):
        cases = {f"f{index}": self.case(depth) for index in range(self.pick([1, 2, 3]))}
        self.classes += 1
        hints = {name: hint for name, (hint, _) in cases.items()}
        cls = make_class(self.pick(styles), hints, name=f"Made{self.classes}")
        return cls, lambda: build(cls, {name: make() for name, (_, make) in cases.items()})

    def case(self, depth):
        kinds = ["scalar", "scalar", "other", "any"]
        kind = self.pick(kinds + ["items", "set", "mapping", "union", "record"] * bool(depth))
        if kind == "scalar":
            return self.scalar(_KEYS)
        if kind == "other":
            return self.pick(_OTHERS)
        if kind == "any":
            return Any, self.anything
        if kind == "record":
            return self.record([*STYLES, "named_tuple"], depth - 1)
        key, make_key = self.scalar(_KEYS)
        if kind == "set":
            return abc.Set[key], lambda: self.pick([set, frozenset])(self.some(make_key))
        hint, make = self.case(depth - 1)
        if kind == "items":
            origin, makers = self.pick(_SEQUENCES)
            return origin[hint], lambda: self.pick(makers)(self.some(make))
        if kind == "mapping":
            entry = lambda: (make_key(), make())  # noqa: E731
            return dict[key, hint], lambda: self.pick(_MAPPINGS)(dict(self.some(entry)))
        other, make_other = self.case(depth - 1)
        return Union[hint, other], lambda: self.pick([make, make_other])()  # noqa: UP007


def sample(seed):
    """The options of a store, and a state for it."""
    maker = _Maker(seed)
    if seed % 10 == 0:
        return {}, {"value": maker.anything()}
    cls, make = maker.record(STYLES, 2)
    state = make()
    if seed % 2:  # Version 1.0 wants a default for each field of the state class.
        cls = attrs.make_class("Holder", {"value": attrs.field(default=None, type=cls)})
        state = cls(state)
    if seed % 3:
        return {"state": cls}, state
    converter = Converter()
    converter.register_unstructure_hook(Fraction, lambda each: f"{each}")
    converter.register_structure_hook(Fraction, lambda text, _: Fraction(text))
    return {"state": cls, "converter": converter}, state


def _store_all(backend):
    for seed in SEEDS:
        options, state = sample(seed)
        try:
            store = sessionkit.SessionStore(CONFIG, backend=backend, **options)
            handle = store.create(state)
            is_kept = behaviour(store.snapshot(handle).state) == behaviour(state)
            store.delete(handle)
        except (TypeError, sessionkit.StateError):
            continue
        if is_kept:  # Only what the release itself gave back is promised.
            with store.open(str(seed)) as session:
                session.state = state


def main(directory, release):
    from sessionkit.backends import SQLiteBackend

    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "states.db")
        backend = SQLiteBackend(path)
        _store_all(backend)
        if release != "1.0.0":
            sessionkit.SessionStore(CONFIG, backend=backend).export(directory / f"{release}.zip")
        with closing(sqlite3.connect(path)) as database:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        (directory / f"{release}.db.gz").write_bytes(gzip.compress(path.read_bytes()))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
