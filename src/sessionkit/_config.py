"""A store's bounds."""

from datetime import timedelta
from typing import Any, Literal

from attrs import Attribute, field, frozen

from ._arguments import Duration, seconds, whole_number

DEFAULT_SESSION_ID = "default"


def as_timedelta(name: str, value: Duration) -> timedelta:
    amount = seconds(name, value)
    if amount >= timedelta.max.total_seconds():
        return timedelta.max
    # Rounding a tiny duration down to 0 would switch its bound off.
    return timedelta(seconds=max(amount, 1e-6) if amount else 0)


def _ttl(value: Duration) -> timedelta:
    return as_timedelta("ttl", value)


def _lock_timeout(value: Duration) -> timedelta:
    return as_timedelta("lock_timeout", value)


def _max_age(value: Duration) -> timedelta:
    return as_timedelta("max_age", value)


def _bound(_: object, attribute: "Attribute[Any]", value: object) -> None:
    whole_number(attribute.name, value)


def _when_full(_: object, __: object, value: object) -> None:
    if value not in ("evict", "refuse"):
        raise ValueError(f'when_full must be "evict" or "refuse", not {value!r}.')


@frozen(kw_only=True)
class Quota:
    """What one owner may keep. 0 is no limit, and a write beyond a limit raises `LimitExceeded`."""

    max_sessions: int = field(default=0, validator=_bound)
    max_bytes: int = field(default=0, validator=_bound)


@frozen(kw_only=True)
class SessionConfig:
    """The bounds of a store. 0 switches `ttl` or a `max_` bound off.

    Durations take a `timedelta` or seconds and read back as a `timedelta`. `math.inf` becomes
    `timedelta.max`.

    Attributes:
        max_sessions: Beyond this, the least recently active session is evicted.
        max_turns_per_session: Beyond this, a session's oldest turns are dropped.
        ttl: A session expires when it has been idle for longer.
        max_sessions_per_owner: Beyond this, that owner's least recently active session is evicted.
        max_changes: Beyond this, the oldest entries of a session's change log are dropped.
        max_history_chars: Beyond this, the oldest turns are dropped. One longer turn is refused.
        max_state_bytes: A commit with more state, as JSON, is refused.
        lock_timeout: How long a caller waits for a session that another has.
        max_blob_bytes: The most that a session's blobs and documents may take together.
        max_age: A session expires this long after it was created, however active it is.
        undo_depth: How many revisions a session keeps beside its current one.
        when_full: With "refuse", a session beyond either cap is refused, and none is evicted.
        max_total_bytes: A write that would take the namespace above this is refused.
    """

    max_sessions: int = field(default=1000, validator=_bound)
    max_turns_per_session: int = field(default=100, validator=_bound)
    ttl: timedelta = field(default=timedelta(hours=24), converter=_ttl)
    max_sessions_per_owner: int = field(default=100, validator=_bound)
    max_changes: int = field(default=100, validator=_bound)
    max_history_chars: int = field(default=4_000_000, validator=_bound)
    max_state_bytes: int = field(default=4 * 2**20, validator=_bound)
    lock_timeout: timedelta = field(default=timedelta(seconds=30), converter=_lock_timeout)
    max_blob_bytes: int = field(default=256 * 2**20, validator=_bound)
    max_age: timedelta = field(default=timedelta(0), converter=_max_age)
    undo_depth: int = field(default=0, validator=_bound)
    when_full: Literal["evict", "refuse"] = field(default="evict", validator=_when_full)
    max_total_bytes: int = field(default=0, validator=_bound)
