import math
import time
from datetime import datetime, timedelta

import attrs
import pytest

from sessionkit import MissingState, SessionConfig, SessionStore, require
from sessionkit.backends import SQLiteBackend
from sessionkit.testing import ManualClock

BAD = (TypeError, ValueError)


@pytest.mark.parametrize("name", attrs.fields_dict(SessionConfig))
@pytest.mark.parametrize("value", [-1, "5", None, True, math.nan, timedelta(seconds=-1)])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(BAD, match=name):
        SessionConfig(**{name: value})


def test_the_config_is_frozen_and_takes_seconds():
    config = SessionConfig(ttl=90, lock_timeout=math.inf)
    assert (config.ttl, config.lock_timeout) == (timedelta(seconds=90), timedelta.max)
    with pytest.raises(AttributeError):
        config.max_sessions = 1


async def on_end(ended):
    pass


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("config", {"ttl": 1}),
        ("state", list),
        ("state", {}),
        ("backend", "carts.db"),
        ("backend", "mysql://user:hunter2@127.0.0.1/db"),
        ("backend", 5),
        ("namespace", ""),
        ("migrations", len),
        ("migrations", [1]),
        ("converter", len),
        ("on_end", 1),
        ("on_end", on_end),
        ("workspace_root", 1),
        ("clock", 1.0),
        ("clock", datetime.now),
        ("clock", time.time_ns),
    ],
)
def test_a_bad_store_argument_is_named(name, value):
    with pytest.raises(BAD, match=name) as caught:
        SessionStore(**{name: value})
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("question", lambda store: store.record("s", None, "a")),
        ("answer", lambda store: store.record("s", "q", b"a")),
        ("n must", lambda store: store.recent_history("s", -1)),
        ("max_chars", lambda store: store.recent_history("s", 1, max_chars=1.5)),
        ("limit", lambda store: store.list_sessions(limit=-1)),
        ("offset", lambda store: store.list_sessions(offset="1")),
        ("timeout", lambda store: store.open("s", timeout=-1)),
        ("max_live", lambda store: store.live(max_live=-1)),
        ("idle", lambda store: store.live(idle="long")),
        ("first parameter", lambda store: store.live(lambda: None)),
        ("path", lambda _: SQLiteBackend(":memory:")),
        ("name", lambda _: SQLiteBackend.for_app("../up")),
        ("start", lambda _: ManualClock(datetime(2026, 1, 1))),
    ],
)
def test_a_bad_call_argument_is_named_and_changes_nothing(name, call):
    store = SessionStore()
    with pytest.raises(BAD, match=name):
        call(store)
    assert store.stats().created == 0


def test_require_refuses_only_none():
    assert require(0, "unused") == 0
    with pytest.raises(MissingState, match=r"^Call load first\.$"):
        require(None, "Call load first.")


def test_open_is_the_same_in_both_modes():
    store = SessionStore()
    assert store.aio.open is store.open
