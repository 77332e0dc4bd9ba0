"""The frozen records that a store hands out. Each is a copy."""

import json
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any, Generic

from attrs import asdict, field, frozen

from ._errors import Reason

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    S = TypeVar("S", default=dict[str, Any])  # The state class.
else:
    from typing import TypeVar

    S = TypeVar("S")

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def moment(microseconds: int) -> datetime:
    return _EPOCH + timedelta(microseconds=microseconds)


def json_ready(value: Any, *without: str) -> dict[str, Any]:
    return asdict(
        value,
        filter=lambda attribute, _: attribute.name not in without,
        value_serializer=lambda _, __, item: (
            item.isoformat() if isinstance(item, datetime) else item
        ),
    )


@frozen(kw_only=True)
class Turn:
    """A question and its answer. `number` counts from 0 and is never reused."""

    number: int
    question: str
    answer: str
    at: datetime


@frozen(kw_only=True)
class Change:
    """An entry of a session's change log."""

    tool: str
    summary: str | None
    at: datetime


@frozen(kw_only=True)
class SessionInfo:
    """A session as listings show it."""

    session_id: str
    owner: str | None
    created_at: datetime
    last_active: datetime
    turn_count: int
    title: str | None = None
    size: int = field(default=0, eq=False)  # The bytes of its state, turns, files and revisions.


@frozen(kw_only=True)
class Snapshot(SessionInfo, Generic[S]):
    """All that a session held at one commit."""

    turns: list[Turn]
    changes: list[Change]
    counters: dict[str, float]
    alerts: dict[str, float]
    state: S
    _state_json: str = field(default="null", alias="_state_json", repr=False, eq=False)

    def to_dict(self) -> dict[str, Any]:
        """Return JSON values only: times in ISO 8601, and the state in its stored form."""
        return {**json_ready(self, "state", "_state_json"), "state": json.loads(self._state_json)}


@frozen(kw_only=True)
class Stats:
    """A namespace's live sessions, and how many have begun and ended in it."""

    sessions: int
    created: int
    expired: int
    evicted: int
    deleted: int


@frozen(kw_only=True)
class Usage:
    """The sessions that are stored, and the sum of their sizes."""

    sessions: int
    bytes: int


@frozen(kw_only=True)
class Revision:
    """One version of a session's state, blobs and documents, and the tool that made it."""

    number: int
    parent: int | None
    at: datetime
    tool: str | None


@frozen(kw_only=True)
class Ended(Generic[S]):
    """How a session ended. `state` is for `on_end`, and is `None` if it could not be read.

    `bound` is the name of the setting that ended it. `at` is `None` if an older version did.
    """

    session_id: str
    owner: str | None
    reason: Reason
    state: S | None
    at: datetime | None = field(default=None, eq=False)
    bound: str | None = field(default=None, eq=False)
