"""A store's bounds."""

from datetime import timedelta
from typing import Any

from attrs import Attribute, field, frozen

from ._arguments import Duration, seconds, whole_number

DEFAULT_SESSION_ID = "default"


def _timedelta(name: str, value: Duration) -> timedelta:
    amount = seconds(name, value)
    if amount >= timedelta.max.total_seconds():
        return timedelta.max
    # Rounding a tiny duration down to 0 would switch its bound off.
    return timedelta(seconds=max(amount, 1e-6) if amount else 0)


def _ttl(value: Duration) -> timedelta:
    return _timedelta("ttl", value)


def _lock_timeout(value: Duration) -> timedelta:
    return _timedelta("lock_timeout", value)


def _bound(_: object, attribute: "Attribute[Any]", value: object) -> None:
    whole_number(attribute.name, value)


@frozen(kw_only=True)
class SessionConfig:
    """The bounds of a store. 0 switches `ttl` or a `max_` bound off.

    Durations take a `timedelta` or seconds and read back as a `timedelta`; `math.inf` becomes `timedelta.max`.
    """

    max_sessions: int = field(default=1000, validator=_bound)
    max_turns_per_session: int = field(default=100, validator=_bound)
    ttl: timedelta = field(default=timedelta(hours=24), converter=_ttl)
    max_sessions_per_owner: int = field(default=100, validator=_bound)
    max_changes: int = field(default=100, validator=_bound)
    max_history_chars: int = field(default=4_000_000, validator=_bound)
    max_state_bytes: int = field(default=4 * 2**20, validator=_bound)
    lock_timeout: timedelta = field(default=timedelta(seconds=30), converter=_lock_timeout)
