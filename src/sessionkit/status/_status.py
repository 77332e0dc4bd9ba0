"""One session's numbers, and their form on disk."""

# A plain class: importing attrs, dataclasses or typing would double a status line's start-up time.
from __future__ import annotations

import json
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

from .. import _arguments
from .._system._files import AnyPath, path_from_json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

_ADAPTER_COUNTERS = ("tool_calls", "tool_errors")


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _amounts(name: str, given: Mapping[str, float] | None) -> dict[str, float]:
    amounts = dict(given or {})
    if not all(isinstance(key, str) and _is_number(value) for key, value in amounts.items()):
        raise TypeError(f"{name} must map names to finite numbers.")
    return amounts


def _aware(name: str, value: object) -> datetime | None:
    if value is None:
        return None
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise TypeError(f"{name} must be an aware datetime, such as datetime.now(UTC).")
    return value.astimezone(UTC)


def _read_time(stored: Any) -> datetime | None:
    try:
        value = datetime.fromisoformat(stored)
        return value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    except (ValueError, TypeError, OverflowError):
        return None


def _read_amounts(stored: object) -> dict[str, float]:
    amounts = stored if isinstance(stored, dict) else {}
    return {name: value for name, value in amounts.items() if _is_number(value)}


class Status:
    """A frozen value. `host_started` only tells a process from a later one with the same pid."""

    session_id: str
    project_root: str | None
    started_at: datetime | None
    updated_at: datetime | None
    counters: dict[str, float]
    alerts: dict[str, float]
    host_pid: int | None
    host_started: float | None
    schema: int

    def __init__(
        self,
        *,
        session_id: str,
        project_root: AnyPath | None = None,
        started_at: datetime | None = None,
        updated_at: datetime | None = None,
        counters: Mapping[str, float] | None = None,
        alerts: Mapping[str, float] | None = None,
        host_pid: int | None = None,
        host_started: float | None = None,
        schema: int = 1,
    ) -> None:
        if not (host_started is None or _is_number(host_started)):
            raise TypeError(f"host_started must be a number, not {type(host_started).__name__}.")
        root = None if project_root is None else _arguments.path("project_root", project_root)
        vars(self).update(
            session_id=_arguments.label("session_id", session_id),
            project_root=root,
            started_at=_aware("started_at", started_at),
            updated_at=_aware("updated_at", updated_at),
            counters=_amounts("counters", counters),
            alerts=_amounts("alerts", alerts),
            host_pid=None if host_pid is None else _arguments.whole_number("host_pid", host_pid),
            host_started=host_started,
            schema=_arguments.whole_number("schema", schema),
        )

    def __setattr__(self, name: str, value: object = None) -> NoReturn:
        raise AttributeError("A Status is frozen. Make a new one.")

    __delattr__ = __setattr__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Status) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Status({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def is_fresh(
        self, max_age: _arguments.Duration = timedelta(hours=12), *, now: float | None = None
    ) -> bool:
        """Whether `updated_at` is set and at most `max_age` before `now`, in epoch seconds."""
        limit = _arguments.seconds("max_age", max_age)
        now = time.time() if now is None else now
        return self.updated_at is not None and now - self.updated_at.timestamp() <= limit

    @property
    def is_empty(self) -> bool:
        """Whether it has no alert, and no counter above 0 but `tool_calls` and `tool_errors`."""
        own = (amount for name, amount in self.counters.items() if name not in _ADAPTER_COUNTERS)
        return not any(self.alerts.values()) and not any(amount > 0 for amount in own)

    @property
    def saved_pct(self) -> float | None:
        """`tokens_saved` over `tokens_input`, from 0 to 100, or `None` without input."""
        total = self.counters.get("tokens_input", 0)
        saved = self.counters.get("tokens_saved", 0)
        return min(max(100 * saved / total, 0.0), 100.0) if total > 0 else None


class Withdrawal(Status):
    """Written to a board, it removes that session's files."""


def stamped(status: Status, now: float) -> Status:
    if status.updated_at:
        return status
    fields: dict[str, Any] = {**vars(status), "updated_at": datetime.fromtimestamp(now, UTC)}
    return type(status)(**fields)


def to_json(status: Status) -> str:
    return json.dumps(vars(status), default=datetime.isoformat)


def from_json(content: bytes) -> Status | None:
    """Keep the fields that make sense. Without a session id, the file is not one of ours."""
    try:
        stored = json.loads(content)
        started, schema = stored.get("host_started"), stored.get("schema")
        return Status(
            session_id=stored["session_id"],
            project_root=path_from_json(stored.get("project_root")),
            started_at=_read_time(stored.get("started_at")),
            updated_at=_read_time(stored.get("updated_at")),
            counters=_read_amounts(stored.get("counters")),
            alerts=_read_amounts(stored.get("alerts")),
            # An unreadable host is damage: dropping it would show these numbers to everybody.
            host_pid=stored.get("host_pid"),
            host_started=started if _is_number(started) else None,
            schema=schema if type(schema) is int and schema >= 0 else 1,
        )
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
